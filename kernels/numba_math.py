"""Matrix products and elementary functions on vectors of 32 lanes, for data that is already in the cache."""

import math

import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.numba_launch import piece
from hsbench.kernels.numba_vectors import (
    BLOCK,
    LANES,
    TILE_ROWS,
    Pointer,
    Vector,
    as_exponent,
    at_least,
    at_most,
    load,
    multiply_tile,
    store,
    transpose_block,
)
from hsbench.kernels.operands import LOG2_E

_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number, plus the exponent's bias, in the lowest bits


@piece
def multiply(
    out: Pointer,
    out_pitch: int,
    a: Pointer,
    a_pitch: int,
    a_step: int,
    b: Pointer,
    b_pitch: int,
    rows: int,
    depth: int,
    accumulate: bool,
) -> None:
    """out = a·b, or out += a·b, for a of rows × depth and b of depth × 32.

    A pitch is the distance between rows, and `a_step` that between a's columns, so a can be transposed.
    """
    pitches = (out_pitch, a_pitch, a_step, b_pitch)
    for row in range(0, rows, TILE_ROWS):
        multiply_tile(out + row * out_pitch, pitches, a + row * a_pitch, b, rows - row, depth, accumulate)


@piece
def transpose(out: Pointer, out_pitch: int, source: Pointer, pitch: int, rows: int, columns: int) -> None:
    """`source` is rows × columns. The last block along each axis overlaps the one before it."""
    if min(rows, columns) < BLOCK:
        for row in range(rows):
            for column in range(columns):
                out[column * out_pitch + row] = source[row * pitch + column]
        return
    for row in range(0, rows, BLOCK):
        for column in range(0, columns, BLOCK):
            i, j = min(row, rows - BLOCK), min(column, columns - BLOCK)
            transpose_block(out + (j * out_pitch + i), out_pitch, source + (i * pitch + j), pitch)


@piece
def exp2(x: Vector) -> Vector:
    """2^x for x up to 127, to 2e-7 of itself: a power of two times a fitted polynomial of the remainder."""
    x = at_least(x, -100)
    rounded = x + _ROUNDER
    r = x - (rounded - _ROUNDER)
    high = 0.0555071328 + r * (0.0096755423 + r * 0.00132764731)
    return as_exponent(rounded) * (1.00000007 + r * (0.693146967 + r * (0.240221197 + r * high)))


@piece
def exp_of_cosine(x: Vector) -> Vector:
    """e^x for x from −1 to 1, to 2e-7 of itself, as a fitted polynomial."""
    high = 0.0416390674 + x * (0.00834869501 + x * (0.00143653763 + x * 0.000192971276))
    return 0.999999881 + x * (1.00000105 + x * (0.500004857 + x * (0.166658251 + x * high)))


@piece
def normal_cdf(x: Vector) -> Vector:
    """Φ(x) to 2e-7, as a fitted ratio of polynomials. GELU is x·Φ(x)."""
    x = at_most(at_least(x, -5.5), 5.5)
    s = x * x
    above = 0.00467728629 + s * (0.00016882997 + s * (6.35212955e-06 + s * 2.27489435e-08))
    below = 0.0286461197 + s * (0.00188446913 + s * (7.36487892e-05 + s * 1.19749252e-06))
    return 0.5 + x * (0.398942235 + s * (0.0338530856 + s * above)) / (1 + s * (0.25152302 + s * below))


@piece
def gelu_and_slope(x: Vector) -> tuple[Vector, Vector]:
    cdf = normal_cdf(x)
    density = exp2(x * x * (-0.5 * LOG2_E)) * (1 / math.sqrt(2 * math.pi))
    return x * cdf, cdf + x * density


@piece
def apply_gelu(values: Pointer, vectors: int) -> None:
    for at in range(0, vectors * LANES, LANES):
        store(values + at, load(values + at) * normal_cdf(load(values + at)))


@piece
def apply_gelu_keeping_slopes(values: Pointer, slopes: Pointer, vectors: int) -> None:
    for at in range(0, vectors * LANES, LANES):
        value, slope = gelu_and_slope(load(values + at))
        store(values + at, value)
        store(slopes + at, slope)


@piece
def scale_by(values: Pointer, factors: Pointer, vectors: int) -> None:
    for at in range(0, vectors * LANES, LANES):
        store(values + at, load(values + at) * load(factors + at))


@piece
def apply_matrix(
    out: Pointer,
    width: int,
    rows: Pointer,
    pitch: int,
    panels: Pointer,
    count: int,
    depth: int,
    accumulate: bool,
) -> None:
    """out, of count × width, from rows of count × depth and a matrix that `as_panels` has cut up."""
    for column in range(0, width, LANES):
        multiply(
            out + column, width, rows, pitch, 1, panels + column * depth, LANES, count, depth, accumulate
        )


@piece
def add_outer_products(
    panels: Pointer, rows: Pointer, pitch: int, depth: int, others: Pointer, width: int, count: int
) -> None:
    """The gradient of `apply_matrix`'s panels, given that of its result as `others`."""
    for column in range(0, width, LANES):
        multiply(panels + column * depth, LANES, rows, 1, pitch, others + column, width, depth, count, True)


def as_panels(matrix: Tensor) -> Tensor:
    """outputs × inputs to panel × input × lane: each panel has 32 of the outputs, padded with zeros."""
    spare = -matrix.shape[-2] % LANES
    padded = F.pad(matrix.float(), (0, 0, 0, spare)) if spare else matrix.float()
    return padded.unflatten(-2, (-1, LANES)).mT.contiguous()


def from_panels(panels: Tensor, outputs: int) -> Tensor:
    return panels.mT.flatten(0, 1)[:outputs]
