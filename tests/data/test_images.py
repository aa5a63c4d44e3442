import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from hsbench import InputError
from hsbench.data.images import read_grey, read_rgb
from hsbench.data.sources.demo import import_colour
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


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_tiff_of_any_depth_meets_the_megapixel_limit(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", shape=(14_000, 13_000), dtype=dtype)  # a sparse file
    with (tmp_path / "a.tif").open("r+b") as file:
        file.truncate(4096)  # the header is enough
    with pytest.raises(InputError, match="178 megapixels"):
        read_rgb(tmp_path / "a.tif")


def in_space(srgb, space):
    convert = {"apply_cctf_decoding": True, "apply_cctf_encoding": True}
    return import_colour().RGB_to_RGB(srgb, "sRGB", space, **convert)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_a_colour_profile_is_applied_and_alpha_after_it(tmp_path, suffix):
    adobe = (in_space(PIXELS / 255, "Adobe RGB (1998)") * 255).round().astype(np.uint8)
    alpha = np.full_like(adobe[..., :1], 204)
    path, profile = tmp_path / f"a{suffix}", imagecodecs.cms_profile("adobergb")
    Image.fromarray(np.dstack([adobe, alpha])).save(path, icc_profile=profile, lossless=True)
    assert np.abs(read_rgb(path, "full-range").transpose(1, 2, 0) * 255 - 0.8 * PIXELS).mean() < 0.5


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.float32, 1)])
def test_a_deep_tiff_keeps_its_precision_through_a_profile(tmp_path, dtype, white):
    srgb = 0.2 + 0.6 * DEEP / 65535
    stored = (in_space(srgb, "Adobe RGB (1998)") * white).astype(dtype)
    profile = imagecodecs.cms_profile("adobergb")
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", iccprofile=profile)
    np.testing.assert_allclose(read_rgb(tmp_path / "a.tif", "full-range").transpose(1, 2, 0), srgb, atol=1e-3)


def test_colour_spaces_that_cameras_and_phones_only_name(tmp_path):
    srgb = np.full((16, 16, 3), [0.8, 0.3, 0.2])
    adobe, p3 = (
        Image.fromarray((in_space(srgb, space) * 255).round().astype(np.uint8))
        for space in ("Adobe RGB (1998)", "Display P3")
    )
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    adobe.save(tmp_path / "a.jpg", exif=exif, quality=100)
    heif = pillow_heif.from_pillow(p3)
    heif.save(tmp_path / "a.heic", quality=-1, color_primaries=12, transfer_characteristics=13)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_rgb(path, "full-range").transpose(1, 2, 0), srgb, atol=0.01)
    heif.save(tmp_path / "hdr.heic", quality=-1, color_primaries=9, transfer_characteristics=16)
    with pytest.raises(InputError, match="HDR"):
        read_rgb(tmp_path / "hdr.heic")


def test_a_grey_profile_applies_to_a_photograph_but_not_to_a_measurement(tmp_path):
    grey, linear = PIXELS[..., 0], imagecodecs.cms_profile("gray", gamma=1.0)
    Image.fromarray(grey).save(tmp_path / "a.png", icc_profile=linear)
    np.testing.assert_allclose(read_grey(tmp_path / "a.png"), grey / 255, atol=1e-7)
    encoded = import_colour().cctf_encoding(grey / 255)
    np.testing.assert_allclose(read_rgb(tmp_path / "a.png", "full-range"), [encoded] * 3, atol=2e-3)
    Image.fromarray(PIXELS).save(tmp_path / "stale.png", icc_profile=linear)
    assert_shows(tmp_path / "stale.png", PIXELS / 255)


def test_a_damaged_profile_is_named(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=imagecodecs.cms_profile("adobergb")[:200])
    with pytest.raises(InputError, match="damaged colour profile"):
        read_rgb(tmp_path / "a.png")


@pytest.mark.parametrize("twin", ["rgb8-adobergb", "rgb8-displayp3", "cmyk8-usswop"])
def test_real_photographs_in_other_colour_spaces_equal_their_srgb_twin(real_data, twin):
    srgb, other = (
        read_rgb(real_data / f"photos/pizza-{name}.jpg", "full-range") for name in ("rgb8-srgb", twin)
    )
    assert -10 * np.log10(np.mean((srgb - other) ** 2)) > 45  # dB; the rest is JPEG's and the printer's gamut


def test_a_real_heif(real_data):
    assert read_rgb(real_data / "photos/RGB_8__128x128.heif").shape == (3, 128, 128)


def test_a_real_arad_image(real_data):
    rgb = read_rgb(real_data / "ntire/Train_RGB/ARAD_1K_0912.jpg", "full-range")
    assert rgb.shape == (3, 482, 512)
    assert rgb.mean() == pytest.approx(0.178, abs=0.001)
