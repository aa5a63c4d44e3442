"""The layer norm on a CPU, a run of pixels at a time."""

import torch
from torch import Tensor

from hsbench.kernels.numba_launch import Share, kernel, launch, share_count
from hsbench.kernels.numba_pixels import (
    RUN,
    Layout,
    dense,
    empty_float_map,
    layer_norm_backward,
    layout_of,
    per_channel,
    read,
    scale_and_shift,
    standardise,
    write,
)
from hsbench.kernels.numba_vectors import Address, Pointer


@kernel
def _forward(share: Share, layout: Layout, x: Pointer, affine: Pointer, out: Pointer) -> None:
    lanes = layout.lanes
    values = share.scratch
    for first in range(share.start, share.stop, RUN):
        count, at = min(RUN, share.stop - first), first * layout.channels
        read(values, lanes, x + at, layout, 0, count, False)
        standardise(values, values + RUN * lanes, layout, count)
        scale_and_shift(values, values, affine, lanes, count)
        write(out + at, layout, 0, count, values, lanes)


@kernel
def _backward(
    share: Share,
    layout: Layout,
    x: Pointer,
    affine: Pointer,
    grad: Pointer,
    bypass: Pointer,
    has_bypass: bool,
    dx: Pointer,
    d_affine: Pointer,
) -> None:
    lanes = layout.lanes
    unit = share.scratch
    values, factors = unit + RUN * lanes, unit + 2 * RUN * lanes
    for first in range(share.start, share.stop, RUN):
        count, at = min(RUN, share.stop - first), first * layout.channels
        read(unit, lanes, x + at, layout, 0, count, False)
        standardise(unit, factors, layout, count)
        read(values, lanes, grad + at, layout, 0, count, False)
        layer_norm_backward(values, unit, factors, affine, d_affine + share.number * 2 * lanes, layout, count)
        if has_bypass:
            read(values, lanes, bypass + at, layout, 0, count, True)
        write(dx + at, layout, 0, count, values, lanes)


def channel_norm(x: Tensor, scale: Tensor, shift: Tensor, padded: bool = False) -> Tensor:
    layout, pixels, out = layout_of(x, padded), x.numel() // x.shape[1], empty_float_map(x)
    shares, affine = share_count(pixels // RUN), per_channel(layout, torch.stack([scale, shift]))
    launch(
        _forward,
        pixels,
        layout,
        dense(x),
        affine,
        Address(out),
        shares=shares,
        scratch=2 * RUN * layout.lanes,
    )
    return out


def channel_norm_backward(
    grad: Tensor, x: Tensor, scale: Tensor, shift: Tensor, padded: bool = False, bypass: Tensor | None = None
) -> list[Tensor]:
    """`bypass` is a gradient that reaches x without passing through the norm."""
    layout, pixels, dx = layout_of(x, padded), x.numel() // x.shape[1], empty_float_map(x)
    shares, affine = share_count(pixels // RUN), per_channel(layout, torch.stack([scale, shift]))
    scratch, sums = 3 * RUN * layout.lanes, dx.new_zeros(shares, 2, layout.lanes)
    gradients = (dense(grad), dense(dx if bypass is None else bypass), bypass is not None, Address(dx))
    launch(
        _backward, pixels, layout, dense(x), affine, *gradients, Address(sums), shares=shares, scratch=scratch
    )
    return [dx, *sums.sum(0)[:, : layout.channels]]
