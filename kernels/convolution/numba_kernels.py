"""The convolution on a CPU by Winograd's method, a block of consecutive tiles at a time.

A block's points are point × tile × lane. At each of the 36 points, the channels mix by one matrix product.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.convolution.numba_transforms import (
    FILTER_TRANSFORM,
    POINTS,
    Grid,
    transform_tile,
    write_tile,
)
from hsbench.kernels.lanes import channels_last
from hsbench.kernels.numba_launch import Share, kernel, launch, piece, share_count
from hsbench.kernels.numba_math import multiply
from hsbench.kernels.numba_pixels import dense
from hsbench.kernels.numba_vectors import LANES, Address, Pointer

BLOCK = 36  # tiles
SKEW = 16  # between points, or they would all crowd into a few of the cache's sets
OUTPUT_PITCH = BLOCK * LANES + SKEW


class Widths(NamedTuple):
    groups: int
    inputs: int  # channels of a group
    outputs: int
    input_lanes: int  # the same, in whole vectors
    output_lanes: int


@piece
def _input_pitch(widths: Widths) -> int:
    return BLOCK * widths.input_lanes + SKEW


@piece
def _transform_inputs(
    points: Pointer, patch: Pointer, x: Pointer, widths: Widths, grid: Grid, first: int, count: int
) -> None:
    channels, pitch = widths.groups * widths.inputs, _input_pitch(widths)
    for tile in range(count):
        for lane in range(0, widths.inputs, LANES):
            own = points + (tile * widths.input_lanes + lane)
            transform_tile(
                own, pitch, patch, x + lane, channels, widths.inputs - lane, grid, first + tile, False
            )


@kernel
def _convolve(
    share: Share, widths: Widths, grid: Grid, x: Pointer, filters: Pointer, bias: Pointer, out: Pointer
) -> None:
    """`filters` is group × panel of 32 outputs × point × input × lane."""
    depth, pitch, channels = widths.inputs, _input_pitch(widths), widths.groups * widths.outputs
    patch = share.scratch
    products, inputs = patch + POINTS * LANES, patch + POINTS * (LANES + OUTPUT_PITCH)
    for first in range(share.start, share.stop, BLOCK):
        count = min(BLOCK, share.stop - first)
        for group in range(widths.groups):
            _transform_inputs(inputs, patch, x + group * depth, widths, grid, first, count)
            for lane in range(0, widths.outputs, LANES):
                panel = filters + (group * widths.output_lanes + lane) * POINTS * depth
                for point in range(POINTS):
                    own, rows, matrix = (
                        products + point * OUTPUT_PITCH,
                        inputs + point * pitch,
                        panel + point * depth * LANES,
                    )
                    multiply(own, LANES, rows, widths.input_lanes, 1, matrix, LANES, count, depth, False)
                channel, lanes = group * widths.outputs + lane, widths.outputs - lane
                for tile in range(count):
                    own = products + tile * LANES
                    write_tile(
                        out + channel,
                        channels,
                        lanes,
                        bias + channel,
                        grid,
                        first + tile,
                        own,
                        OUTPUT_PITCH,
                        patch,
                    )


@kernel
def _weight_gradient(
    share: Share, widths: Widths, grid: Grid, x: Pointer, grad: Pointer, sums: Pointer
) -> None:
    """`sums` has for each share an array like `_convolve`'s filters."""
    depth, pitch, channels = widths.inputs, _input_pitch(widths), widths.groups * widths.outputs
    patch = share.scratch
    grads, inputs = patch + POINTS * LANES, patch + POINTS * (LANES + OUTPUT_PITCH)
    for first in range(share.start, share.stop, BLOCK):
        count = min(BLOCK, share.stop - first)
        for group in range(widths.groups):
            _transform_inputs(inputs, patch, x + group * depth, widths, grid, first, count)
            for lane in range(0, widths.outputs, LANES):
                source, lanes = grad + (group * widths.outputs + lane), widths.outputs - lane
                for tile in range(count):
                    own = grads + tile * LANES
                    transform_tile(
                        own, OUTPUT_PITCH, patch, source, channels, lanes, grid, first + tile, True
                    )
                panel = (
                    sums
                    + ((share.number * widths.groups + group) * widths.output_lanes + lane) * POINTS * depth
                )
                for point in range(POINTS):
                    total, rows, others = (
                        panel + point * depth * LANES,
                        inputs + point * pitch,
                        grads + point * OUTPUT_PITCH,
                    )
                    multiply(
                        total,
                        LANES,
                        rows,
                        1,
                        widths.input_lanes,
                        others,
                        LANES,
                        depth,
                        count,
                        first > share.start,
                    )


class _Call:
    """What both launches share."""

    def __init__(self, x: Tensor, outputs: int, groups: int) -> None:
        batch, channels, height, width = x.shape
        counts, down, across = (channels // groups, outputs // groups), -(-height // 4), -(-width // 4)
        self.x, self.widths = x, Widths(groups, *counts, *(count + -count % LANES for count in counts))
        self.grid = Grid(height, width, down, across, batch * down * across)
        self.shares = share_count(self.grid.tiles // BLOCK)

    def run(self, function: Callable[..., None], *tensors: Tensor) -> None:
        size = POINTS * (LANES + OUTPUT_PITCH + BLOCK * self.widths.input_lanes + SKEW)
        arguments = self.widths, self.grid, dense(self.x), *map(Address, tensors)
        launch(function, self.grid.tiles, *arguments, shares=self.shares, scratch=size)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, out: Tensor) -> None:
    call = _Call(x, len(weight), groups)
    widths = call.widths
    taps = weight.reshape(groups, widths.outputs, widths.inputs, 9)
    if widths.outputs < widths.output_lanes:
        taps = F.pad(taps, (0, 0, 0, 0, 0, widths.output_lanes - widths.outputs))
    panels = taps.reshape(-1, LANES, widths.inputs, 9).permute(0, 3, 2, 1).flatten(2)
    filters = weight.new_empty(len(panels), POINTS, panels.shape[2])
    torch.bmm(FILTER_TRANSFORM.expand(len(panels), -1, -1), panels, out=filters)
    offsets = weight.new_zeros(len(weight)) if bias is None else bias.contiguous()
    call.run(_convolve, filters, offsets, out)


def weight_gradient(x: Tensor, grad: Tensor, groups: int) -> Tensor:
    call = _Call(x, grad.shape[1], groups)
    shares, widths = call.shares, call.widths
    sums = x.new_empty(shares * groups * widths.output_lanes // LANES, POINTS, widths.inputs * LANES)
    call.run(_weight_gradient, channels_last(grad), sums)
    taps = x.new_empty(len(sums), 9, sums.shape[2])
    torch.bmm(FILTER_TRANSFORM.T.expand(len(sums), -1, -1), sums, out=taps)
    taps = taps.view(shares, -1, 9, widths.inputs, LANES).sum(0).permute(0, 3, 2, 1)
    taps = taps.reshape(groups, widths.output_lanes, widths.inputs, 3, 3)
    return taps[:, : widths.outputs].flatten(0, 1).contiguous()
