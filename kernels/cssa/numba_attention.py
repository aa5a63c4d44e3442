"""One head's projections and attention on a CPU. A vector holds the head's channels.

A window's record is tap × (Q, K, V) × lane, and zero in the lanes that are padding. A matrix over channels is
indexed [b, a], where the softmax runs over Q's channel b, so that its sums are sums of vectors.
"""

from hsbench.kernels.cssa.numba_windows import TILE, Heads
from hsbench.kernels.cssa.windows import TAPS
from hsbench.kernels.numba_launch import piece
from hsbench.kernels.numba_math import exp2, exp_of_cosine, multiply, transpose
from hsbench.kernels.numba_vectors import (
    LANES,
    Pointer,
    Vector,
    at_least,
    broadcast,
    keep_first,
    load,
    sqrt,
    store,
    where_positive,
)
from hsbench.kernels.operands import LOG2_E, NORM_FLOOR

K, V, TAP_RECORD = LANES, 2 * LANES, 3 * LANES  # offsets within a tap, after Q
RECORD = TAPS * TAP_RECORD
MATRIX = LANES * LANES


@piece
def project(records: Pointer, taps: Pointer, pitch: int, weights: Pointer, count: int, channels: int) -> None:
    """`weights` is tap × (Q, K, V) × input channel × lane."""
    for part in range(3 * TAPS):
        inputs, matrix = taps + part // 3 * TILE * pitch, weights + part * channels * LANES
        multiply(records + part * LANES, RECORD, inputs, pitch, 1, matrix, LANES, count, channels, False)


@piece
def _scale_taps(taps: Pointer, factor: Vector) -> None:
    for tap in range(TAPS):
        store(taps + tap * TAP_RECORD, load(taps + tap * TAP_RECORD) * factor)


@piece
def _normalise(taps: Pointer) -> Vector:
    """In place. Returns the factor."""
    squares = broadcast(0)
    for tap in range(TAPS):
        squares += load(taps + tap * TAP_RECORD) * load(taps + tap * TAP_RECORD)
    factor = 1 / sqrt(at_least(squares, NORM_FLOOR**2))
    _scale_taps(taps, factor)
    return factor


@piece
def _exponentiate(numerators: Pointer, record: Pointer, alpha: float, heads: Heads) -> Vector:
    """From normalised Q and K to the softmax's numerators. Returns its denominators."""
    multiply(numerators, LANES, record, 1, TAP_RECORD, record + K, TAP_RECORD, heads.size, TAPS, False)
    total, rows = broadcast(0), range(0, heads.size * LANES, LANES)
    if not heads.alpha_first:
        for row in rows:
            power = exp_of_cosine(load(numerators + row))
            store(numerators + row, power)
            total += power
        return total
    scale = broadcast(LOG2_E * alpha)
    largest = load(numerators) * scale
    for row in rows:
        largest = at_least(load(numerators + row) * scale, largest)
    for row in rows:
        power = exp2(load(numerators + row) * scale - largest)
        store(numerators + row, power)
        total += power
    return total


@piece
def attend(record: Pointer, matrix: Pointer, alpha: float, heads: Heads) -> None:
    """Leave the mixed taps in Q's place."""
    _normalise(record)
    _normalise(record + K)
    total = _exponentiate(matrix, record, alpha, heads)
    multiply(record, TAP_RECORD, record + V, TAP_RECORD, 1, matrix, LANES, TAPS, heads.size, False)
    _scale_taps(record, keep_first((1 if heads.alpha_first else alpha) / total, heads.size))


@piece
def _through_norm(unit: Pointer, grad: Pointer, factor: Vector, alpha: float) -> Vector:
    """Replace normalised taps with alpha times the raw ones' gradient. Returns `grad`'s part along them."""
    along = broadcast(0)
    for tap in range(TAPS):
        along += load(grad + tap * LANES) * load(unit + tap * TAP_RECORD)
    removed = where_positive(0.9999 / NORM_FLOOR - factor, along)  # at its floor the norm is a constant
    for tap in range(TAPS):
        across = load(grad + tap * LANES) - load(unit + tap * TAP_RECORD) * removed
        store(unit + tap * TAP_RECORD, across * (factor * alpha))
    return along


@piece
def attend_backward(
    record: Pointer, matrices: Pointer, grad: Pointer, pitch: int, alpha: float, heads: Heads
) -> Vector:
    """Replace Q, K and V with their gradients, and return terms that sum to alpha's.

    `grad` holds a vector for each tap, `pitch` apart. `matrices` is room for four, and starts as zeros.
    """
    attention, d_logits, transposed = matrices, matrices + MATRIX, matrices + 2 * MATRIX
    dq, dk = matrices + 3 * MATRIX, matrices + (3 * MATRIX + TAPS * LANES)
    q_factor, k_factor = _normalise(record), _normalise(record + K)
    share = keep_first(1 / _exponentiate(attention, record, alpha, heads), heads.size)

    # Alpha is left out until the end: in either place it scales the gradients of Q and K alike.
    multiply(d_logits, LANES, record + V, 1, TAP_RECORD, grad, pitch, heads.size, TAPS, False)
    mean = broadcast(0)
    for row in range(0, heads.size * LANES, LANES):
        store(attention + row, load(attention + row) * share)
        mean += load(attention + row) * load(d_logits + row)
    for row in range(0, heads.size * LANES, LANES):
        store(d_logits + row, load(attention + row) * (load(d_logits + row) - mean))

    transpose(transposed, LANES, attention, LANES, heads.size, LANES)
    multiply(record + V, TAP_RECORD, grad, pitch, 1, transposed, LANES, TAPS, heads.size, False)
    if not heads.alpha_first:
        _scale_taps(record + V, broadcast(alpha))
    transpose(transposed, LANES, d_logits, LANES, heads.size, LANES)
    multiply(dq, LANES, record + K, TAP_RECORD, 1, transposed, LANES, TAPS, heads.size, False)
    multiply(dk, LANES, record, TAP_RECORD, 1, d_logits, LANES, TAPS, heads.size, False)
    along = _through_norm(record, dq, q_factor, alpha)
    _through_norm(record + K, dk, k_factor, alpha)
    return along if heads.alpha_first else mean
