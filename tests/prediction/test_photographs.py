from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from hsbench import Cube, InputError, create_model, predict, read_cube
from hsbench.data.rendering import render_srgb, srgb_weights
from hsbench.data.responses import Response
from hsbench.data.sources.demo import import_colour
from hsbench.data.wavelengths import VISIBLE_31
from hsbench.models.weights import WeightsInfo, save_weights
from hsbench.prediction.photograph import match_colours

WAVELENGTHS = [450.0, 500.0, 550.0, 600.0]
PIXELS = np.random.default_rng(0).integers(20, 120, (10, 13, 3), dtype=np.uint8)
RGB = torch.tensor(PIXELS).permute(2, 0, 1)[None] / 255


def small_weights(**info):
    model = create_model("tcssa", 4, depth=1).eval().requires_grad_(False)
    info = WeightsInfo("tcssa", {"depth": 1}, 4, WAVELENGTHS, **info)
    save_weights(Path("w.safetensors"), model.state_dict(), info)
    return model


def delta_e(cube, srgb):
    colour = import_colour()
    rendered, wanted = (colour.XYZ_to_Lab(colour.sRGB_to_XYZ(each)) for each in (render_srgb(cube), srgb))
    return colour.delta_E(rendered, wanted, method="CIE 1976")


@pytest.mark.parametrize("colour", [(200, 200, 200), (224, 172, 150), (0, 0, 0), (255, 255, 255)])
def test_a_card_keeps_its_colour_and_two_pixels_do_not_change_it(colour):
    card = np.full((48, 48, 3), colour, np.uint8)
    plain = predict(card)
    assert delta_e(plain, card / 255).max() < 0.5
    card[0, :2] = [[0], [255]]
    np.testing.assert_allclose(predict(card).data[:, 32, 32], plain.data[:, 32, 32], atol=0.005)


def test_every_srgb_colour_renders_back_from_a_spectrum_with_no_negative_value():
    levels = np.linspace(0, 1, 9)
    gamut = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(27, 27, 3)
    cube = predict(gamut)
    assert delta_e(cube, gamut).max() < 1
    assert cube.data.min() >= 0


def test_a_real_photograph_renders_back(real_data):
    photograph = Image.open(real_data / "photos/pizza-rgb8-srgb.jpg").resize((96, 96))
    assert delta_e(predict(photograph), np.asarray(photograph) / 255).mean() < 0.1


def test_matching_takes_no_spectrum_further_from_the_truth():
    chart = import_colour().SDS_COLOURCHECKERS["BabelColor Average"].values()
    spectra = np.array([np.interp(VISIBLE_31, patch.wavelengths, patch.values) for patch in chart])
    truth = Cube(spectra.T[:, None].repeat(50, axis=1), VISIBLE_31)  # cyan lies outside sRGB
    cube = (truth.data + np.random.default_rng(0).normal(0, 0.1, truth.data.shape)).astype(np.float32)
    before = np.linalg.norm(cube - truth.data, axis=0)
    match_colours(cube, render_srgb(truth).transpose(2, 0, 1), srgb_weights(truth.wavelengths))
    assert (np.linalg.norm(cube - truth.data, axis=0) < before).all()


def test_files_arrays_and_the_command_line_give_one_cube(hsbench):
    Image.fromarray(PIXELS).save("photo.png")
    assert hsbench("predict photo.png").out.split() == ["predictions/photo.mat"]
    written = read_cube("predictions/photo.mat")
    for photo in ("photo.png", Image.open("photo.png"), PIXELS * np.uint16(257), RGB[0].requires_grad_()):
        cube = predict(photo)
        np.testing.assert_allclose(cube.data, written.data, atol=2e-4)
        assert cube.wavelengths.tolist() == list(VISIBLE_31)


@pytest.mark.parametrize(
    ("photo", "options", "cause"),
    [
        (PIXELS.astype(int), {}, "where white is 1"),
        (PIXELS[..., 0], {}, "rows × columns × 3"),
        (PIXELS * np.nan, {}, "NaN"),
        ("absent.png", {}, "absent.png: no such file"),
        (PIXELS, {"colours": "vivid"}, "`colours` cannot be"),
        (PIXELS, {"wavelengths": "900:1700"}, "blue, green and red"),
        (PIXELS, {"wavelengths": [400, 500]}, "lists 2"),
        (PIXELS, {"models": "gap_tv"}, "`mask=FILE`"),
    ],
)
def test_bad_photographs_and_options_are_named(photo, options, cause):
    with pytest.raises(InputError, match=cause):
        predict(photo, **options)


@pytest.mark.parametrize("scaling", ["minmax", "full-range"])
@pytest.mark.usefixtures("hsbench")
def test_a_users_weights_take_a_photograph_as_in_training(scaling):
    model = small_weights(rgb_scaling=scaling)
    scaled = (RGB - RGB.min()) / (RGB.max() - RGB.min()) if scaling == "minmax" else RGB
    cube = predict(PIXELS, weights="w.safetensors")
    np.testing.assert_allclose(cube.data, model(scaled)[0], atol=1e-5)
    assert cube.wavelengths.tolist() == WAVELENGTHS
    np.testing.assert_allclose(predict(PIXELS, models=model, colours="keep").data, model(RGB)[0], atol=1e-5)


def test_a_card_is_not_stretched_unasked(hsbench):
    small_weights()
    Image.fromarray(PIXELS // 20 + 200).save("card.png")
    assert hsbench("predict card.png --weights w.safetensors").refused("no dark part", "--colours keep")


def test_weights_for_a_cameras_linear_values_refuse_an_srgb_picture(hsbench):
    small_weights(input_source=Response(Path("nikon.csv"), np.eye(3), None, ["R", "G", "B"]).describe())
    Image.fromarray(PIXELS).save("photo.jpg")
    tifffile.imwrite("linear.tif", PIXELS * np.uint16(257))
    assert hsbench("predict photo.jpg --weights w.safetensors").refused("sRGB picture", "nikon.csv")
    assert hsbench("predict photo.jpg --weights w.safetensors --colours stretch").status == 0
    linear = hsbench("predict linear.tif --weights w.safetensors")
    assert (linear.status, "nikon.csv" in linear.err) == (0, True)


def test_a_geotiffs_cube_keeps_its_georeferencing(hsbench):
    tags = {
        33550: ("d", (30.0, 30.0, 0.0)),
        33922: ("d", (0.0, 0.0, 0.0, 288776.25, 9120760.75, 0.0)),
        34735: ("H", (1, 1, 0, 1, 3072, 0, 1, 31985)),
    }
    tifffile.imwrite(
        "map.tif", PIXELS, extratags=[(code, kind, len(v), v) for code, (kind, v) in tags.items()]
    )
    assert hsbench("predict map.tif").out.split() == ["predictions/map.tif"]
    with tifffile.TiffFile("predictions/map.tif") as tiff:
        assert [tiff.pages.first.tags.valueof(code) for code in tags] == [v for _, v in tags.values()]
    assert "drops the georeferencing" in hsbench("predict map.tif --format mat").err


def test_nothing_is_overwritten_unasked_and_inputs_never(hsbench):
    small_weights()
    for name in ("photo.png", "photo.tif"):
        Image.fromarray(PIXELS).save(name)
    command = "predict --weights w.safetensors"
    assert hsbench(f"{command} photo.tif --out photo.tif --overwrite").refused("is an input")
    assert hsbench(f"{command} photo.png photo.tif").refused("Two inputs")
    assert hsbench(f"{command} photo.png photo.tif --out one.mat").refused("names one file")
    assert hsbench(f"{command} photo.png --out cube.hdr").status == 0
    Path("cube.hdr").unlink()  # its data file remains
    assert hsbench(f"{command} photo.png --out cube.hdr").refused("exists", "--overwrite")
    assert hsbench(f"{command} photo.png --out cube.hdr --overwrite").status == 0


def test_a_folder_is_checked_before_any_work_and_decoded_once(hsbench, monkeypatch):
    model = small_weights(rgb_scaling="full-range")
    Image.fromarray(PIXELS).save("a.png")
    Image.fromarray(PIXELS[::-1]).save("b.png")
    Path("torn.png").write_bytes(Path("a.png").read_bytes()[:90])
    assert hsbench("predict . --weights w.safetensors").refused("torn.png")
    assert not Path("predictions").exists()

    Path("torn.png").unlink()
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or open_image(file))
    monkeypatch.setattr("hsbench.prediction.job._WAITING_BYTES", 2000)  # so that they wait on disk
    assert hsbench("predict . --weights w.safetensors").status == 0
    assert len(opened) == 2
    for name, rgb in (("a", RGB), ("b", RGB.flip(2))):
        np.testing.assert_allclose(read_cube(f"predictions/{name}.mat").data, model(rgb)[0], atol=1e-5)
