"""What every reader returns, and how the band axis is told when a file does not name it."""

from dataclasses import dataclass

import numpy as np

from hsbench.data.cube import format_shape
from hsbench.data.formats.hints import Hints
from hsbench.errors import InputError

_USUAL_BAND_COUNTS = (28, 31)


@dataclass(frozen=True)
class Stored:
    data: np.ndarray  # bands × rows × columns, in the file's own type and memory order
    wavelengths: np.ndarray | None = None  # nm
    nodata: float | None = None
    full_scale: float = 1.0  # the file asks for its values to be divided by this

    def without_nodata(self, also: float | None = None) -> np.ndarray:
        """Contiguous float32, with 0 for the file's no-data value and for `also`. May reuse `data`."""
        with np.errstate(over="ignore"):
            values = np.require(self.data, np.float32, ["C", "W"])
            for marker in (self.nodata, also):
                if marker is not None:
                    values[np.isnan(values) if np.isnan(marker) else self.data == marker] = 0
        if self.full_scale != 1:
            values /= self.full_scale
        return values


def bands_first(
    array: np.ndarray, hints: Hints, wavelengths: np.ndarray | None, convention: int | None = None
) -> np.ndarray:
    """`convention` is the format's usual band axis, which counts only if the shape gives no clue."""
    axis = hints.band_axis
    if axis is None:
        listed = hints.wavelengths if isinstance(hints.wavelengths, tuple) else wavelengths
        axis = _band_axis(array.shape, None if listed is None else len(listed), convention)
    return np.moveaxis(array, axis, 0)


def _band_axis(shape: tuple[int, ...], bands: int | None, convention: int | None) -> int:
    fitting = [axis for axis in (0, 2) if shape[axis] == bands] or [1] * (shape[1] == bands)
    if len(fitting) == 1:
        return fitting[0]

    clues = likely_band_axes(shape)
    if len(clues) == 1:
        return clues[0]
    if convention is not None and (not clues or len(set(shape)) == 1):
        return convention
    raise InputError(
        f"a {format_shape(shape)} array could have {shape[0]} bands (first axis) or {shape[2]} (last axis); "
        "choose with --band-axis first or last (band_axis= in Python)"
    )


def likely_band_axes(shape: tuple[int, ...]) -> list[int]:
    """The ends that leave a square image, or a nearly square one with few or the usual number of bands."""
    likely = []
    for axis, other_end in ((0, 2), (2, 0)):
        short, long = sorted((shape[1], shape[other_end]))
        usual = shape[axis] in _USUAL_BAND_COUNTS and shape[other_end] not in _USUAL_BAND_COUNTS
        if short == long or (long <= 2 * short and (usual or 2 * shape[axis] <= short)):
            likely.append(axis)
    return likely
