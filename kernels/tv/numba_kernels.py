"""TV denoising on a CPU: all the updates in one pass over each band.

Updating a row needs only the row above after this update, and the row below before it. So the updates sweep
down the band together, each one row behind the last, and the few rows between them stay in the cache.

Threads share out the rows of all bands. Each update reaches one row further, so a thread that begins or ends
inside a band repeats a few of its neighbours' rows. The result is the same for any number of threads.
"""

import numpy as np
import torch
from torch import Tensor

from hsbench.kernels.numba_arrays import Array, readable, readable_or_empty, writable
from hsbench.kernels.numba_launch import Share, kernel, launch, piece
from hsbench.kernels.numba_vectors import (
    LANES,
    Pointer,
    Vector,
    at_least,
    broadcast,
    load,
    sqrt,
    store,
)
from hsbench.kernels.tv.reference import fista_momenta

# A row in flight has six lines: the image v, the estimate u = v − ∇ᵀq, and two fields, each downwards and
# rightwards. FGP extrapolates q from its dual field p; Chambolle's dual field is q itself. Lines are `pitch`
# apart. Each is whole vectors, then one vector of zeros, which the next line reads as its column −1.
LINES = 6
V, U, Q_DOWN, Q_RIGHT, P_DOWN, P_RIGHT = range(LINES)


@piece
def _copy(target: Array | Pointer, source: Array | Pointer, count: int) -> None:
    for j in range(count):
        target[j] = source[j]


@piece
def _gradient(row: Pointer, below: Pointer, pitch: int) -> tuple[Vector, Vector]:
    u = load(row + U * pitch)
    return load(below + U * pitch) - u, load(row + (U * pitch + 1)) - u


@piece
def _primal(row: Pointer, above: Pointer, pitch: int) -> None:
    """u = v − ∇ᵀq."""
    for j in range(0, pitch - LANES, LANES):
        down, right = j + Q_DOWN * pitch, j + Q_RIGHT * pitch
        divergence = (load(row + down) - load(above + down)) + (load(row + right) - load(row + (right - 1)))
        store(row + (j + U * pitch), load(row + (j + V * pitch)) + divergence)


@piece
def _chambolle_update(row: Pointer, below: Pointer, pitch: int, weight: float) -> None:
    for j in range(0, pitch - LANES, LANES):
        g_down, g_right = _gradient(row + j, below + j, pitch)
        shrink = 1 / (1 + sqrt(g_down * g_down + g_right * g_right) * (0.25 / weight))
        q_down, q_right = row + (j + Q_DOWN * pitch), row + (j + Q_RIGHT * pitch)
        store(q_down, (load(q_down) + 0.25 * g_down) * shrink)
        store(q_right, (load(q_right) + 0.25 * g_right) * shrink)


@piece
def _fgp_update(row: Pointer, below: Pointer, pitch: int, weight: float, momentum: float) -> None:
    for j in range(0, pitch - LANES, LANES):
        at = row + j
        g_down, g_right = _gradient(at, below + j, pitch)
        down, right = load(at + Q_DOWN * pitch) + 0.125 * g_down, load(at + Q_RIGHT * pitch) + 0.125 * g_right
        shrink = weight / at_least(sqrt(down * down + right * right), weight)
        down, right = down * shrink, right * shrink
        store(at + Q_DOWN * pitch, down + momentum * (down - load(at + P_DOWN * pitch)))
        store(at + Q_RIGHT * pitch, right + momentum * (right - load(at + P_RIGHT * pitch)))
        store(at + P_DOWN * pitch, down)
        store(at + P_RIGHT * pitch, right)


@piece
def _slot(ring: Pointer, slots: int, pitch: int, i: int) -> Pointer:
    """Rows take turns in the ring. The slot after it stays zero, and is row −1."""
    return ring + (i % slots if i >= 0 else slots) * LINES * pitch


@kernel
def _denoise_kernel(
    share: Share,
    slots: int,
    pitch: int,
    image: Array,
    weights: Array,
    dual: Array,
    momenta: Array,
    out: Array,
    dual_out: Array,
) -> None:
    """FGP where there is a `dual_out`, else Chambolle. The bands of all samples are planes along one axis."""
    planes, rows, columns = image.shape
    updates, accelerated = len(momenta), dual_out.size > 0
    ring, first, last = share.scratch, share.start, share.stop
    for plane in range(first // rows, -(-last // rows)):
        start, stop = max(first - plane * rows, 0), min(last - plane * rows, rows)
        top = max(start - updates - 1, 0)
        height = min(stop + updates, rows) - top  # of the rows that reach start…stop; i counts from `top`
        weight = weights[plane * len(weights) // planes]
        for front in range(stop - top + updates):
            if front < height:
                row = _slot(ring, slots, pitch, front)
                _copy(row + V * pitch, image[plane, top + front], columns)
                for line in range(Q_DOWN, (P_RIGHT if accelerated else Q_RIGHT) + 1):
                    if dual.size:
                        _copy(row + line * pitch, dual[line % 2, plane, top + front], columns)
                    else:
                        for j in range(0, columns, LANES):
                            store(row + (line * pitch + j), broadcast(0))
                _primal(row, _slot(ring, slots, pitch, front - 1), pitch)

            for update in range(max(front - height, 0), min(front, updates)):
                i = front - 1 - update
                # Repeating the last row and column makes ∇u zero across the edge.
                row, below = _slot(ring, slots, pitch, i), _slot(ring, slots, pitch, min(i + 1, height - 1))
                row[U * pitch + columns] = row[U * pitch + columns - 1]
                if accelerated:
                    _fgp_update(row, below, pitch, weight, momenta[update])
                else:
                    _chambolle_update(row, below, pitch, weight)
                _primal(row, _slot(ring, slots, pitch, i - 1), pitch)

            done = top + front - updates
            if done >= start:
                row = _slot(ring, slots, pitch, done - top)
                _copy(out[plane, done], row + U * pitch, columns)
                for direction in range(len(dual_out)):
                    _copy(dual_out[direction, plane, done], row + (P_DOWN + direction) * pitch, columns)


@kernel
def _variation_kernel(share: Share, image: Array, out: Array) -> None:
    """Σ|∇u| of each row."""
    _, rows, columns = image.shape
    for job in range(share.start, share.stop):
        plane, i = divmod(job, rows)
        row, below = image[plane, i], image[plane, min(i + 1, rows - 1)]
        total = abs(below[columns - 1] - row[columns - 1])
        for j in range(columns - 1):
            down, right = below[j] - row[j], row[j + 1] - row[j]
            total += np.sqrt(down * down + right * right)
        out[job] = total


def denoise(
    image: Tensor, weight: Tensor, dual: Tensor | None, out: Tensor, dual_out: Tensor | None, updates: int
) -> None:
    """FGP where there is a `dual_out`, else Chambolle."""
    rows, columns = image.shape[2:]
    slots, pitch = min(updates + 2, rows), (-(-columns // LANES) + 1) * LANES
    jobs, ring = image.shape[:3].numel(), (slots + 1) * LINES * pitch
    planes = readable(image.flatten(0, 1))
    old, new = (readable_or_empty(None if f is None else f.flatten(1, 2), 4) for f in (dual, dual_out))
    momenta = np.array([*fista_momenta(updates - 1), 0], np.float32)  # with none at the end, u is the result
    with writable(out) as result:
        operands = planes, readable(weight).ravel(), old, momenta, result.reshape(planes.shape), new
        launch(_denoise_kernel, jobs, slots, pitch, *operands, scratch=ring, zeroed=True)


def total_variation(image: Tensor) -> Tensor:
    sums = np.empty(image.shape[:3].numel(), np.float32)
    launch(_variation_kernel, len(sums), readable(image.flatten(0, 1)), sums)
    return torch.from_numpy(sums.reshape(len(image), -1).sum(1))
