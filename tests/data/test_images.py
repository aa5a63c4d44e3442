import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from hsbench import InputError
from hsbench.data.images import read_rgb
from support.data_files import random_array, save_image, stretched

PIXELS = (20 + random_array(6, 9, 3) * 200).astype(np.uint8)
DEEP = (random_array(6, 9, 3) * 65535).astype(np.uint16)


def assert_shows(path, expected):
    rgb = read_rgb(path, "full-range")
    assert rgb.dtype == np.float32
    np.testing.assert_allclose(rgb.transpose(1, 2, 0), expected, atol=1e-7)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_both_scalings(tmp_path, suffix):
    save_image(tmp_path / f"a{suffix}", PIXELS)
    assert_shows(tmp_path / f"a{suffix}", PIXELS / 255)
    np.testing.assert_allclose(
        read_rgb(tmp_path / f"a{suffix}").transpose(1, 2, 0), stretched(PIXELS), atol=1e-6
    )


def test_16_bits_are_kept(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP))
    tifffile.imwrite(tmp_path / "a.tif", DEEP)
    tifffile.imwrite(tmp_path / "b.tif", DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    for path in tmp_path.iterdir():
        assert_shows(path, DEEP / 65535)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [PIXELS, DEEP])
def test_transparent_parts_are_black(tmp_path, suffix, pixels):
    rgba = np.dstack([pixels, pixels[::-1, :, 0]])
    imagecodecs.imwrite(tmp_path / "a.png", rgba)
    tifffile.imwrite(tmp_path / "a.tif", rgba, photometric="rgb", extrasamples=["unassalpha"])
    shares = rgba / np.iinfo(rgba.dtype).max
    assert_shows(tmp_path / f"a{suffix}", shares[..., :3] * shares[..., 3:])


@pytest.mark.parametrize(("mode", "suffix"), [("P", ".png"), ("P", ".tif"), ("L", ".bmp"), ("CMYK", ".jpg")])
def test_palettes_grey_and_cmyk(tmp_path, mode, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(PIXELS).convert(mode).save(path)
    with Image.open(path) as image:
        assert_shows(path, np.asarray(image.convert("RGB")) / 255)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    for name in ("a.jpg", "a.png"):
        save_image(tmp_path / name, PIXELS, exif=exif)
        with Image.open(tmp_path / name) as image:
            upright = np.asarray(ImageOps.exif_transpose(image)) / 255
        assert_shows(tmp_path / name, upright)
    for pixels in (PIXELS, PIXELS * np.uint16(257)):
        tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(274, "H", 1, orientation)])
        assert_shows(tmp_path / "a.tif", upright)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
def test_a_truncated_image(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    save_image(path, (random_array(40, 40, 3) * 255).astype(np.uint8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"a{suffix}.*truncated"):
        read_rgb(path)


def test_a_cube_is_not_a_picture(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", random_array(5, 6, 7), photometric="minisblack")
    with pytest.raises(InputError, match="5×6×7 cube, not a picture"):
        read_rgb(tmp_path / "a.tif")


def test_a_real_arad_image(real_data):
    rgb = read_rgb(real_data / "ntire/Train_RGB/ARAD_1K_0912.jpg", "full-range")
    assert rgb.shape == (3, 482, 512)
    assert rgb.mean() == pytest.approx(0.178, abs=0.001)
