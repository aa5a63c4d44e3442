"""`eval RUN`, and cross-validation."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch

from hsbench import Cube, evaluate, load_dataset, load_model, read_cube, write_cube
from hsbench.models.weights import read_weights
from hsbench.results import load_rows
from support.commands import MODELS, TINY, WAVELENGTHS, rows, smooth_cube

pytestmark = pytest.mark.usefixtures("scenes", "no_costs")


def scores(out):
    return {(row.model, row.seed): row.scores for row in load_rows(Path(out))}


def test_every_model_and_seed_scores_as_in_the_run_from_any_folder(hsbench, monkeypatch):
    options = "--model-option width=2,3 --model-option iterations=2 --seeds 2 --validation 1 --dispersion 1"
    assert hsbench(f"run --models OWN:tiny,OWN:Unmix,twist {TINY} {options} --out a").status == 0
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert hsbench("eval ../a --out b").status == 0
    assert scores("b") == scores("../a")
    assert len(scores("b")) == 9
    assert "Ranking" in Path("b/report.md").read_text()
    assert hsbench("eval ../a --models OWN:Unmix --out c").status == 0
    assert list(rows("c")) == ["gap_tv", "Unmix"]


def test_masks_and_noise_give_one_table(hsbench):
    for seed, name in enumerate("mn"):
        np.save(name, np.random.default_rng(seed).random((24, 28)))
    hsbench(f"run --models OWN:Unmix,OWN:Red {TINY} --mask m.npy --out a")
    assert hsbench("eval a --mask m.npy,n.npy --noise 0,0.5 --save-cubes --out b").status == 0
    table = pandas.read_csv("b/tables/cassi-scenes-robustness-psnr.csv", index_col="Model")
    assert [(name[:10], "noise 0.5" in name) for name in table] == [
        (f"mask {mask}.npy", noisy) for mask in "mn" for noisy in (False, True)
    ]
    assert table.loc["Unmix"].iloc[0] == round(rows()["Unmix"].scores["psnr"], 2)
    assert table.loc["gap_tv"].nunique() == 4
    # Red passes one channel on, so its cubes show the noise itself.
    clean, noisy = (
        read_cube(f"b/{r.cubes}/scene100.mat").data for r in load_rows(Path("b")) if r.model == "Red"
    )
    assert (noisy - clean).std() == pytest.approx(0.5, rel=0.1)
    assert hsbench("eval a --task cassi --shot-noise --self-ensemble --out b").status == 0
    assert "shot noise, self-ensemble" in Path("b/tables/cassi-scenes-robustness-psnr.csv").read_text()
    assert hsbench("eval a --noise -1").refused("--noise")


def test_other_data_is_scored_by_the_runs_own_weights_unless_they_saw_it(hsbench):
    hsbench(f"run --models OWN:tiny {TINY} --out a")
    for name, seed in (("train/x", 50), ("test/y", 51)):
        write_cube(f"other/{name}.mat", Cube(smooth_cube(seed), WAVELENGTHS))
    assert hsbench("eval a --dataset scenes,other --out b").status == 0
    (scene,) = load_dataset("other").test
    by_hand = load_model("a/weights/regression/last.safetensors")(torch.tensor(scene.rgb[None]))
    assert rows("b")["regression"].scores == pytest.approx(evaluate(by_hand[0], scene.cube))
    assert list(pandas.read_csv("b/tables/rgb-scenes-robustness-psnr.csv")) == ["Model", "scenes", "other"]
    shutil.copy("scenes/train/scene0.mat", "other/test/z.mat")
    assert hsbench("eval a --dataset other").refused("trained on z (as scenes/scene0)")


def test_only_barely_trained_networks_are_scored_on_crops(hsbench, scenes):
    write_cube(scenes / "test/scene100.mat", Cube(smooth_cube(100, 50, 60), WAVELENGTHS))
    smoke = "--dataset scenes --preset smoke"
    outcome = hsbench(f"run --models OWN:tiny,OWN:Red {smoke} --out a")
    assert [row.scenes[0].size for row in rows().values()] == ["50x60", "48x48", "50x60"]
    assert (
        f"{rows()['tiny'].scores['psnr']:.2f}"
        not in outcome.out + outcome.err + Path("a/report.md").read_text()
    )
    hsbench(f"run --models OWN:tiny --weights a/weights/tiny/seed-0/last.safetensors {smoke} --out b")
    hsbench("eval a --out c")
    assert rows("b")["tiny"].scenes[0].size == "50x60"
    assert rows("b")["tiny"].scenes == rows("c")["tiny"].scenes


def test_repeated_weights_are_all_scored(hsbench):
    hsbench(f"run --models OWN:tiny {TINY} --seeds 2 --out a")
    weights = " ".join(f"--weights a/weights/tiny/seed-{seed}/last.safetensors" for seed in (0, 1))
    assert hsbench(f"eval --models OWN:tiny {weights} --dataset scenes --out b").status == 0
    assert list(scores("b").values()) == list(scores("a").values())


def test_what_is_no_run_or_has_lost_its_code_is_refused(hsbench):
    assert hsbench("eval scenes").refused("not the --out folder of run")
    shutil.copy(MODELS, "mine.py")
    hsbench(f"train --models mine.py:tiny {TINY} --out a")
    Path("mine.py").rename("moved.py")
    assert hsbench("eval a").refused("mine.py does not exist")
    assert hsbench("eval a --models moved.py:tiny --out b").status == 0
    assert rows("b")["tiny"].steps == 3


@pytest.mark.parametrize(
    "command", ["eval a", "figure a --scene scene101 --bands 420", "figure b --bands 420"]
)
def test_a_strangers_folder_runs_no_code(hsbench, monkeypatch, tmp_path, command):
    Path("net.py").write_text(
        "import pathlib, torch\npathlib.Path('ran').touch()\n"
        "def build(bands): return torch.nn.Conv2d(3, bands, 1)"
    )
    assert hsbench(f"run --models net.py {TINY} --out a").status == 0
    assert (
        hsbench(
            "eval --models net.py --weights a/weights/net/seed-0/last.safetensors --dataset scenes --out b"
        ).status
        == 0
    )
    Path("ran").unlink()
    monkeypatch.setenv("HSBENCH_CACHE", str(tmp_path / "another user's"))
    assert hsbench(command).refused("net.py", "--models")
    assert not Path("ran").exists()
    assert hsbench(f"{command} --models net.py").status == 0


def test_a_row_tells_of_every_folds_rate_and_explosion(hsbench):
    command = f"run --models OWN:tiny {TINY} --folds 2 --lr 0.01 --out a"
    hsbench(command)
    assert "by fold" not in Path("a/report.md").read_text()
    record = Path("a/weights/tiny/seed-0/fold-1/training.json")
    stored = json.loads(record.read_text())
    stored["fields"] |= {"lr": 0.002, "explosion_step": 2}
    record.write_text(json.dumps(stored))
    Path("a/results.json").unlink()
    hsbench(command)
    report = Path("a/report.md").read_text()
    assert "learning rate 0.01, 0.002 by fold" in report
    assert "exploded at step 2" in report


def test_under_folds_each_scene_is_scored_once_by_weights_that_never_saw_it(hsbench):
    assert hsbench(f"run --models OWN:tiny {TINY} --folds 3 --out a").status == 0
    dataset = load_dataset("scenes")
    scenes = {scene.name: scene for scene in dataset.train + dataset.test}
    by_hand = []
    for file in Path("a/weights/tiny/seed-0").glob("fold-*/last.safetensors"):
        model, seen = load_model(file, f"{MODELS}:tiny"), read_weights(file).info.scenes
        for scene in (scene for scene in scenes.values() if scene.digest not in seen):
            by_hand.append((scene.name, evaluate(model(torch.tensor(scene.rgb)), scene.cube)["psnr"]))
    assert sorted(name for name, _ in by_hand) == sorted(scenes)
    found = {result.scene: result.scores["psnr"] for result in rows()["tiny"].scenes}
    assert found == pytest.approx(dict(by_hand), rel=1e-4)
    assert "3-fold" in Path("a/report.md").read_text()
    hsbench("eval a --out b")
    assert scores("b") == scores("a")
    assert hsbench(f"run --models OWN:tiny {TINY} --folds 7").refused("too few scenes")
    cube = read_cube("scenes/train/scene0.mat")
    write_cube("scenes/train/flipped.mat", Cube(cube.data[:, ::-1], cube.wavelengths))
    assert hsbench(f"run --models OWN:tiny {TINY} --folds 7").refused("in another fold too")
