import numpy as np
import pytest
from PIL import Image

from hsbench.data.cube import Cube
from hsbench.errors import InputError
from hsbench.report import plotting
from hsbench.report.view import draw_cube

pytestmark = pytest.mark.filterwarnings("error")


def random_cube(*shape):
    return Cube(np.random.default_rng(0).random(shape), np.linspace(400, 700, shape[0]))


def test_the_sheet_shows_the_spectra_and_where_the_errors_are(tmp_path, monkeypatch):
    drawn, save = [], plotting.save
    monkeypatch.setattr(plotting, "save", lambda figure, *to: (drawn.append(figure), save(figure, *to)))
    truth = random_cube(6, 9, 14)
    cube = Cube(truth.data.copy(), truth.wavelengths)
    cube.data[4, 2, 11] += 0.5
    draw_cube(cube, tmp_path / "view.pdf", truth=truth, points=[(2, 11)], title="$a^$ 日本")
    assert (tmp_path / "view.pdf").read_bytes().startswith(b"%PDF")

    pictures, spectra, *_ = drawn[0].axes
    ours, true = spectra.lines
    np.testing.assert_array_equal(ours.get_xydata().T, [cube.wavelengths, cube.data[:, 2, 11]])
    np.testing.assert_array_equal(true.get_ydata(), truth.data[:, 2, 11])
    brightness = np.array([image.get_array()[..., :3].sum(2) for image in pictures.images[-6:]])
    assert np.argwhere(brightness > brightness.min()).tolist() == [[4, 2, 11]]


@pytest.mark.parametrize("shape", [(1, 1, 1), (580, 5, 7), (6, 2, 3000), (6, 3000, 2)])
def test_any_shape_gives_a_picture_of_ordinary_size(shape, tmp_path):
    cube = Cube(4095 * random_cube(*shape).data)
    cube.data[0, 0, 0] = np.nan
    draw_cube(cube, tmp_path / "view.png")
    with Image.open(tmp_path / "view.png") as picture:
        assert 500 < min(picture.size) <= max(picture.size) < 3000


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("view.mat", {}, "end it in .png or .pdf"),
        ("view.png", {"truth": random_cube(3, 5, 4)}, "3×4×5 but its ground truth is 3×5×4"),
        ("view.png", {"points": [(4, 0)]}, "row from 0 to 3"),
        ("view.png", {"points": [(0, -1)]}, "column from 0 to 4"),
        ("view.png", {"points": [(0, 0)] * 25}, "at most 24"),
    ],
)
def test_bad_requests_write_nothing(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        draw_cube(random_cube(3, 4, 5), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
