from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from hsbench import InputError, create_model, evaluate, read_cube
from hsbench.data.catalog import load_dataset
from hsbench.data.masks import read_mask
from hsbench.data.rendering import render_srgb
from hsbench.kernels import Cassi
from hsbench.models.weights import PRETRAINED_FOLDER, read_weights
from hsbench.results import load_rows

TEST_SCENES = {
    "chart_and_stuffed_toy",
    "face",
    "fake_and_real_lemons",
    "flowers",
    "jelly_beans",
    "oil_painting",
}


@pytest.mark.parametrize("file", sorted(PRETRAINED_FOLDER.iterdir()), ids=lambda file: file.stem)
def test_the_shipped_weights_are_small_and_never_saw_a_test_scene(file):
    weights = read_weights(file)
    assert {tensor.dtype for tensor in weights.tensors.values() if tensor.ndim > 1} == {torch.float16}
    assert file.stat().st_size < 2.1 * sum(tensor.numel() for tensor in weights.tensors.values())
    trained_on = {name.removeprefix("cave/") for name in weights.info.scenes.values()}
    assert len(trained_on) == 22
    assert not trained_on & TEST_SCENES


def test_tcssa_is_all_float16_and_refuses_other_bands():
    weights = read_weights(PRETRAINED_FOLDER / "tcssa.safetensors")
    assert {tensor.dtype for tensor in weights.tensors.values()} == {torch.float16}
    with pytest.raises(InputError, match="for 31 bands, not 28"):
        create_model("tcssa", bands=28, pretrained=True)


def test_a_bare_predict_gives_spectra_of_the_photographs_colours(hsbench):
    pixels = np.zeros((32, 128, 3), np.uint8)
    for index, colour in enumerate([(190, 50, 50), (60, 150, 70), (50, 70, 170), (235, 235, 235)]):
        pixels[4:28, 32 * index + 4 : 32 * index + 28] = colour
    Image.fromarray(pixels).save("photo.png")
    assert hsbench("predict photo.png").status == 0
    cube = read_cube("predictions/photo.mat")
    assert cube.wavelengths.tolist() == list(range(400, 701, 10))
    assert render_srgb(cube)[16, 16:96:32].argmax(axis=1).tolist() == [0, 1, 2]


def shipped_row(hsbench, test_cube):
    for name, cube in (
        ("train/other", np.random.default_rng(0).random((31, 16, 16))),
        ("test/mine", test_cube),
    ):
        Path("cubes", name).parent.mkdir(parents=True)
        np.save(f"cubes/{name}.npy", cube)
    hsbench("run --models tcssa --dataset cubes --wavelengths 400:700 --preset smoke --out run")
    return load_rows(Path("run"))[-1]


@pytest.mark.usefixtures("no_figures")
def test_run_adds_them_outside_the_ranking(hsbench):
    row = shipped_row(hsbench, np.random.default_rng(1).random((31, 16, 16)))
    assert (row.model, row.kind, row.status) == ("tcssa (pretrained)", "pretrained", "ok")


@pytest.mark.usefixtures("no_figures")
def test_they_are_not_scored_on_a_renamed_and_rescaled_training_scene(hsbench, real_data):
    row = shipped_row(hsbench, 3 * read_cube(real_data / "cave/clay_ms").data[:, ::-2, ::2])
    assert (row.status, row.scores) == ("skipped", {})
    assert all(words in row.reason for words in ("trained on", "mine"))


@pytest.mark.parametrize("name", ["tcssa", "mst_plus_plus"])
def test_they_give_the_published_score_on_a_real_scene(real_data, name):
    rows = load_rows(Path(__file__).parents[2] / "reports/cave-rgb")
    published = next(row for row in rows if row.model == f"{name} (pretrained)")
    scene = load_dataset("cave", "rgb", data=real_data / "cave", test_only=True).test[0]
    with torch.no_grad():
        cube = create_model(name, pretrained=True)(torch.tensor(scene.rgb[None]))
    assert evaluate(cube[0], scene.cube) == pytest.approx(published.scenes[0].scores, rel=1e-3)
    assert published.scores["psnr"] > published.floor_psnr


@pytest.mark.parametrize("name", ["lean_gap", "rdfnet"])
def test_the_cassi_weights_beat_the_floor_on_a_real_scene(real_data, name):
    scene = load_dataset("cave", "cassi", data=real_data / "cave", test_only=True).test[3]
    cube = torch.tensor(scene.cube[None, :, 200:248, 128:384])
    mask = read_mask(real_data / "cassi/TSA_simu_data/mask.mat")[:48]
    camera = Cassi(torch.tensor(mask), bands=28, step=2)
    with torch.no_grad():
        floor, network = (
            evaluate(model(camera.A(cube), camera), cube, "mst")["psnr"]
            for model in (create_model("gap_tv"), create_model(name, pretrained=True))
        )
    assert network > floor + 3
