"""Φ, Φᵀ and the fused steps on a CPU.

Rows never mix, so a job is one row in all the bands of one sample. A thread takes its jobs in strips, whose
mask and detector stay in the cache. In a step, so do their bands between Φ and Φᵀ.
"""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from hsbench.kernels.numba_arrays import Array, readable, readable_or_empty, writable
from hsbench.kernels.numba_launch import Share, kernel, launch, piece

STRIP_VALUES = 2**13  # in one band of a strip. Shorter strips stay in a nearer cache, but are slower to fetch
# Φᵀ fills this many bands together. More would reuse a row of the mask more often, but the system clears each
# fresh page into the cache, so a page is best filled soon.
BANDS_AT_ONCE = 4


@piece
def _strips(share: Share, rows: int, height: int) -> Iterator[tuple[int, int, int]]:
    """A share as strips of up to `height` rows: each one's sample, first row and number of rows."""
    first, last = share.start, share.stop
    while first < last:
        sample, top = divmod(first, rows)
        count = min(height, rows - top, last - first)
        yield sample, top, count
        first += count


@piece
def _plane(cube: Array, sample: int, band: int) -> Array:
    """An axis of length 1 serves every sample or band."""
    return cube[min(sample, cube.shape[0] - 1), min(band, cube.shape[1] - 1)]


@piece
def _project(out: Array, x: Array, mask: Array, shift: int) -> None:
    """Add one band's light to the rows of the detector in `out`."""
    for i in range(len(out)):
        window = out[i, shift:]
        for j in range(mask.shape[1]):
            window[j] += mask[i, j] * x[i, j]


@kernel
def _forward_kernel(
    share: Share, height: int, cube: Array, mask: Array, out: Array, bands: int, step: int
) -> None:
    for sample, top, count in _strips(share, out.shape[1], height):
        detector = out[sample, top : top + count]
        detector.fill(0)
        for band in range(bands):
            _project(
                detector, _plane(cube, sample, band)[top:], _plane(mask, sample, band)[top:], step * band
            )


@kernel
def _adjoint_kernel(share: Share, y: Array, mask: Array, out: Array, step: int) -> None:
    """Here a job is one row in a few bands."""
    _, bands, rows, columns = out.shape
    for job in range(share.start, share.stop):
        place, i = divmod(job, rows)
        sample, group = divmod(place, -(-bands // BANDS_AT_ONCE))
        for band in range(group * BANDS_AT_ONCE, min((group + 1) * BANDS_AT_ONCE, bands)):
            m = mask[min(sample, mask.shape[0] - 1), min(band, mask.shape[1] - 1), i]
            row, window = out[sample, band, i], y[sample, i, step * band :]
            for j in range(columns):
                row[j] = m[j] * window[j]


@kernel
def _step_kernel(
    share: Share,
    height: int,
    x: Array,
    previous: Array,
    y: Array,
    accumulator: Array,
    mask: Array,
    rho: Array,
    momentum: Array,
    out: Array,
    accumulated: Array,
    step: int,
) -> None:
    """z + ρΦᵀe, where e is y − Φz, or with an accumulator GAP's (b + y − 2Φz)/D₁."""
    _, bands, rows, columns = x.shape
    width = columns + step * (bands - 1)
    extrapolated = np.empty((bands if previous.size else 0, height, columns), np.float32)
    detectors = np.empty((3, height, width), np.float32)
    for sample, top, count in _strips(share, rows, height):
        projected, diagonal, correction = detectors[0, :count], detectors[1, :count], detectors[2, :count]
        detectors[:2].fill(0)
        for band in range(bands):
            z, m = x[sample, band, top:], _plane(mask, sample, band)[top:]
            if previous.size:
                now, before, z = z, previous[sample, band, top:], extrapolated[band]
                reach = _plane(momentum, sample, 0)[0, 0]
                for i in range(count):
                    for j in range(columns):
                        z[i, j] = now[i, j] + reach * (now[i, j] - before[i, j])
            _project(projected, z, m, step * band)
            if accumulator.size:
                _project(diagonal, m, m, step * band)

        rate = _plane(rho, sample, 0)[0, 0]
        for i in range(count):
            for j in range(width):
                error = y[sample, top + i, j] - projected[i, j] if y.size else -projected[i, j]
                if accumulator.size:
                    error += accumulator[sample, top + i, j]
                    accumulated[sample, top + i, j] = error
                    error = (error - projected[i, j]) / (diagonal[i, j] if diagonal[i, j] else np.float32(1))
                correction[i, j] = rate * error

        for band in range(bands):
            z = extrapolated[band] if previous.size else x[sample, band, top:]
            m, plane = _plane(mask, sample, band)[top:], out[sample, band, top:]
            for i in range(count):
                window = correction[i, step * band :]
                for j in range(columns):
                    plane[i, j] = z[i, j] + m[i, j] * window[j]


def _height(cube: Tensor) -> int:
    return min(cube.shape[2], -(-STRIP_VALUES // cube.shape[3]))


def _planes(cube: Tensor) -> Array:
    """For `_plane`: an expanded axis shrinks back to length 1, which spares a copy."""
    for axis in (0, 1):
        if cube.stride(axis) == 0 and cube.shape[axis] > 1:
            cube = cube.narrow(axis, 0, 1)
    return readable(cube)


def forward(cube: Tensor, mask: Tensor, out: Tensor, step: int) -> None:
    (batch, bands, rows, _), height = cube.shape, _height(cube)
    with writable(out) as result:
        launch(_forward_kernel, batch * rows, height, _planes(cube), _planes(mask), result, bands, step)


def adjoint(y: Tensor, mask: Tensor, out: Tensor, step: int) -> None:
    batch, bands, rows, _ = out.shape
    with writable(out) as result:
        launch(
            _adjoint_kernel,
            batch * -(-bands // BANDS_AT_ONCE) * rows,
            readable(y),
            _planes(mask),
            result,
            step,
        )


def descend(
    x: Tensor,
    previous: Tensor | None,
    y: Tensor | None,
    accumulator: Tensor | None,
    mask: Tensor,
    rho: Tensor,
    momentum: Tensor | None,
    out: Tensor,
    accumulated: Tensor | None,
    step: int,
) -> None:
    with writable(out) as result:
        launch(
            _step_kernel,
            x.shape[0] * x.shape[2],
            _height(x) if previous is None else -(-_height(x) // 8),  # the extrapolated bands are held too
            *(readable(x), readable_or_empty(previous, 4), readable_or_empty(y, 3)),
            *(
                readable_or_empty(accumulator, 3),
                _planes(mask),
                readable(rho),
                readable_or_empty(momentum, 4),
            ),
            *(result, readable_or_empty(accumulated, 3), step),
        )
