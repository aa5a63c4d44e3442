"""The products on a CPU, a run of pixels at a time. The left factor is read from its map as it lies."""

import torch
from torch import Tensor

from hsbench.kernels.numba_launch import Share, kernel, launch, share_of
from hsbench.kernels.numba_math import add_outer_products, apply_matrix, as_panels
from hsbench.kernels.numba_pixels import RUN, Layout, dense, layout_of, read, run_of, write
from hsbench.kernels.numba_vectors import LANES, Address, Pointer, load_first, store

# Sums over pixels are taken in parts, which keeps their rounding small and the threads busy.
PART_PIXELS = 1024
MOST_PARTS = 32  # of one image


@kernel
def _project(
    share: Share,
    pixels: int,
    x: Pointer,
    inputs: int,
    panels: Pointer,
    image_stride: int,
    bias: Pointer,
    out: Pointer,
    layout: Layout,
) -> None:
    lanes = layout.lanes
    total = share.scratch
    for job in range(share.start, share.stop):
        image, first, count = run_of(job, pixels)
        for lane in range(0, lanes, LANES):
            offset = load_first(bias + lane, layout.channels - lane)
            for pixel in range(count):
                store(total + (pixel * lanes + lane), offset)
        apply_matrix(
            total, lanes, x + first * inputs, inputs, panels + image * image_stride, count, inputs, True
        )
        write(out + first * layout.channels, layout, 0, count, total, lanes)


@kernel
def _correlate(
    share: Share,
    parts: int,
    pixels: int,
    a: Pointer,
    channels: int,
    b: Pointer,
    layout: Layout,
    sums: Pointer,
) -> None:
    lanes = layout.lanes
    values = share.scratch
    for job in range(share.start, share.stop):
        image, part = divmod(job, parts)
        start, stop = share_of(pixels, part, parts)
        for first in range(image * pixels + start, image * pixels + stop, RUN):
            count = min(RUN, image * pixels + stop - first)
            read(values, lanes, b + first * layout.channels, layout, 0, count, False)
            total = sums + job * channels * lanes
            add_outer_products(total, a + first * channels, channels, channels, values, lanes, count)


def project(x: Tensor, matrix: Tensor, bias: Tensor | None, out: Tensor) -> None:
    layout, panels, own = layout_of(out, False), as_panels(matrix), matrix.ndim == 3
    images = len(x) if own else 1
    pixels = x.numel() // x.shape[1] // images
    offsets = x.new_zeros(layout.channels) if bias is None else bias.contiguous()
    factors = dense(x), x.shape[1], Address(panels), panels.numel() // images, Address(offsets)
    jobs = images * -(-pixels // RUN)
    launch(_project, jobs, pixels, *factors, Address(out), layout, scratch=RUN * layout.lanes)


def correlate(a: Tensor, b: Tensor) -> Tensor:
    (images, channels), pixels, layout = a.shape[:2], a.shape[2:].numel(), layout_of(b, False)
    parts = min(-(-pixels // PART_PIXELS), MOST_PARTS)
    sums = torch.zeros(images, parts, layout.lanes // LANES, channels, LANES, dtype=a.dtype, device=a.device)
    operands = dense(a), channels, dense(b), layout, Address(sums)
    launch(_correlate, images * parts, parts, pixels, *operands, scratch=RUN * layout.lanes)
    return sums.sum(1).transpose(1, 2).flatten(2)[..., : layout.channels].contiguous()
