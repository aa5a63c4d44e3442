import numpy as np
import pytest
import torch

import hsbench
from hsbench.errors import InputError


def fitted(pairs):
    model = hsbench.create_model("regression", bands=pairs[0][1].shape[1])
    model.fit(((rgb,), cube) for rgb, cube in pairs)
    return model


def pixels(images):
    return np.concatenate([image[0].flatten(1).T.double().numpy() for image in images])


def test_fit_equals_least_squares_over_all_pixels():
    pairs = [(torch.rand(1, 3, *size), torch.rand(1, 5, *size)) for size in ((9, 7), (200, 180))]
    images, cubes = zip(*pairs, strict=True)
    design = np.stack([(pixels(images) ** p).prod(1) for p in np.ndindex(4, 4, 4) if sum(p) <= 3], axis=1)
    expected = design @ np.linalg.lstsq(design, pixels(cubes))[0]
    np.testing.assert_allclose(pixels(map(fitted(pairs), images)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "grey", [torch.rand(1, 1, 8, 8), torch.full((1, 1, 8, 8), 0.5), torch.zeros(1, 1, 1, 1)]
)
def test_grey_and_flat_images_fit_with_small_coefficients(grey):
    rgb, cube = grey.expand(-1, 3, -1, -1), torch.cat([grey**3, 1 - grey], dim=1)
    model = fitted([(rgb, cube)])
    torch.testing.assert_close(model(rgb), cube)
    assert model.coefficients.abs().max() <= 1 + 1e-5


def test_autocast_changes_nothing():
    rgb, cube = torch.rand(1, 3, 8, 8), torch.rand(1, 31, 8, 8)
    with torch.autocast("cpu"):
        prediction = fitted([(rgb, cube)])(rgb)
    assert torch.equal(prediction, fitted([(rgb, cube)])(rgb))


def test_coefficients_are_parameters_without_gradients():
    (coefficients,) = hsbench.create_model("regression").parameters()
    assert (coefficients.numel(), coefficients.requires_grad) == (31 * 20, False)


def test_fitting_nothing_is_refused():
    with pytest.raises(InputError, match="no scenes"):
        hsbench.create_model("regression").fit([])


def test_scores_on_cave(real_data):
    from hsbench.data.catalog import load_dataset

    def pairs(scenes):
        return [(torch.tensor(scene.rgb)[None], torch.tensor(scene.cube)[None]) for scene in scenes]

    cave = load_dataset("cave", "rgb", data=real_data / "cave")
    model = fitted(pairs(cave.train))
    scores = [hsbench.evaluate(model(rgb), cube, "tcssa") for rgb, cube in pairs(cave.test)]
    means = {key: np.mean([score[key] for score in scores]) for key in scores[0]}
    assert [round(means[key], 2) for key in ("psnr", "sam", "sam_cube")] == [32.63, 12.05, 6.66]
    assert round(means["rmse"], 4) == 0.0246
