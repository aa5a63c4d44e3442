"""`figure` finds any test scene of any finished folder again."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy.io import savemat

import hsbench as api
from hsbench import Cube, read_cube, write_cube
from hsbench.experiment.manifest import Manifest
from hsbench.report.figures import all_pictures
from hsbench.report.groups import group_rows
from hsbench.results import load_rows
from support.commands import TINY, rows
from support.own_models import tiny

pytestmark = pytest.mark.usefixtures("scenes", "no_costs")

CHOSEN = "--scene scene101 --bands 420,630 --patch 2,3,4,5"


@pytest.fixture
def drawn(hsbench, monkeypatch):
    """Runs `figure` with these options, and gives the previews that it would draw, by column."""
    found = {}

    def keep(methods, *_):
        found.clear()
        found.update({method.entry.label: method.preview for method in methods})
        return Figure((0.1, 0.1)), ""

    def figure(options=None):
        if options:
            outcome = hsbench(f"figure {options} --out f.png --overwrite")
            assert outcome.status == 0, outcome.err
        return dict(found)

    monkeypatch.setattr("hsbench.report.paper_figure.comparison_figure", keep)
    return figure


def assert_shows(preview, file):
    cube = read_cube(file).data
    np.testing.assert_allclose(preview.own.planes, cube[[0, 4]], atol=1e-6)
    np.testing.assert_allclose(preview.own.spectra, [cube[:, 2:6, 3:8].mean((1, 2))], atol=1e-6)


@pytest.mark.parametrize("options", ["", "--folds 2"])
def test_a_run_gives_the_same_from_its_weights_as_from_its_cubes(hsbench, drawn, options):
    hsbench(f"run --models OWN:tiny --task rgb {TINY} {options} --save-cubes --out a")
    shutil.move("a/weights", "weights")
    kept = drawn(f"a {CHOSEN}")
    shutil.move("weights", "a/weights")
    shutil.move("a/cubes", "cubes")
    for previews in (kept, drawn(f"a {CHOSEN}")):
        assert list(previews) == ["tiny", "Cubic regression"]
        assert_shows(previews["tiny"], "cubes/tiny/seed-0/scene101.mat")
        assert_shows(previews["Cubic regression"], "cubes/regression/scene101.mat")
    assert list(drawn("a --only regression,tiny --rename tiny=Ours")) == ["Cubic regression", "Ours"]


def test_the_default_needs_no_data_and_moved_data_can_be_named(hsbench, drawn):
    hsbench(f"run --models regression {TINY} --out a")
    Path("elsewhere").mkdir()
    shutil.move("scenes", "elsewhere")
    (stored,) = drawn("a --zoom 1,2,3,4").values()
    assert stored.framing.zoom == (1, 2, 3, 4)
    assert hsbench(f"figure a {CHOSEN}").refused("scenes")
    shutil.rmtree("a/previews")
    (again,) = drawn(f"a --scene {stored.scene} --zoom 1,2,3,4 --dataset elsewhere/scenes").values()
    assert again.framing == stored.framing
    np.testing.assert_allclose(again.errors, stored.errors, atol=2**-10)


def test_an_eval_is_drawn_under_each_test_and_from_any_folder(hsbench, drawn):
    hsbench(f"run --models OWN:tiny --task rgb {TINY} --out a")
    shutil.copytree("scenes/test", "theirs")
    hsbench("eval a --noise 0,0.1 --save-cubes --out b")
    hsbench("eval a --predictions theirs --out b")
    hsbench(
        "eval --models OWN:tiny --weights a/weights/tiny/seed-0/last.safetensors --dataset scenes --out c"
    )
    plain, noisy = (row.cubes for row in load_rows(Path("b")) if row.model == "tiny")
    shutil.move("b/cubes", "a")
    os.chdir("a")
    assert_shows(drawn(f"../b {CHOSEN} --table rgb-scenes--2")["tiny"], f"{noisy}/scene101.mat")
    assert_shows(drawn(f"../c {CHOSEN}")["tiny"], f"{plain}/scene101.mat")
    assert drawn(f"../b {CHOSEN} --only theirs")["theirs"].errors.max() < 1e-6


def test_another_tools_cubes_against_their_own_truth(hsbench, drawn):
    truth = np.random.default_rng(0).random((6, 12, 12), dtype=np.float32)
    errors = np.linspace(0.01, 0.06, 6)
    write_cube(Path("true/scene101.mat"), Cube(truth))
    write_cube(Path("theirs/scene101.mat"), Cube(truth + errors[:, None, None]))
    hsbench("eval --predictions theirs --truth true --out a")
    assert rows()["theirs"].band_rmse == pytest.approx(errors, rel=1e-4)
    assert_shows(drawn("a --bands 1,5 --patch 2,3,4,5")["theirs"], "theirs/scene101.mat")
    replace(Manifest.read(Path("a")), calls={}).write(Path("a"))  # as in format 1: only the command tells
    assert_shows(drawn("a --bands 1,5 --patch 2,3,4,5")["theirs"], "theirs/scene101.mat")


def test_a_real_capture_needs_no_truth(hsbench, drawn):
    Path("real/Measurements").mkdir(parents=True)
    rng = np.random.default_rng(0)
    savemat("real/mask.mat", {"mask": rng.random((12, 12))})
    for number in (1, 2):
        savemat(f"real/Measurements/scene{number}.mat", {"meas_real": rng.random((12, 66))})
    hsbench("eval --models gap_tv --model-option iterations=2 --dataset cassi-real --data real --out a")
    (preview,) = drawn("a --scene scene2").values()
    assert (preview.scene, preview.truth, preview.input.shape) == ("scene2", None, (12, 66))
    assert hsbench("figure a --errors").refused("no ground truth")


def test_a_folder_of_format_1_is_drawn_whole_and_its_previews_still_show(hsbench, drawn):
    shutil.rmtree("scenes")
    shutil.copytree(Path(__file__).with_name("format_1"), ".", dirs_exist_ok=True)
    previews = drawn("finished --table cassi-scenes") | drawn("finished --models net.py:Net")
    assert set(previews) == {"GAP-TV", "Cubic regression", "Net"}
    assert all(preview.is_whole for preview in previews.values())
    os.chdir("finished")
    pictures = all_pictures(group_rows([row for row in load_rows(Path()) if row.model == "gap_tv"])[0], [])
    assert [each.name.rpartition("-")[2] for each in pictures] == ["spectra", "errors", "renderings"]


def test_from_python_with_a_model_in_memory(hsbench, drawn):
    def net(bands):
        return tiny(bands)

    results = api.run([net], "scenes", preset="quick", steps=2, patch_size=8, dtype="float32")
    asked = {"bands": [420, 630], "zoom": "none", "patch": (2, 3, 4, 5), "rename": {"net": "Ours"}}
    with pytest.raises(api.InputError, match="give its class or file as `models`"):
        api.figure(results, **asked)
    assert api.figure(results, scene="scene101", models=net, **asked) == Path("rgb-scenes-scene101.pdf")
    assert drawn()["Ours"].framing == ((0, 4), None, ((2, 3, 4, 5),))

    def net(bands):
        model = tiny(bands)
        model.register_forward_hook(lambda *arguments: torch.zeros_like(arguments[-1]) - 1)
        return model

    with pytest.raises(api.InputError, match="not the table's"):
        api.figure(results, models=net, out="changed.pdf", **asked)


def test_what_cannot_be_drawn_is_refused(hsbench):
    hsbench(f"run --models regression {TINY} --out a")
    assert hsbench("figure a --out f.pdf").out == "f.pdf\n"
    assert Path("f.pdf").read_bytes().startswith(b"%PDF")
    refusals = {
        "--out f.pdf": "exists",
        "--out f.jpg": ".png or .pdf",
        "--scene scene0": "Nearest: scene10",
        "--bands 5": "from 420 to 680",
        "--bands blue": "numbers",
        "--zoom 20,0,5,5": "--zoom 20,0,5,5 reaches outside the 24x28",
        "--patch 1,2,0,4": "ROW,COLUMN,HEIGHT,WIDTH",
        "--width nan": "inches",
        "--table cassi": "one of rgb-scenes",
    }
    for options, words in refusals.items():
        assert hsbench(f"figure a {options}").refused(words)
