"""Φ, Φᵀ and the fused steps on a CPU.

Rows never mix, so a job is one row in all the bands of one sample. A thread takes its jobs in strips, whose
mask and detector stay in the cache. In a step, so do their bands between Φ and Φᵀ.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsbench.kernels.numba_launch import Share, kernel, launch, piece
from hsbench.kernels.numba_vectors import (
    LANES,
    Address,
    Pointer,
    Vector,
    broadcast,
    load,
    load_first,
    store,
    store_first,
)

STRIP_VALUES = 2**13  # in one band of a strip. Shorter strips stay in a nearer cache, but are slower to fetch
# Φᵀ fills this many bands together. More would reuse a row of the mask more often, but the system clears each
# fresh page into the cache, so a page is best filled soon.
BANDS_AT_ONCE = 4


class Sizes(NamedTuple):
    bands: int
    rows: int
    columns: int
    step: int
    width: int  # of the detector
    strip: int  # its most rows


class Planes(NamedTuple):
    """Contiguous images, by sample and band. A stride of 0 makes one serve all."""

    values: Pointer
    sample_stride: int
    band_stride: int


class Iterate(NamedTuple):
    """z = x + momentum·(x − previous), from as many of the two cubes as there are. With none, z is 0."""

    cubes: int
    x: Planes
    previous: Planes
    momentum: Planes


@piece
def _at(planes: Planes, sample: int, band: int) -> Pointer:
    return planes.values + (sample * planes.sample_stride + band * planes.band_stride)


@piece
def _some(values: Pointer, count: int) -> Vector:
    return load(values) if count >= LANES else load_first(values, count)


@piece
def _keep(out: Pointer, values: Vector, count: int) -> None:
    if count >= LANES:
        store(out, values)
    else:
        store_first(out, values, count)


@piece
def _row_of(z: Iterate, sample: int, band: int, start: int) -> tuple[Pointer, Pointer, float]:
    return (
        _at(z.x, sample, band) + start,
        _at(z.previous, sample, band) + start,
        _at(z.momentum, sample, 0)[0],
    )


@piece
def _extrapolated(z: Iterate, row: tuple[Pointer, Pointer, float], column: int, count: int) -> Vector:
    x, previous, momentum = row
    now = _some(x + column, count)
    return now + momentum * (now - _some(previous + column, count)) if z.cubes == 2 else now


@piece
def _project(out: Pointer, sizes: Sizes, z: Iterate, mask: Planes, sample: int, top: int, rows: int) -> None:
    """Some rows of Φz."""
    for at in range(rows * sizes.width):
        out[at] = 0
    for band in range(sizes.bands):
        for i in range(rows):
            start, window = (top + i) * sizes.columns, out + (i * sizes.width + sizes.step * band)
            row, m = _row_of(z, sample, band, start), _at(mask, sample, band) + start
            for j in range(0, sizes.columns, LANES):
                count = sizes.columns - j
                light = _some(m + j, count) * _extrapolated(z, row, j, count)
                _keep(window + j, _some(window + j, count) + light, count)


@piece
def _spread(
    out: Pointer, sizes: Sizes, z: Iterate, mask: Planes, y: Pointer, sample: int, band: int, i: int
) -> None:
    """One row of one band of z + Φᵀy, from that row of the detector."""
    start, window = i * sizes.columns, y + sizes.step * band
    target = out + ((sample * sizes.bands + band) * sizes.rows * sizes.columns + start)
    row, m = _row_of(z, sample, band, start), _at(mask, sample, band) + start
    for j in range(0, sizes.columns, LANES):
        count = sizes.columns - j
        base = _extrapolated(z, row, j, count) if z.cubes else broadcast(0)
        _keep(target + j, base + _some(m + j, count) * _some(window + j, count), count)


@piece
def _strips(share: Share, sizes: Sizes) -> Iterator[tuple[int, int, int, int]]:
    """Each one's sample, first row, number of rows, and offset in a measurement."""
    first = share.start
    while first < share.stop:
        sample, top = divmod(first, sizes.rows)
        rows = min(sizes.strip, sizes.rows - top, share.stop - first)
        yield sample, top, rows, first * sizes.width
        first += rows


@kernel
def _forward(share: Share, sizes: Sizes, cube: Planes, mask: Planes, out: Pointer) -> None:
    for sample, top, rows, start in _strips(share, sizes):
        _project(out + start, sizes, Iterate(1, cube, cube, cube), mask, sample, top, rows)


@kernel
def _adjoint(share: Share, sizes: Sizes, mask: Planes, y: Pointer, out: Pointer) -> None:
    """Here a job is one row in a few bands."""
    for job in range(share.start, share.stop):
        place, i = divmod(job, sizes.rows)
        sample, group = divmod(place, -(-sizes.bands // BANDS_AT_ONCE))
        light = y + (sample * sizes.rows + i) * sizes.width
        for band in range(group * BANDS_AT_ONCE, min((group + 1) * BANDS_AT_ONCE, sizes.bands)):
            _spread(out, sizes, Iterate(0, mask, mask, mask), mask, light, sample, band, i)


@kernel
def _step(
    share: Share,
    sizes: Sizes,
    z: Iterate,
    mask: Planes,
    rho: Planes,
    detectors: int,
    y: Pointer,
    accumulator: Pointer,
    accumulated: Pointer,
    out: Pointer,
) -> None:
    """z + ρΦᵀe. With no `detectors` e is −Φz, with y alone y − Φz, and with three GAP's (b + y − 2Φz)/D₁."""
    light, diagonal = share.scratch, share.scratch + sizes.strip * sizes.width
    for sample, top, rows, start in _strips(share, sizes):
        _project(light, sizes, z, mask, sample, top, rows)
        if detectors == 3:
            _project(diagonal, sizes, Iterate(1, mask, mask, mask), mask, sample, top, rows)
        rate = _at(rho, sample, 0)[0]
        for at in range(rows * sizes.width):
            error = y[start + at] - light[at] if detectors else -light[at]
            if detectors == 3:
                error += accumulator[start + at]
                accumulated[start + at] = error
                error = (error - light[at]) / (diagonal[at] or np.float32(1))
            light[at] = rate * error
        for band in range(sizes.bands):
            for i in range(rows):
                _spread(out, sizes, z, mask, light + i * sizes.width, sample, band, top + i)


def _planes(cube: Tensor) -> Planes:
    if not cube.is_contiguous():  # an expanded axis shrinks back to length 1, which spares a copy
        cube = cube[tuple(slice(None if stride else 1) for stride in cube.stride()[:2])].contiguous()
    batch, bands, rows, columns = cube.shape
    return Planes(Address(cube.float()), (batch > 1) * bands * rows * columns, (bands > 1) * rows * columns)


def _dense(y: Tensor) -> Address:
    return Address(y.float().contiguous())


def _sizes(cube: Tensor, step: int) -> Sizes:
    _, bands, rows, columns = cube.shape
    return Sizes(
        bands, rows, columns, step, columns + step * (bands - 1), min(rows, -(-STRIP_VALUES // columns))
    )


def _write(function: Any, jobs: int, out: Tensor, *arguments: object, scratch: int = 0) -> None:
    """The kernel's last argument is its result, in float32."""
    wide = out if out.dtype == torch.float32 else torch.empty_like(out, dtype=torch.float32)
    launch(function, jobs, *arguments, Address(wide), scratch=scratch)
    if wide is not out:
        out.copy_(wide)


def forward(cube: Tensor, mask: Tensor, out: Tensor, step: int) -> None:
    _write(_forward, out.shape[:2].numel(), out, _sizes(cube, step), _planes(cube), _planes(mask))


def adjoint(y: Tensor, mask: Tensor, out: Tensor, step: int) -> None:
    sizes = _sizes(out, step)
    jobs = out.shape[0] * -(-sizes.bands // BANDS_AT_ONCE) * sizes.rows
    _write(_adjoint, jobs, out, sizes, _planes(mask), _dense(y))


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
    sizes, now, masks = _sizes(x, step), _planes(x), _planes(mask)
    z = Iterate(1, now, now, now)
    if previous is not None and momentum is not None:
        z = Iterate(2, now, _planes(previous), _planes(momentum))
    given = [_dense(each) for each in (y, accumulator, accumulated) if each is not None]
    detectors = (*given, now.values, now.values, now.values)[:3]  # the stand-ins are never read
    arguments = sizes, z, masks, _planes(rho), len(given), *detectors
    _write(_step, x.shape[0] * sizes.rows, out, *arguments, scratch=2 * sizes.strip * sizes.width)
