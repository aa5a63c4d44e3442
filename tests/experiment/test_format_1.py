"""What users stored with the first release opens and resumes."""

import json
import shutil
from pathlib import Path

import pandas
import pytest
import torch

from hsbench import load_model
from hsbench.models.weights import read_weights
from hsbench.results import load_rows
from support.commands import contents, rows

QUICK = "--dataset scenes --preset quick --steps 6 --batch-size 2 --patch-size 8 --lr 0.01 --device cpu"
FINISHED = f"run --models net.py:Net,gap_tv {QUICK} --validation 1 --out finished"
LAST = "weights/net-4084dd/seed-0/last.safetensors"


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("hsbench.execution.hardware_name", lambda _: "AMD EPYC CPU")
    monkeypatch.setattr("hsbench.execution.fastest_dtype", lambda _: "bfloat16")  # a later default


def test_a_finished_run_is_found_finished_and_takes_more_seeds(hsbench):
    stored, weights = (
        json.loads(Path("finished/results.json").read_text())["rows"],
        contents("finished/weights"),
    )
    assert hsbench(FINISHED).err.count("finished already") == 3
    assert contents("finished/weights") == weights
    assert hsbench(f"{FINISHED} --seeds 2").status == 0
    after = json.loads(Path("finished/results.json").read_text())["rows"]
    assert all(old.items() <= new.items() for old, new in zip(stored, after[:3], strict=True))
    (line,) = (
        line for line in Path("finished/tables/rgb-scenes.md").read_text().splitlines() if "| Net" in line
    )
    assert "±" in line
    assert hsbench(f"{FINISHED} --ema 0.9").refused("other settings (ema")


def test_the_same_command_finds_an_interrupted_run_and_ends_as_it_would_have(hsbench):
    (folder,) = Path("runs").iterdir()
    outcome = hsbench(f"run --models net.py:Net {QUICK}")
    assert "resuming after step 3" in outcome.err
    assert list(Path("runs").iterdir()) == [folder]
    torch.testing.assert_close(*(read_weights(Path(each, LAST)).tensors for each in (folder, "unbroken")))
    assert {(row.backend, row.dtype) for row in load_rows(folder)} == {("reference", "float32")}
    assert len(load_rows(folder)) == 2


def test_its_models_score_again_as_they_did(hsbench):
    assert hsbench("eval finished --models net.py:Net --device cpu --out own").status == 0
    assert hsbench("eval finished --device cpu --out a").status == 0
    for label, row in rows("finished").items():
        assert rows()[label].scores == pytest.approx(row.scores, rel=1e-3)
        assert rows()[label].data_digest == row.data_digest
    assert load_model(f"finished/{LAST}", "net.py:Net").weight.shape == (6, 3, 3, 3)


def test_a_smoke_runs_scores_stay_in_its_csv_file(hsbench):
    stored = json.loads(Path("smoke/results.json").read_text())["rows"]
    assert hsbench("report smoke").status == 0
    assert list(pandas.read_csv("smoke/results.csv").psnr) == pytest.approx(
        [r["scores"]["psnr"] for r in stored]
    )


def test_overwriting_removes_all_of_its_files(hsbench):
    assert hsbench("train --models regression --dataset scenes --out finished --overwrite").status == 0
    left = {path.relative_to("finished").as_posix() for path in contents("finished")} - {".lock"}
    assert left == {"run.json", "weights/regression/last.safetensors", "weights/regression/training.json"}
