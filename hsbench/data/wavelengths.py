"""The standard band centres, and moving between sets of them."""

import numpy as np
from numpy.typing import ArrayLike

from hsbench.data.cube import Cube

VISIBLE_31 = tuple(float(nm) for nm in range(400, 701, 10))  # CAVE and ARAD_1K
CASSI_28 = (
    453.5, 457.5, 462.0, 466.0, 471.5, 476.5, 481.5, 487.0, 492.5, 498.0, 504.0, 510.0, 516.0, 522.5,
    529.5, 536.5, 544.0, 551.5, 558.5, 567.5, 575.5, 584.5, 594.5, 604.0, 614.5, 625.0, 636.5, 648.0,
)  # fmt: skip


def interpolation_matrix(known: ArrayLike, wanted: ArrayLike) -> np.ndarray:
    """wanted × known weights of linear interpolation. Past either end, the end's value holds."""
    known, wanted = np.asarray(known), np.asarray(wanted)
    order = np.argsort(known)
    position = np.interp(wanted, known[order], np.arange(len(known)))
    weights = np.empty((len(wanted), len(known)))
    weights[:, order] = np.maximum(1 - np.abs(position[:, None] - np.arange(len(known))), 0)
    return weights


def mix_bands(weights: np.ndarray, data: np.ndarray) -> np.ndarray:
    """channels × bands weights applied to every pixel of a bands × rows × columns array."""
    return np.tensordot(weights.astype(np.float32), data, axes=1)


def resample(cube: Cube, wavelengths: ArrayLike) -> Cube:
    assert cube.wavelengths is not None
    return Cube(mix_bands(interpolation_matrix(cube.wavelengths, wavelengths), cube.data), wavelengths)
