"""Commands and public functions as users call them, on a usual cube and on one ten times its size."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hsbench
from hsbench.data.masks import seeded_mask
from hsbench.data.wavelengths import VISIBLE_31
from hsbench.results import load_rows, save_rows
from support.commands import smooth_cube, words

REPORTS = Path(__file__).parents[2] / "reports"
EXAMPLE = REPORTS.with_name("examples") / "my_model.py"
COMMANDS = {
    "predict": "predict photo.png --out predicted.mat",
    "view": "view cubes/test/a.npy",
    "eval": "eval --predictions cubes/test --truth cubes/test",
    "eval weights": "eval --models tcssa --dataset cubes",
    "train": "train --models tcssa --dataset cubes --preset smoke",
    "run": "run --models tcssa --dataset cubes --preset smoke",
    "run, folds": "run --models regression --dataset cubes --folds 2 --save-cubes",
}
# Each needs a finished run.
OF_A_RUN = {
    "eval RUN": "eval done --noise 0,0.05",
    "figure": "figure done --out default.pdf",
    "figure, other bands": "figure done --bands 450,550,650 --out other.pdf",
    "report": "report done --columns psnr,ssim --out paper",
}


@pytest.fixture(scope="module", params=[512, 1620])
def cube(request):
    return hsbench.Cube(smooth_cube(0, request.param, request.param, 31), VISIBLE_31)


@pytest.fixture(scope="module")
def folder(cube, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    hsbench.write_cube(folder / "cubes/test/a.npy", cube)
    other = smooth_cube(1, *cube.data.shape[1:], 31)
    hsbench.write_cube(folder / "cubes/train/b.npy", hsbench.Cube(other, VISIBLE_31))
    Image.fromarray((255 * cube.data[[25, 15, 5]].transpose(1, 2, 0)).astype(np.uint8)).save(
        folder / "photo.png"
    )
    return folder


def run_command(command, folder):
    subprocess.run([sys.executable, "-m", "hsbench", *words(command)], cwd=folder, check=True)


def time_command(benchmark, command, folder, rounds=1):
    benchmark.pedantic(run_command, (command, folder), rounds=rounds)


@pytest.mark.parametrize("command", ["--help", "list"])
def test_start_up(benchmark, tmp_path, command):
    time_command(benchmark, command, tmp_path, rounds=3)


def test_report(benchmark, tmp_path):
    time_command(benchmark, f"report '{REPORTS}/cave-rgb' '{REPORTS}/cave-cassi' '{REPORTS}/cost'", tmp_path)


@pytest.mark.parametrize("seeds", [1, 10])
def test_report_of_seeds(benchmark, tmp_path, seeds):
    rows = load_rows(REPORTS / "cave-rgb") + load_rows(REPORTS / "cave-cassi")
    save_rows(tmp_path, [replace(row, seed=seed) for row in rows for seed in range(seeds)])
    time_command(benchmark, "report .", tmp_path)


@pytest.mark.parametrize("side", [128, 405])
def test_profile(benchmark, tmp_path, side):
    time_command(benchmark, f"profile --models tcssa --size {side}", tmp_path)


@pytest.mark.parametrize("side", [256, 810])
def test_predict_capture(benchmark, tmp_path, side):
    mask = seeded_mask(side, side, 0)
    np.save(tmp_path / "mask.npy", mask)
    np.save(tmp_path / "capture.npy", hsbench.kernels.Cassi(mask).A(smooth_cube(0, side, side, 28)[None])[0])
    time_command(benchmark, "predict capture.npy --mask mask.npy", tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_command(benchmark, folder, name):
    time_command(benchmark, COMMANDS[name], folder)


@pytest.mark.parametrize("name", OF_A_RUN)
def test_command_on_a_run(benchmark, folder, name):
    if not (folder / "done").exists():
        run_command(f"run --models '{EXAMPLE}' --dataset cubes --steps 100 --out done", folder)
    time_command(benchmark, OF_A_RUN[name], folder)


@pytest.mark.parametrize("suffix", ["mat", "hdr", "tif", "npy"])
@pytest.mark.parametrize("action", ["write", "read"])
def test_cube_file(benchmark, cube, tmp_path, action, suffix):
    path = tmp_path / f"cube.{suffix}"
    if action == "write":
        benchmark.pedantic(hsbench.write_cube, (path, cube))
    else:
        hsbench.write_cube(path, cube)
        benchmark.pedantic(hsbench.read_cube, (path,))
    for file in tmp_path.iterdir():
        file.unlink()


def test_evaluate(benchmark, cube):
    benchmark.pedantic(hsbench.evaluate, (cube.data + 0.01, cube.data), warmup_rounds=1)


def test_create_model(benchmark):
    benchmark.pedantic(hsbench.create_model, ("tcssa",), {"pretrained": True}, warmup_rounds=1, rounds=3)
