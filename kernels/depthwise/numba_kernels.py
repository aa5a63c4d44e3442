"""The depthwise layers on a CPU. A tile passes through a whole layer 32 hidden channels at a time.

Hidden maps are never stored: the backward pass computes them again. `core` is a tile, and `near` and `far`
reach one and two pixels beyond it.
"""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.depthwise.numba_tiles import (
    FILTER,
    Rectangle,
    Tiling,
    add_filter_gradient,
    apply_filter,
    area,
    crop,
    read_rectangle,
    surroundings,
    tiling_of,
    write_rectangle,
)
from hsbench.kernels.numba_launch import Share, kernel, launch, piece, share_count
from hsbench.kernels.numba_math import (
    add_outer_products,
    apply_gelu,
    apply_gelu_keeping_slopes,
    apply_matrix,
    as_panels,
    from_panels,
    scale_by,
)
from hsbench.kernels.numba_pixels import Layout, dense, empty_float_map, layout_of, real_part
from hsbench.kernels.numba_vectors import LANES, Address, Pointer


@piece
def _reaches(tiling: Tiling, tile: int) -> tuple[Rectangle, Rectangle, Rectangle]:
    return surroundings(tiling, tile, 0), surroundings(tiling, tile, 1), surroundings(tiling, tile, 2)


@kernel
def _position(
    share: Share,
    layout: Layout,
    tiling: Tiling,
    x: Pointer,
    out: Pointer,
    residual: Pointer,
    taps1: Pointer,
    taps2: Pointer,
) -> None:
    values = share.scratch
    hidden = values + tiling.most_pixels * LANES
    for tile in range(share.start, share.stop):
        core, near, far = _reaches(tiling, tile)
        for first in range(0, layout.lanes, LANES):
            read_rectangle(values, LANES, x, layout, first, tiling, far, False)
            apply_filter(hidden, near, values, far, taps1 + 9 * first)
            apply_gelu(hidden, area(near))
            apply_filter(values, core, hidden, near, taps2 + 9 * first)
            read_rectangle(values, LANES, residual, layout, first, tiling, core, True)
            write_rectangle(out, layout, first, tiling, core, values, LANES)


@kernel
def _position_backward(
    share: Share,
    layout: Layout,
    tiling: Tiling,
    x: Pointer,
    dx: Pointer,
    grad: Pointer,
    taps1: Pointer,
    flipped1: Pointer,
    flipped2: Pointer,
    sums: Pointer,
) -> None:
    step = tiling.most_pixels * LANES
    values = share.scratch
    hidden, slopes, upstream, d_filtered = (
        values + step,
        values + 2 * step,
        values + 3 * step,
        values + 4 * step,
    )
    for tile in range(share.start, share.stop):
        core, near, far = _reaches(tiling, tile)
        for first in range(0, layout.lanes, LANES):
            d_taps1 = sums + 9 * (2 * share.number * layout.lanes + first)
            read_rectangle(values, LANES, x, layout, first, tiling, far, False)
            apply_filter(hidden, near, values, far, taps1 + 9 * first)
            apply_gelu_keeping_slopes(hidden, slopes, area(near))

            read_rectangle(upstream, LANES, grad, layout, first, tiling, far, False)
            apply_filter(d_filtered, near, upstream, far, flipped2 + 9 * first)
            scale_by(d_filtered, slopes, area(near))
            crop(upstream, core, upstream, far)
            add_filter_gradient(d_taps1 + 9 * layout.lanes, upstream, core, hidden, near)

            apply_filter(upstream, core, d_filtered, near, flipped1 + 9 * first)
            write_rectangle(dx, layout, first, tiling, core, upstream, LANES)
            crop(d_filtered, core, d_filtered, near)
            add_filter_gradient(d_taps1, d_filtered, core, values, far)


@kernel
def _feed_forward(
    share: Share,
    layout: Layout,
    tiling: Tiling,
    x: Pointer,
    out: Pointer,
    residual: Pointer,
    has_residual: bool,
    parts: int,
    w1: Pointer,
    taps: Pointer,
    w2: Pointer,
) -> None:
    channels, lanes, pixels = layout.channels, layout.lanes, tiling.most_pixels
    values = share.scratch
    total, hidden = values + pixels * lanes, values + 2 * pixels * lanes
    filtered = hidden + pixels * LANES
    for tile in range(share.start, share.stop):
        core, near, _ = _reaches(tiling, tile)
        read_rectangle(values, lanes, x, layout, 0, tiling, near, False)
        for part in range(parts):
            apply_matrix(
                hidden, LANES, values, lanes, w1 + part * channels * LANES, area(near), channels, False
            )
            apply_gelu(hidden, area(near))
            apply_filter(filtered, core, hidden, near, taps + part * FILTER)
            apply_gelu(filtered, area(core))
            apply_matrix(
                total, lanes, filtered, LANES, w2 + part * lanes * LANES, area(core), LANES, part > 0
            )
        if has_residual:
            read_rectangle(total, lanes, residual, layout, 0, tiling, core, True)
        write_rectangle(out, layout, 0, tiling, core, total, lanes)


@kernel
def _feed_forward_backward(
    share: Share,
    layout: Layout,
    tiling: Tiling,
    x: Pointer,
    dx: Pointer,
    grad: Pointer,
    parts: int,
    w1: Pointer,
    taps: Pointer,
    w2_transposed: Pointer,
    flipped: Pointer,
    w1_transposed: Pointer,
    sums: Pointer,
) -> None:
    """`sums` is share × part × (w1's rows, w2's columns, the nine taps) × lane."""
    channels, lanes = layout.channels, layout.lanes
    wide, narrow, panel = tiling.most_pixels * lanes, tiling.most_pixels * LANES, channels * LANES
    x_far = share.scratch
    x_core, grad_near, grad_core, total = (x_far + wide, x_far + 2 * wide, x_far + 3 * wide, x_far + 4 * wide)
    hidden = x_far + 5 * wide
    slopes1, filtered, slopes2, d_filtered = (
        hidden + narrow,
        hidden + 2 * narrow,
        hidden + 3 * narrow,
        hidden + 4 * narrow,
    )
    for tile in range(share.start, share.stop):
        core, near, far = _reaches(tiling, tile)
        read_rectangle(x_far, lanes, x, layout, 0, tiling, far, False)
        read_rectangle(x_core, lanes, x, layout, 0, tiling, core, False)
        read_rectangle(grad_near, lanes, grad, layout, 0, tiling, near, False)
        read_rectangle(grad_core, lanes, grad, layout, 0, tiling, core, False)
        for part in range(parts):
            d_w1 = sums + (share.number * parts + part) * (2 * panel + FILTER)
            apply_matrix(hidden, LANES, x_far, lanes, w1 + part * panel, area(far), channels, False)
            apply_gelu_keeping_slopes(hidden, slopes1, area(far))
            apply_filter(filtered, near, hidden, far, taps + part * FILTER)
            apply_gelu_keeping_slopes(filtered, slopes2, area(near))

            crop(filtered, core, filtered, near)
            add_outer_products(d_w1 + panel, grad_core, lanes, channels, filtered, LANES, area(core))
            apply_matrix(
                d_filtered, LANES, grad_near, lanes, w2_transposed + part * panel, area(near), channels, False
            )
            scale_by(d_filtered, slopes2, area(near))

            d_hidden = filtered  # no longer needed
            apply_filter(d_hidden, core, d_filtered, near, flipped + part * FILTER)
            crop(d_filtered, core, d_filtered, near)
            add_filter_gradient(d_w1 + 2 * panel, d_filtered, core, hidden, far)
            crop(slopes1, core, slopes1, far)
            scale_by(d_hidden, slopes1, area(core))

            add_outer_products(d_w1, x_core, lanes, channels, d_hidden, LANES, area(core))
            matrix = w1_transposed + part * lanes * LANES
            apply_matrix(total, lanes, d_hidden, LANES, matrix, area(core), LANES, part > 0)
        write_rectangle(dx, layout, 0, tiling, core, total, lanes)


class _Call:
    """What all four launches share."""

    def __init__(self, x: Tensor, padded: bool = False) -> None:
        self.x, self.layout, self.tiling = x, layout_of(x, padded), tiling_of(len(x), *x.shape[2:])
        self.shares = share_count(self.tiling.tiles)

    def run(self, function: Callable[..., None], wide: int, narrow: int, *arguments: object) -> Tensor:
        """With room for `wide` buffers of all channels and `narrow` ones of a single vector."""
        size = self.tiling.most_pixels * (wide * self.layout.lanes + narrow * LANES)
        out = empty_float_map(self.x)
        launch(
            function,
            self.tiling.tiles,
            self.layout,
            self.tiling,
            dense(self.x),
            Address(out),
            *arguments,
            scratch=size,
        )
        return out


def _taps(weight: Tensor, flipped: bool = False) -> Address:
    """A flipped filter is the transpose of the original."""
    return Address(as_panels(weight.flatten(1).flip(1) if flipped else weight.flatten(1)))


def _from_hidden(matrix: Tensor) -> Address:
    """C × hidden, as one matrix of panels for each 32 hidden channels."""
    panels = as_panels(F.pad(matrix, (0, -matrix.shape[1] % LANES)))
    return Address(panels.unflatten(1, (-1, LANES)).transpose(0, 1).contiguous())


def position_term(
    x: Tensor, filter1: Tensor, filter2: Tensor, residual: Tensor, padded: bool = False
) -> Tensor:
    call = _Call(x, padded)
    filters = (_taps(real_part(weight, call.layout, 0)) for weight in (filter1, filter2))
    return call.run(_position, 0, 2, dense(residual), *filters)


def position_term_backward(
    grad: Tensor, x: Tensor, filter1: Tensor, filter2: Tensor, padded: bool = False
) -> list[Tensor]:
    call = _Call(x, padded)
    first, second = (real_part(weight, call.layout, 0) for weight in (filter1, filter2))
    sums = first.new_zeros(call.shares, 2, call.layout.lanes // LANES, 9, LANES)
    filters = _taps(first), _taps(first, flipped=True), _taps(second, flipped=True)
    dx = call.run(_position_backward, 0, 5, dense(grad), *filters, Address(sums))
    return [dx, *(from_panels(sums[:, index].sum(0), len(first)).reshape(first.shape) for index in range(2))]


def depthwise_feed_forward(
    x: Tensor, w1: Tensor, weight: Tensor, w2: Tensor, residual: Tensor | None = None
) -> Tensor:
    first = as_panels(w1)
    added = dense(x if residual is None else residual), residual is not None
    return _Call(x).run(
        _feed_forward, 2, 2, *added, len(first), Address(first), _taps(weight), _from_hidden(w2)
    )


def depthwise_feed_forward_backward(
    grad: Tensor, x: Tensor, w1: Tensor, weight: Tensor, w2: Tensor
) -> list[Tensor]:
    call, first, (hidden, channels) = _Call(x), as_panels(w1), w1.shape
    sums = first.new_zeros(call.shares, len(first), 2 * channels + 9, LANES)
    transposes = Address(as_panels(w2.T)), _taps(weight, flipped=True), _from_hidden(w1.T)
    operands = dense(grad), len(first), Address(first), _taps(weight), *transposes, Address(sums)
    dx = call.run(_feed_forward_backward, 5, 5, *operands)
    d_w1, d_w2, d_filter = from_panels(sums.sum(0), hidden).split([channels, channels, 9], 1)
    return [dx, d_w1, d_filter.reshape(weight.shape), d_w2.T]
