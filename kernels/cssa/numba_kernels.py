"""cssa on a CPU. A thread projects, attends and folds one tile of windows at a time, within its cache."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.cssa.numba_attention import MATRIX, RECORD, TAP_RECORD, attend, attend_backward, project
from hsbench.kernels.cssa.numba_windows import TILE, Heads, Map, Pass, close_tile, fold, gather, open_tile
from hsbench.kernels.cssa.windows import TAPS, Options, memory_format, window_count
from hsbench.kernels.numba_launch import Share, kernel, launch, share_count
from hsbench.kernels.numba_math import multiply
from hsbench.kernels.numba_vectors import LANES, Address, Pointer, broadcast, lane_sum

WORKSPACE = TILE * RECORD + 4 * MATRIX  # of one share, between its strip and its taps


def _pitch(heads: Heads) -> int:
    """Between the windows of a tap. At a power of two, they would crowd into a few of the cache's sets."""
    return heads.number * LANES + 16


@kernel
def _forward(
    share: Share,
    where: Pass,
    heads: Heads,
    pitch: int,
    x: Map,
    weights: Pointer,
    alpha: Pointer,
    out: Map,
) -> None:
    channels, places = heads.number * heads.size, np.empty((TAPS, TILE), np.int64)
    strip, records = share.scratch, share.scratch + TAPS * TILE * pitch
    matrix, taps = records + TILE * RECORD, records + WORKSPACE
    start, stop = share.start * where.columns, share.stop * where.columns
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        gather(taps, pitch, open_tile(places, strip, x, where, first, count), places, count, heads)
        pixels = open_tile(places, strip, out, where, first, count)
        for head in range(heads.number):
            project(records, taps, pitch, weights + head * RECORD * channels, count, channels)
            for window in range(count):
                attend(records + window * RECORD, matrix, alpha[head], heads)
            fold(pixels + head * heads.lanes, heads.lanes, places, count, records, TAP_RECORD, RECORD)
        close_tile(places, strip, out, where, first, count)


@kernel
def _backward(
    share: Share,
    where: Pass,
    heads: Heads,
    pitch: int,
    x: Map,
    weights: Pointer,
    alpha: Pointer,
    dx: Map,
    grad: Map,
    transposed: Pointer,
    d_weights: Pointer,
    d_alpha: Pointer,
) -> None:
    """The attention is recomputed from x. Each share sums the parameters' gradients on its own."""
    channels, places = heads.number * heads.size, np.empty((TAPS, TILE), np.int64)
    tap_pitch = TILE * pitch
    strip, records = share.scratch, share.scratch + TAPS * TILE * pitch
    matrices, taps = records + TILE * RECORD, records + WORKSPACE
    grads, d_taps = taps + TAPS * tap_pitch, taps + 2 * TAPS * tap_pitch
    start, stop = share.start * where.columns, share.stop * where.columns
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        gather(taps, pitch, open_tile(places, strip, x, where, first, count), places, count, heads)
        gather(grads, pitch, open_tile(places, strip, grad, where, first, count), places, count, heads)
        for head in range(heads.number):
            project(records, taps, pitch, weights + head * RECORD * channels, count, channels)
            terms = broadcast(0)
            for window in range(count):
                record, upstream = records + window * RECORD, grads + (window * pitch + head * heads.size)
                terms += attend_backward(record, matrices, upstream, tap_pitch, alpha[head], heads)
            d_alpha[share.number * heads.number + head] += lane_sum(terms)

            sums = d_weights + (share.number * heads.number + head) * RECORD * channels
            for part in range(3 * TAPS):
                total, inputs = sums + part * channels * LANES, taps + part // 3 * tap_pitch
                multiply(
                    total, LANES, inputs, 1, pitch, records + part * LANES, RECORD, channels, count, True
                )
            for tap in range(TAPS):
                parts = records + tap * TAP_RECORD
                for source in range(heads.number):
                    total = d_taps + (tap * tap_pitch + source * LANES)
                    matrix = transposed + ((head * TAPS + tap) * heads.number + source) * 3 * MATRIX
                    multiply(total, pitch, parts, RECORD, 1, matrix, LANES, count, TAP_RECORD, head > 0)
        pixels = open_tile(places, strip, dx, where, first, count)
        for head in range(heads.number):
            fold(
                pixels + head * heads.lanes,
                heads.lanes,
                places,
                count,
                d_taps + head * LANES,
                tap_pitch,
                pitch,
            )
        close_tile(places, strip, dx, where, first, count)


def _passes(x: Tensor, stride: int) -> Iterator[Pass]:
    batch, _, height, width = x.shape
    rows, columns = window_count(height, stride), window_count(width, stride)
    for first_row in range(min(2, rows)):
        yield Pass(batch, height, width, stride, first_row, (rows - first_row + 1) // 2, columns)


def _real_blocks(matrices: Tensor, heads: Heads) -> Tensor:
    """A view of (Q, K, V) × tap × C × C as head × tap × (Q, K, V) × input head × input lane × lane."""
    blocks = matrices.view(3, TAPS, heads.number, heads.lanes, heads.number, heads.lanes)
    return blocks[:, :, :, : heads.size, :, : heads.size].permute(2, 1, 0, 4, 5, 3)


def _map(x: Tensor) -> Map:
    x = x.float() if 1 in (x.stride(1), x.stride(3)) else x.float().clone(memory_format=torch.channels_last)
    return Map(Address(x), x.shape[1], *x.stride())


class _Call:
    """What the forward and backward launches share."""

    def __init__(self, x: Tensor, weights: list[Tensor], alpha: Tensor, options: Options) -> None:
        stride, alpha_first, size = options
        self.heads = Heads(len(alpha), x.shape[1] // len(alpha), size, alpha_first)
        self.passes = list(_passes(x, stride))
        self.shares = share_count(len(x) * self.passes[0].rows)
        self.blocks = _real_blocks(torch.stack([w.float() for w in weights]).contiguous(), self.heads)
        packed = F.pad(self.blocks, (0, LANES - size))
        self.inputs = (_map(x), *(Address(each.float().contiguous()) for each in (packed, alpha)))
        self.out = torch.zeros_like(x, dtype=torch.float32, memory_format=memory_format(x))

    def run(self, function: Callable[..., None], tap_buffers: int, *more: object) -> Tensor:
        pitch = _pitch(self.heads)
        scratch = WORKSPACE + (1 + tap_buffers) * TAPS * TILE * pitch
        for where in self.passes:
            arguments = (where, self.heads, pitch, *self.inputs, _map(self.out), *more)
            launch(function, where.batch * where.rows, *arguments, scratch=scratch, zeroed=True)
        return self.out


def forward(x: Tensor, weights: list[Tensor], alpha: Tensor, options: Options) -> Tensor:
    return _Call(x, weights, alpha, options).run(_forward, 1).to(x.dtype)


def backward(
    grad: Tensor, x: Tensor, weights: list[Tensor], alpha: Tensor, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    call = _Call(x, weights, alpha, options)
    heads, spare = call.heads, LANES - call.heads.size
    # head × tap × input head × (Q, K, V) × lane × input lane
    transposed = F.pad(call.blocks.permute(0, 1, 3, 2, 5, 4), (0, spare, 0, spare)).contiguous()
    sums = transposed.new_zeros(call.shares, *call.blocks.shape[:-1], LANES)
    d_alpha = transposed.new_zeros(call.shares, heads.number)
    dx = call.run(_backward, 3, _map(grad), *map(Address, (transposed, sums, d_alpha)))
    d_weights = sums.new_zeros(3, *weights[0].shape)
    _real_blocks(d_weights, heads).copy_(sums.sum(0)[..., : heads.size])
    return dx.to(x.dtype), d_weights, d_alpha.sum(0)
