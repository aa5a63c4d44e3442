"""The rules that bring a data set's cubes to the range 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hsbench.errors import InputError


@dataclass(frozen=True)
class Scaling:
    description: str  # recorded in results
    apply: Callable[[np.ndarray], np.ndarray]


def minmax(array: np.ndarray) -> np.ndarray:
    """Float32 in 0 to 1, from one minimum and one maximum over all values. A constant array gives zeros."""
    scaled = np.subtract(array, array.min(), dtype=np.float32)
    peak = scaled.max()
    if peak > 0:
        scaled /= peak
    return scaled


def scale_cube(data: np.ndarray) -> np.ndarray:
    """The rule for users' cubes. Readers have already set no-data values to 0."""
    scaled = minmax(np.maximum(data, 0) if data.min() < 0 else data)
    if not scaled.any():
        raise InputError(
            "is blank: its values are all equal, or none is positive; remove it from the data set"
        )
    return scaled


MINMAX = Scaling("no-data and negative values set to 0, then each cube min–max scaled on its own", scale_cube)
AS_STORED = Scaling("values as stored", lambda data: data)
