"""`eval --predictions`: score the cubes that another tool wrote."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from hsbench import __version__
from hsbench.data.catalog import tasks_of
from hsbench.data.cube import Cube, format_shape
from hsbench.data.dataset import Dataset, Scene
from hsbench.data.formats import cube_files, files_read, read_cube
from hsbench.data.formats.hints import parse_hints
from hsbench.data.wavelengths import same_wavelengths
from hsbench.errors import InputError, naming
from hsbench.execution import Execution
from hsbench.metrics import get_protocol
from hsbench.progress import track
from hsbench.results import Row
from hsbench.runs.folder import RunFolder, digest, file_digest
from hsbench.runs.jobs import publish
from hsbench.runs.workload import mean_scores, open_dataset, scene_result
from hsbench.settings import DataSettings, DeviceSettings, FileHints, OutputSettings, SpeedSettings
from hsbench.tasks import central_window, scored_region

Truths = dict[str, Callable[[], Cube]]  # by scene, read when needed

_SCALE_MISMATCH = 20  # no reconstruction is this much brighter or darker than its scene


def score_predictions(
    command: str,
    predictions: Path,
    truth: Path | None,
    task: str | None,
    data: DataSettings,
    device: DeviceSettings,
    hints: FileHints,
    output: OutputSettings,
) -> Row:
    execution = Execution.resolve(device, SpeedSettings())
    task = task or tasks_of(data.dataset)[0]
    row = Row(predictions.resolve().stem, task, kind="predictions", command=command)
    row.versions = execution.row_fields()["versions"]
    files = _cubes_in(predictions)
    truths = _truth_files(row, truth, hints) if truth else _test_scenes(row, data, hints)
    if truth and not truth.is_dir() and len(files) == 1:  # two single files need not share a name
        files = dict(zip(truths, files.values(), strict=True))
    if missing := [name for name in truths if name not in files]:
        raise InputError(
            f"{predictions} has no cube named {missing[0]} ({len(missing)} of {len(truths)} are missing)."
        )
    protocol = get_protocol(data.protocol or row.protocol)
    row.protocol = protocol.name

    identity = {
        "job": "eval --predictions",
        "hsbench": __version__,
        "truth": row.data_digest,
        "protocol": row.protocol,
    }
    identity[f"predictions {row.model}"] = digest([_cube_digest(files[name], hints) for name in truths])
    folder = RunFolder(output, f"{row.dataset}-eval", identity)
    with folder.claim():
        for name in track(list(truths), "Scoring"):
            predicted, target = read_cube(files[name], **hints.given()), truths[name]()
            with naming(files[name]):
                scale = _common_scale(predicted, target)
                pair = [cube.data / scale for cube in (predicted, target)]
                tensors = [torch.from_numpy(array).to(execution.device) for array in pair]
                row.scenes.append(scene_result(name, tensors[0], tensors[1], protocol))
            if not row.preview:
                folder.add_preview(row, name, pair[0], pair[1], target.wavelengths)
        row.scores = mean_scores(row.scenes)
        row.test_scenes = "; ".join(f"{scene.scene}:{scene.size}" for scene in row.scenes)
        folder.store(row)
        publish(folder)
    return row


def _cube_digest(path: Path, hints: FileHints) -> str:
    return digest([file_digest(file) for file in files_read(path, parse_hints(hints.given()))])


def _cubes_in(path: Path) -> dict[str, Path]:
    return {path.stem: path} if path.is_file() else cube_files(path)


def _truth_files(row: Row, truth: Path, hints: FileHints) -> Truths:
    files = _cubes_in(truth)
    if not files:
        raise InputError(f"{truth} holds no cubes.")
    row.dataset, row.protocol = truth.resolve().stem, "mst" if row.task == "cassi" else "tcssa"
    row.data_digest = digest(
        [{name: _cube_digest(file, hints) for name, file in files.items()}, hints.given()]
    )
    row.scaling = "values as stored; where the truth passes 2, both cubes are divided by its maximum"
    return {name: partial(read_cube, file, **hints.given()) for name, file in files.items()}


def _test_scenes(row: Row, data: DataSettings, hints: FileHints) -> Truths:
    dataset = open_dataset(data, hints, row.task, test_only=True)
    if not all(scene.cube_file for scene in dataset.test):
        raise InputError(f"{dataset.name} has no ground truth to score against.")
    row.dataset, row.protocol, row.scaling = dataset.name, dataset.protocol, dataset.scaling
    row.generated_data, row.notes = dataset.generated, list(dataset.notes)
    row.data_digest = digest([scene.digest for scene in dataset.test])
    return {scene.name: partial(_scored_part, dataset, scene) for scene in dataset.test}


def _scored_part(dataset: Dataset, scene: Scene) -> Cube:
    window = central_window(scene.cube, scored_region(dataset, scene), torch.device("cpu"))
    return Cube(window[0].numpy(), dataset.wavelengths)


def _common_scale(predicted: Cube, target: Cube) -> float:
    """Protocols take full scale to be 1. Raw counts are brought there, if both cubes are in the same unit."""
    if predicted.data.shape != target.data.shape:
        shapes = format_shape(predicted.data.shape), format_shape(target.data.shape)
        raise InputError("is {}, but its ground truth is {}.".format(*shapes))
    if (
        predicted.wavelengths is not None
        and target.wavelengths is not None
        and not same_wavelengths(predicted.wavelengths, target.wavelengths)
    ):
        raise InputError("has other wavelengths than its ground truth.")
    peaks = float(predicted.data.max()), float(target.data.max())
    if max(peaks) > 2 and max(peaks) > _SCALE_MISMATCH * min(peaks) > 0:
        raise InputError(
            "reaches {:g} where its ground truth reaches {:g}, so their units differ. Scale them alike; "
            "--dataset DIR scales the truth to 0 to 1.".format(*peaks)
        )
    return peaks[1] if peaks[1] > 2 else 1.0
