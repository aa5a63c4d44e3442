"""What a user can ask for, in groups that mean the same in every command. Each field is an option."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hsbench.errors import InputError

STANDARD_DISPERSION = 2
MAX_SIDE = 65_536


def option(default: Any, text: str, **details: Any) -> Any:
    """A field with its help text, and details such as `min` for the command line."""
    return field(default=default, metadata={"help": text, **details})


@dataclass(frozen=True)
class ModelSettings:
    """Models"""

    models: list[str] | None = option(
        None, "Names, wildcards, 'all' or FILE.py:FUNCTION, separated by commas.", metavar="NAMES"
    )
    task: Literal["rgb", "cassi"] | None = option(None, "Only this task's models.")
    model_option: list[str] | None = option(
        None,
        "For each model that takes KEY. Values separated by commas give a model each.",
        metavar="KEY=VALUE",
    )
    weights: Path | None = option(
        None, "Weights written by hsbench, or a PyTorch state dict.", metavar="FILE"
    )


@dataclass(frozen=True)
class FileHints:
    """Ambiguous files"""

    variable: str | None = option(None, "The array to read from a MATLAB, HDF5 or .npz file.", metavar="NAME")
    band_axis: int | None = option(None, "Which axis holds the bands: 0, 1 or 2.", metavar="AXIS")
    shape: str | None = option(None, "Image size of a pixels-by-bands table.", metavar="ROWSxCOLUMNS")
    wavelengths: str | None = option(None, "Band centres in nm: a file, or START:STOP.", metavar="FILE")
    nodata: float | None = option(None, "The value that marks missing pixels.", metavar="VALUE")

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class DataSettings:
    """Data"""

    dataset: str = option(
        "demo", "demo, cave, ntire2022, kaist, cassi-real, gf5, or a folder of cubes.", metavar="NAME"
    )
    data: Path | None = option(None, "Where a named data set lies.", metavar="DIR")
    split: Path | None = option(None, "Which scenes train and which test.", metavar="FILE")
    response: Path | None = option(None, "Camera curves to simulate RGB images with.", metavar="FILE")
    protocol: str | None = option(
        None, "tcssa, ntire2022, mst or rdfnet. Default: the data set's own.", metavar="NAME"
    )


@dataclass(frozen=True)
class CameraSettings:
    """CASSI camera"""

    mask: Path | None = option(
        None, "The coded aperture. Default: the data set's, else seeded.", metavar="FILE"
    )
    dispersion: int = option(
        STANDARD_DISPERSION, "Columns by which each band moves past the one before.", min=1, max=64
    )


@dataclass(frozen=True)
class TrainingSettings:
    """Training"""

    preset: Literal["smoke", "quick", "paper"] | None = option(
        None, "Default: smoke on a CPU, quick on a GPU."
    )
    steps: int | None = option(None, "Optimiser steps.", min=1, max=100_000_000, metavar="N")
    batch_size: int | None = option(None, "Patches in a step, over all GPUs.", min=1, max=65_536, metavar="N")
    patch_size: int | None = option(None, "Side of the training patches.", min=1, metavar="N")
    lr: float | None = option(None, "Peak learning rate.", metavar="RATE")
    loss: Literal["l1", "mse", "rmse", "mrae"] | None = option(None, "The loss's accuracy term.")
    optimizer: Literal["adam", "muon"] | None = option(None, "Default: adam. muon learns in fewer steps.")
    micro_batch: int | None = option(
        None, "Patches in one pass. Default: as many as fit in memory.", min=1, metavar="N"
    )
    validation: str | None = option(
        None, "Training scenes to hold back: a count, or names separated by commas.", metavar="SCENES"
    )
    shot_noise: bool = option(False, "Add an 11-bit detector's shot noise to CASSI measurements.")
    vary_masks: bool = option(False, "Train CASSI networks over varied masks, to work with unseen ones.")
    seed: int = option(0, "Seeds the initial weights and the patches.", min=0, max=2**31, metavar="N")
    seeds: int = option(
        1, "Train each network this many times, from --seed on.", min=1, max=1000, metavar="N"
    )
    checkpoint_seconds: float = option(60.0, "Time between checkpoints.", min=0, metavar="S")

    def __post_init__(self) -> None:
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"--lr takes a positive number, not {self.lr}.")


@dataclass(frozen=True)
class ShapeSettings:
    """Input"""

    size: str | None = option(
        None, "SIDE or ROWSxCOLUMNS. Default: 128 for rgb, 256 for cassi.", metavar="SIZE"
    )
    batch_size: int = option(1, "Images in a pass.", min=1, max=65_536, metavar="N")
    bands: int | None = option(None, "Default: 31 for rgb, 28 for cassi.", min=1, metavar="N")

    @property
    def rows_and_columns(self) -> tuple[int, ...] | None:
        if self.size is None:
            return None
        match = re.fullmatch(r"([1-9]\d*)(?:[x×]([1-9]\d*))?", self.size.lower())
        if not match or max(size := (int(match[1]), int(match[2] or match[1]))) > MAX_SIDE:
            raise InputError(f"--size takes SIDE or ROWSxCOLUMNS, from 1 to {MAX_SIDE}, not {self.size!r}.")
        return size


@dataclass(frozen=True)
class DeviceSettings:
    """Execution"""

    device: str | None = option(None, "cpu, cuda or cuda:N. Default: cuda if there is one.", metavar="NAME")
    backend: Literal["auto", "triton", "reference"] = option("auto", "auto is Triton on CUDA, else PyTorch.")
    dtype: Literal["float32", "bfloat16", "float16"] | None = option(
        None, "Default: float32, but bfloat16 for the quick preset on a GPU."
    )
    tf32: bool = option(False, "Allow TF32 in float32 convolutions and matrix products.")


@dataclass(frozen=True)
class SpeedSettings:
    """Execution"""

    compile: bool = option(False, "Train and time every model under torch.compile.")
    cuda_graphs: bool = option(False, "Time every model as a CUDA graph.")


@dataclass(frozen=True)
class OutputSettings:
    """Output"""

    out: Path | None = option(None, "Where to write. Default: a name made from the input.", metavar="PATH")
    overwrite: bool = option(False, "Replace earlier output.")


@dataclass(frozen=True)
class PredictionSettings:
    """Prediction"""

    format: Literal["mat", "npy", "tif", "hdr"] = option(
        "mat", "Of the cubes in an --out folder; hdr is ENVI."
    )
    variable: str | None = option(None, "The array that holds a CASSI measurement.", metavar="NAME")
    wavelengths: str | None = option(None, "Band centres in nm: a file, or START:STOP.", metavar="FILE")
    bands: int | None = option(
        None, "Default: the weights' own, or what the mask implies.", min=1, metavar="N"
    )
    max_memory: float | None = option(
        None,
        "Work in tiles to stay within this. Default: 8 on a CPU, what is free on a GPU.",
        min=1,
        metavar="GB",
    )
