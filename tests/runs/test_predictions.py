from pathlib import Path

import numpy as np
import pytest

from hsbench import Cube, write_cube
from hsbench.data.catalog import load_dataset
from hsbench.results import load_rows
from support.commands import smooth_cube

pytestmark = pytest.mark.usefixtures("no_figures")


def write_pairs(truth_scale=1.0, prediction_scale=1.0):
    for seed, error in ((0, 0.1), (1, 0.01)):
        cube = smooth_cube(seed) / smooth_cube(seed).max()
        write_cube(Path(f"truth/s{seed}.mat"), Cube(cube * truth_scale))
        write_cube(Path(f"theirs/s{seed}.npy"), Cube((cube + error) * prediction_scale))


@pytest.mark.parametrize("scale", [1, 4095])
def test_predictions_are_scored_scene_by_scene_in_any_common_unit(hsbench, scale):
    write_pairs(scale, scale)
    assert hsbench("eval --predictions theirs --truth truth --out a").status == 0
    (row,) = load_rows(Path("a"))
    assert [scene.scores["psnr"] for scene in row.scenes] == pytest.approx([20, 40], abs=1e-3)
    assert row.scores["psnr"] == pytest.approx(30, abs=1e-3)


def test_predictions_against_a_data_sets_test_scenes(hsbench, scenes):
    for scene in load_dataset("scenes", "rgb").test:
        write_cube(Path(f"theirs/{scene.name}.tif"), Cube(scene.cube + 0.1))
    assert hsbench("eval --predictions theirs --dataset scenes --out a").status == 0
    assert load_rows(Path("a"))[0].scores["psnr"] == pytest.approx(20, abs=1e-3)


def test_mismatched_predictions_are_named(hsbench):
    command = "eval --predictions theirs --truth truth"
    write_pairs(truth_scale=65535)
    assert hsbench(command).refused("s0.npy", "units differ")
    write_pairs()
    write_cube(Path("theirs/s1.npy"), Cube(np.ones((6, 24, 27))))
    assert hsbench(command).refused("s1.npy", "6×24×27", "6×24×28")
    Path("theirs/s1.npy").unlink()
    assert hsbench(command).refused("no cube named s1")
