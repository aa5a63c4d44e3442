"""A user's photograph or capture, as a model's input for any window of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from hsbench.data.images import IMAGE_SUFFIXES, read_rgb
from hsbench.data.masks import capture_gain, read_mask, read_measurement
from hsbench.errors import InputError
from hsbench.execution import Inputs
from hsbench.kernels import Cassi
from hsbench.tasks import Size, load_mask


@dataclass
class Photograph:
    suffixes: ClassVar = IMAGE_SUFFIXES
    whole_rows: ClassVar = False
    gain: ClassVar = 1.0
    rgb: Tensor  # 3 × rows × columns

    @classmethod
    def read(cls, file: Path, scaling: str) -> "Photograph":
        return cls(torch.tensor(read_rgb(file, scaling)))

    @property
    def size(self) -> Size:
        return self.rgb.shape[1], self.rgb.shape[2]

    def inputs(self, rows: slice, columns: slice, device: torch.device) -> Inputs:
        return (self.rgb[None, :, rows, columns].contiguous().to(device),)


@dataclass
class Capture:
    suffixes: ClassVar = (".mat", ".npy", ".npz", ".h5", ".png", ".tif", ".tiff")
    whole_rows: ClassVar = True  # light moves along a row, and never between rows
    measurement: Tensor  # rows × detector columns, multiplied by `gain`
    operator: Cassi
    gain: float

    @classmethod
    def read(cls, file: Path, variable: str | None, mask: Path, bands: int, dispersion: int) -> "Capture":
        measurement = torch.tensor(read_measurement(file, variable))
        operator = Cassi(load_mask(mask, bands, dispersion), bands, dispersion)
        rows, columns = operator.mask.shape[2:]
        detector = (rows, columns + dispersion * (bands - 1))
        if measurement.shape != detector:
            raise InputError(
                f"{file} is {measurement.shape[0]}x{measurement.shape[1]}, but the {rows}x{columns} mask "
                f"{mask} makes {detector[0]}x{detector[1]} from {bands} bands at --dispersion {dispersion}."
            )
        # Weights and solver settings expect the light of a cube in 0 to 1. A capture scaled to 1, or in raw
        # counts, is brought to the level usual for real captures; the cube is scaled back afterwards.
        peak = float(measurement.max())
        gain = 1.0 if peak <= 0 or 1 < peak <= bands else capture_gain(peak, bands)
        return cls(measurement * gain, operator, gain)

    @property
    def size(self) -> Size:
        return self.operator.mask.shape[2], self.operator.mask.shape[3]

    def inputs(self, rows: slice, columns: slice, device: torch.device) -> Inputs:
        mask = self.operator.mask[:, :, rows].contiguous().to(device)
        return self.measurement[None, rows].to(device), Cassi(mask, self.operator.bands, self.operator.step)


def implied_bands(file: Path, variable: str | None, mask_file: Path, dispersion: int) -> int:
    """A detector is wider than its mask by `dispersion` columns for each band after the first."""
    mask, measurement = read_mask(mask_file), read_measurement(file, variable)
    if mask.ndim == 3:
        return len(mask)
    further_bands, rest = divmod(measurement.shape[1] - mask.shape[1], dispersion)
    if len(mask) != len(measurement) or further_bands < 1 or rest:
        raise InputError(
            f"{file} is {measurement.shape[0]}x{measurement.shape[1]}, which the "
            f"{mask.shape[0]}x{mask.shape[1]} mask {mask_file} cannot make at --dispersion {dispersion}."
        )
    return further_bands + 1
