"""`predict`: check every input and output first, then reconstruct one file at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike
from torch import Tensor, nn

from hsbench.data.cube import Cube, check_size
from hsbench.data.files import children
from hsbench.data.formats import write_cube, written_files
from hsbench.data.formats.hints import parse_hints
from hsbench.data.wavelengths import CASSI_28, VISIBLE_31
from hsbench.errors import InputError, naming
from hsbench.execution import Execution
from hsbench.models.factory import Choice
from hsbench.models.selection import select_models
from hsbench.outputs import check_outputs
from hsbench.prediction.planning import plan_tiles
from hsbench.prediction.sources import Capture, Photograph, implied_bands
from hsbench.prediction.tiling import reconstruct_in_tiles
from hsbench.progress import say
from hsbench.runs.rows import check_kernels
from hsbench.settings import (
    CameraSettings,
    DeviceSettings,
    ModelSettings,
    OutputSettings,
    PredictionSettings,
    SpeedSettings,
)
from hsbench.training.losses import check_output


def predict_files(
    inputs: list[Path],
    models: ModelSettings,
    camera: CameraSettings,
    settings: PredictionSettings,
    device: DeviceSettings,
    output: OutputSettings,
) -> Iterator[Path]:
    """Yields each cube's file once it is written."""
    choice = _one_model(models, camera)
    info = choice.weights.info if choice.weights else None
    files = _input_files(inputs, Capture.suffixes if camera.mask else Photograph.suffixes, camera.mask)
    targets = _targets(files, output.out, settings.format)
    read_only = [*files, *(path for path in (camera.mask, models.weights) if path)]
    check_outputs([path for target in targets for path in written_files(target)], read_only, output.overwrite)

    bands = settings.bands or choice.default_bands
    if camera.mask and not settings.bands and not info:
        bands = implied_bands(files[0], settings.variable, camera.mask, camera.dispersion)
    wavelengths = _wavelengths(choice, bands, settings.wavelengths)

    def read(file: Path) -> Photograph | Capture:
        if camera.mask:
            return Capture.read(file, settings.variable, camera.mask, bands, camera.dispersion)
        return Photograph.read(file, info.rgb_scaling if info else "minmax")

    execution = Execution.resolve(device, SpeedSettings())
    model = choice.build(bands).to(execution.device).eval()
    for file in files:
        size = read(file).size
        with naming(file):
            check_size((bands, *size))
            choice.spec.check_size(size, "an image")
    with execution.active():
        check_kernels(choice, model, bands, execution, camera.dispersion)
        predictor = Predictor(model, bands, execution, settings.max_memory)
        for file, target in zip(files, targets, strict=True):
            with naming(file):
                cube = Cube(predictor.cube(read(file), file.name).numpy(), wavelengths)
            write_cube(target, cube)
            del cube  # before the next one is made
            yield target


@dataclass
class Predictor:
    model: nn.Module
    bands: int
    execution: Execution
    max_memory_gb: float | None = None

    def cube(self, source: Photograph | Capture, name: str) -> Tensor:
        window = partial(self._window, source)
        shape = (self.bands, *source.size)
        rows, columns = plan_tiles(
            window, shape, source.whole_rows, self.execution.device, self.max_memory_gb
        )
        if len(rows) * len(columns) > 1:
            say(
                f"{name} does not fit in memory, so it goes in {len(rows)}x{len(columns)} overlapping tiles. "
                "Image-wide gates and attention see one tile each; more --max-memory means fewer tiles."
            )
        cube = reconstruct_in_tiles(window, self.bands, rows, columns)
        if not all(band.isfinite().all() for band in cube):
            raise InputError(
                "the reconstruction holds NaN or infinite values; check the weights and --dtype."
            )
        return cube.div_(source.gain)

    def _window(self, source: Photograph | Capture, rows: slice, columns: slice) -> Tensor:
        cube = self.execution.infer(self.model, source.inputs(rows, columns, self.execution.device))
        check_output(cube, (1, self.bands, rows.stop - rows.start, columns.stop - columns.start))
        return cube[0]


def _one_model(models: ModelSettings, camera: CameraSettings) -> Choice:
    choices = select_models(models, "gap_tv" if camera.mask else "tcssa")
    if len(choices) > 1:
        raise InputError(f"predict takes one model, but {len(choices)} are chosen.")
    spec = choices[0].spec
    if spec.task == "cassi" and not camera.mask:
        raise InputError(f"{spec.name} reconstructs CASSI measurements; give the camera's --mask FILE.")
    if spec.task == "rgb" and camera.mask:
        raise InputError(f"{spec.name} takes photographs, so --mask does not apply.")
    choice = choices[0].ready_for_use()
    trained = choice.weights and choice.weights.info and choice.weights.info.dispersion
    if trained and trained != camera.dispersion:
        raise InputError(
            f"{spec.name}'s weights were trained at --dispersion {trained}, not {camera.dispersion}."
        )
    return choice


def _input_files(inputs: list[Path], suffixes: tuple[str, ...], mask: Path | None) -> list[Path]:
    files = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = [path]
        if path.is_dir():
            found = [file for file in children(path) if file.is_file() and file.suffix.lower() in suffixes]
            found = [file for file in found if not (mask and file.resolve() == mask.resolve())]
        if not found:
            raise InputError(f"{path} holds no file that ends in {', '.join(suffixes)}.")
        files += found
    return files


def _targets(files: list[Path], out: Path | None, suffix: str) -> list[Path]:
    """`out` is the cube's file if it has a suffix and is not a folder already; otherwise a folder."""
    if out and not out.is_dir() and (out.suffix or out.exists()):
        if len(files) > 1:
            raise InputError(f"--out {out} names one file, but there are {len(files)} inputs; give a folder.")
        return [out]
    return [(out or Path("predictions")) / f"{file.stem}.{suffix}" for file in files]


def _wavelengths(choice: Choice, bands: int, given: str | None) -> ArrayLike | None:
    if given:
        wavelengths = parse_hints({"wavelengths": given}).wavelengths_for(bands) or ()
        if len(wavelengths) != bands:
            raise InputError(
                f"{given} lists {len(wavelengths)} wavelengths, but the cubes have {bands} bands."
            )
        return wavelengths
    if choice.weights and choice.weights.info:
        return choice.weights.info.wavelengths
    standard = VISIBLE_31 if choice.spec.task == "rgb" else CASSI_28
    if len(standard) != bands:
        return None
    say(f"Labelling the bands {standard[0]:g} to {standard[-1]:g} nm; --wavelengths gives others.")
    return standard
