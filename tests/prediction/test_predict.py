from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from hsbench import create_model, evaluate, read_cube
from hsbench.kernels import Cassi
from hsbench.models.weights import WeightsInfo, save_weights
from hsbench.prediction import planning
from support.commands import smooth_cube

WAVELENGTHS = [450.0, 500.0, 550.0, 600.0]


@pytest.fixture
def photo(hsbench):
    pixels = np.random.default_rng(0).integers(20, 120, (10, 13, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("photo.png")
    return torch.tensor(pixels).permute(2, 0, 1)[None].float()


def small_weights(rgb_scaling="minmax"):
    model = create_model("tcssa", 4, depth=1).eval()
    info = WeightsInfo("tcssa", {"depth": 1}, 4, WAVELENGTHS, rgb_scaling=rgb_scaling)
    save_weights(Path("w.safetensors"), model.state_dict(), info)
    return model


@pytest.mark.parametrize("scaling", ["minmax", "full-range"])
def test_a_photograph_is_scaled_as_in_training(hsbench, photo, scaling):
    model = small_weights(scaling)
    assert hsbench("predict photo.png --weights w.safetensors").out.split() == ["predictions/photo.mat"]
    scaled = (photo - photo.min()) / (photo.max() - photo.min()) if scaling == "minmax" else photo / 255
    cube = read_cube("predictions/photo.mat")
    np.testing.assert_allclose(cube.data, model(scaled)[0].detach(), atol=1e-5)
    assert cube.wavelengths.tolist() == WAVELENGTHS


def test_nothing_is_overwritten_unasked_and_inputs_never(hsbench, photo):
    small_weights()
    Image.open("photo.png").save("photo.tif")
    command = "predict --weights w.safetensors"
    assert hsbench(f"{command} photo.tif --out photo.tif --overwrite").refused("is an input")
    assert hsbench(f"{command} photo.png photo.tif").refused("Two inputs")
    assert hsbench(f"{command} photo.png photo.tif --out one.mat").refused("names one file")
    assert hsbench(f"{command} photo.png --out cube.hdr").status == 0
    Path("cube.hdr").unlink()  # its data file remains
    assert hsbench(f"{command} photo.png --out cube.hdr").refused("exists", "--overwrite")
    assert hsbench(f"{command} photo.png --out cube.hdr --overwrite").status == 0


def test_one_bad_file_stops_a_folder_before_any_work(hsbench, photo):
    small_weights()
    Path("torn.png").write_bytes(Path("photo.png").read_bytes()[:90])
    assert hsbench("predict . --weights w.safetensors").refused("torn.png")
    assert not Path("predictions").exists()


@pytest.fixture
def capture(hsbench):
    cube = torch.tensor(smooth_cube(0, 300, 240, 4))
    mask = (torch.rand(300, 240) < 0.5).float()
    np.save("mask.npy", mask)
    np.save("y.npy", Cassi(mask, 4).A(cube[None])[0])
    return cube


@pytest.mark.parametrize("unit", [1.0, 0.01, 4095.0])
def test_a_solver_needs_no_weights_and_answers_in_the_captures_unit(hsbench, capture, unit):
    np.save("y.npy", np.load("y.npy") * unit)
    assert hsbench("predict y.npy --mask mask.npy --model-option iterations=30 --out x.npy").status == 0
    assert evaluate(read_cube("x.npy").data / unit, capture)["psnr"] > 20


def test_a_capture_too_large_for_memory_goes_in_strips_and_says_so(hsbench, capture, monkeypatch):
    command = "predict y.npy --mask mask.npy --models gap_tv --model-option iterations=3"
    assert "tiles" not in hsbench(f"{command} --out whole.npy").err
    monkeypatch.setattr(planning, "_bytes_per_pixel", lambda *_: 1e4)
    monkeypatch.setattr(planning, "_free_bytes", lambda *_: 7.5e8)
    assert "2x1 overlapping tiles" in hsbench(f"{command} --out strips.npy").err
    np.testing.assert_allclose(read_cube("strips.npy").data, read_cube("whole.npy").data, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "causes"),
    [
        ("--models gap_tv", ["--mask"]),
        ("--mask small.npy", ["y.npy is 300x246", "small.npy"]),
        ("--mask mask.npy --bands 28", ["y.npy is 300x246", "makes 300x294"]),
        ("--mask mask.npy --models tcssa", ["takes photographs"]),
        ("--mask mask.npy --models rdfnet", ["hsbench train"]),
        ("--mask mask.npy --out x.jpg", [".jpg"]),
    ],
)
def test_bad_captures_are_named(hsbench, capture, options, causes):
    np.save("small.npy", np.ones((256, 256)))
    assert hsbench(f"predict y.npy {options}").refused(*causes)
