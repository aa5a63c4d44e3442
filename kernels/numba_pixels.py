"""Moving runs of pixels between channels-last maps and buffers, and the layer norm over their channels.

In a buffer a pixel is a whole number of vectors, with zeros in the lanes that are not real channels.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.lanes import HEAD_SIZE, channels_last
from hsbench.kernels.numba_launch import piece
from hsbench.kernels.numba_vectors import (
    LANES,
    Address,
    Pointer,
    broadcast,
    keep_first,
    lane_sum,
    load,
    load_first,
    store,
    store_first,
)

RUN = 72  # pixels that a kernel takes at a time: a few buffers of them fit in a core's own cache
NORM_EPSILON = 1e-5


class Layout(NamedTuple):
    channels: int  # of a pixel in the map, padding included
    lanes: int  # of a pixel in a buffer
    per_vector: int  # real channels: 31 in a padded map, else 32
    real: int  # real channels in all


def layout_of(x: Tensor, padded: bool) -> Layout:
    channels, per_vector = x.shape[1], HEAD_SIZE if padded else LANES
    return Layout(channels, channels + -channels % LANES, per_vector, channels * per_vector // LANES)


def dense(x: Tensor) -> Address:
    return Address(channels_last(x.float()))


def empty_float_map(like: Tensor) -> Tensor:
    return torch.empty_like(like, dtype=torch.float32, memory_format=torch.channels_last)


def real_part(tensor: Tensor, layout: Layout, *axes: int) -> Tensor:
    """In float32, with zeros in the padding of these channel axes."""
    if layout.real == layout.channels:
        return tensor.float()
    tensor = tensor.to(torch.float32, copy=True)
    for axis in axes:
        tensor.movedim(axis, 0)[HEAD_SIZE::LANES] = 0
    return tensor


def per_channel(layout: Layout, rows: Tensor) -> Address:
    """… × C to … × lanes, as in a buffer."""
    return Address(F.pad(real_part(rows, layout, -1), (0, layout.lanes - layout.channels)).contiguous())


@piece
def run_of(job: int, pixels: int) -> tuple[int, int, int]:
    """Where images have so many pixels: a run's image, its first pixel in the batch, its length."""
    image, run = divmod(job, (pixels + RUN - 1) // RUN)
    return image, image * pixels + run * RUN, min(RUN, pixels - run * RUN)


@piece
def real_lanes(layout: Layout, first: int) -> int:
    """Of the vector that starts at this channel."""
    return min(layout.per_vector, layout.channels - first)


@piece
def read(
    buffer: Pointer, width: int, source: Pointer, layout: Layout, first: int, count: int, add: bool
) -> None:
    """`width` lanes of `count` pixels, from channel `first` on, into the buffer or onto it."""
    for pixel in range(count):
        for lane in range(0, width, LANES):
            values = load_first(
                source + (pixel * layout.channels + first + lane), real_lanes(layout, first + lane)
            )
            target = buffer + (pixel * width + lane)
            store(target, load(target) + values if add else values)


@piece
def write(out: Pointer, layout: Layout, first: int, count: int, buffer: Pointer, width: int) -> None:
    """The reverse of `read`."""
    for pixel in range(count):
        for lane in range(0, width, LANES):
            target = out + (pixel * layout.channels + first + lane)
            store_first(target, load(buffer + (pixel * width + lane)), layout.channels - first - lane)


@piece
def standardise(values: Pointer, factors: Pointer, layout: Layout, count: int) -> None:
    """Give each pixel mean 0 and variance 1, and keep the factors that scaled them.

    A sum across lanes is slow to finish, so each step runs over all the pixels before the next needs it.
    """
    share = np.float32(1 / layout.real)
    for pixel in range(count):
        total = broadcast(0)
        for lane in range(0, layout.lanes, LANES):
            total += load(values + (pixel * layout.lanes + lane))
        factors[pixel] = lane_sum(total) * share
    for pixel in range(count):
        total = broadcast(0)
        for lane in range(0, layout.lanes, LANES):
            at = values + (pixel * layout.lanes + lane)
            centred = keep_first(load(at) - factors[pixel], real_lanes(layout, lane))
            store(at, centred)
            total += centred * centred
        factors[pixel] = np.float32(1) / np.sqrt(lane_sum(total) * share + np.float32(NORM_EPSILON))
    for pixel in range(count):
        for lane in range(0, layout.lanes, LANES):
            at = values + (pixel * layout.lanes + lane)
            store(at, load(at) * factors[pixel])


@piece
def scale_and_shift(out: Pointer, values: Pointer, affine: Pointer, lanes: int, count: int) -> None:
    """`affine` is a row of scales and a row of shifts."""
    for pixel in range(0, count * lanes, lanes):
        for lane in range(0, lanes, LANES):
            scaled = load(values + (pixel + lane)) * load(affine + lane)
            store(out + (pixel + lane), scaled + load(affine + (lanes + lane)))


@piece
def layer_norm_backward(
    grad: Pointer,
    unit: Pointer,
    factors: Pointer,
    affine: Pointer,
    d_affine: Pointer,
    layout: Layout,
    count: int,
) -> None:
    """Turn the result's gradient into the input's, and add to the scales' and the shifts'."""
    lanes, share = layout.lanes, np.float32(1 / layout.real)
    for pixel in range(count):
        total, along = broadcast(0), broadcast(0)
        for lane in range(0, lanes, LANES):
            upstream, direction = load(grad + (pixel * lanes + lane)), load(unit + (pixel * lanes + lane))
            store(d_affine + lane, load(d_affine + lane) + upstream * direction)
            store(d_affine + (lanes + lane), load(d_affine + (lanes + lane)) + upstream)
            total += upstream * load(affine + lane)
            along += upstream * load(affine + lane) * direction
        mean, slope = lane_sum(total) * share, lane_sum(along) * share
        for lane in range(0, lanes, LANES):
            at = pixel * lanes + lane
            across = load(grad + at) * load(affine + lane) - mean - load(unit + at) * slope
            store(grad + at, keep_first(across * factors[pixel], real_lanes(layout, lane)))
