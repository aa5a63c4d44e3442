"""Cubes as a person would see them."""

from functools import cache
from pathlib import Path

import numpy as np

from hsbench.data.cube import Cube
from hsbench.data.wavelengths import interpolation_matrix, mix_bands

_CIE_GRID = np.arange(380, 781)  # nm, as in cie.csv
_XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_COUNTS_ABOVE = 2.0  # reflectances and predictions overshoot 1 a little; anything brighter is raw counts


def render_srgb(cube: Cube, expose: bool = False) -> np.ndarray:
    """rows × columns × 3 in 0 to 1: the cube as a reflectance under D65, seen by the CIE 1931 2° observer.

    The first and last bands stand for the rest of the spectrum. Without `has_true_colour`, red, green and
    blue are the means of the last, middle and first third of the bands. A value of 1 is white, so
    renderings can be compared; with `expose`, and for raw counts, the 99.5th percentile is white.
    """
    if has_true_colour(cube.wavelengths):
        weights = srgb_weights(np.asarray(cube.wavelengths))
    else:
        weights = _thirds(len(cube.data))
    linear = mix_bands(weights, cube.data).transpose(1, 2, 0)
    if (expose or cube.data.max() > _COUNTS_ABOVE) and (white := np.percentile(linear, 99.5)) > 0:
        linear /= white
    linear = linear.clip(0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055).clip(0, 1)


def decode_srgb(encoded: np.ndarray) -> np.ndarray:
    """sRGB values in 0 to 1, as linear light."""
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def srgb_weights(wavelengths: np.ndarray) -> np.ndarray:
    """3 × bands, from reflectance to linear sRGB."""
    return _colour_matching() @ interpolation_matrix(wavelengths, _CIE_GRID)


def has_true_colour(wavelengths: np.ndarray | None) -> bool:
    """Whether there are bands in the blue, the green and the red."""
    if wavelengths is None:
        return False
    return bool(np.histogram(wavelengths, bins=[380, 495, 590, 720])[0].all())


def _thirds(bands: int) -> np.ndarray:
    weights = np.zeros((3, bands))
    for channel, third in zip(weights, (2, 1, 0), strict=True):
        first = third * bands // 3
        channel[first : max((third + 1) * bands // 3, first + 1)] = 1
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _colour_matching() -> np.ndarray:
    """3 × CIE grid weights from reflectance to linear sRGB."""
    table = np.loadtxt(Path(__file__).with_name("cie.csv"), delimiter=",").T
    xyz = table[1:4] * table[4]
    return _XYZ_TO_SRGB @ xyz / xyz[1].sum()
