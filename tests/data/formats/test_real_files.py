import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import loadmat

from hsbench import InputError, read_cube
from hsbench.data.formats.variables import open_variables


@pytest.mark.parametrize("suffix", [".hdr", ".raw"])
def test_corn_kernel(real_data, suffix):
    path = real_data / "formats/envi/corn-kernel-hyperspectral.raw"
    cube = read_cube(path.with_suffix(suffix))
    np.testing.assert_array_equal(cube.data, np.fromfile(path, "<u2").reshape(31, 580, 43).swapaxes(0, 1))
    assert (cube.wavelengths[0], cube.wavelengths[-1]) == (366.551, 1048.421)


@pytest.mark.parametrize(
    ("pattern", "shape"), [("L7*", (6, 352, 349)), ("NEON*", (426, 40, 40)), ("2019*", (369, 27, 10))]
)
def test_geotiffs(real_data, caplog, pattern, shape):
    (path,) = (real_data / "formats/geotiff").glob(pattern)
    cube = read_cube(path)
    assert not caplog.records
    assert cube.data.shape == shape
    np.testing.assert_array_equal(cube.data, tifffile.imread(path, key=0).transpose(2, 0, 1))


@pytest.mark.parametrize("hints", [{}, {"shape": "100x100"}, {"variable": "Y", "shape": (100, 100)}])
def test_jasper_ridge(real_data, hints):
    path = real_data / "formats/mat/jasperRidge2_R198.mat"
    expected = loadmat(path)["Y"].T.reshape(100, 100, 198, order="F")
    np.testing.assert_array_equal(read_cube(path, **hints).data, expected.transpose(2, 0, 1))


def test_gulfport_keeps_its_negative_values(real_data):
    path = real_data / "formats/mat/an_hsi_image_sub_for_demo.mat"
    cube, stored = read_cube(path), loadmat(path)
    np.testing.assert_array_equal(cube.data, stored["hsi_img_sub"].transpose(2, 0, 1))
    np.testing.assert_array_equal(cube.wavelengths, stored["wavelengths"][:, 0])
    assert cube.data.min() < 0


def test_a_file_that_matlab_saved_as_7_3(real_data):
    path = real_data / "formats/mat73/testfile14.mat"
    assert h5py.is_hdf5(path)
    with open_variables(path) as variables:
        np.testing.assert_array_equal(
            variables["data"].load(), np.arange(1, 25).reshape(3, 1, 4, 2, order="F")
        )
    with pytest.raises(InputError, match=r"holds no cube.*data \(3×1×4×2\)"):
        read_cube(path)


def test_watercolors_is_8_bit(real_data):
    assert read_cube(real_data / "cave/watercolors_ms").data.max() == pytest.approx(214 / 255)
