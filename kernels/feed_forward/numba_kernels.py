"""`gated_feed_forward` on a CPU, a run of one image's pixels at a time.

    y = x + update    a = GELU(LayerNorm(y))    u = a·w1ᵀ    b = GELU(gate·u)    out = y + b·w2ᵀ

The gate needs u's mean, which is w1 times a's mean. So each direction takes two launches, with the gate's few
values computed by torch between them. An image's `summary` is 3×C: a's mean, u's mean and the gate.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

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
from hsbench.kernels.numba_pixels import (
    RUN,
    Layout,
    dense,
    empty_float_map,
    layer_norm_backward,
    layout_of,
    per_channel,
    read,
    real_part,
    run_of,
    scale_and_shift,
    standardise,
    write,
)
from hsbench.kernels.numba_vectors import LANES, Address, Pointer, broadcast, load, store

BUFFERS = 7  # of RUN pixels, in each share


@piece
def _sum_pixels(sums: Pointer, values: Pointer, lanes: int, count: int) -> None:
    for lane in range(0, lanes, LANES):
        total = broadcast(0)
        for pixel in range(count):
            total += load(values + (pixel * lanes + lane))
        store(sums + lane, total)


@kernel
def _activate(
    share: Share,
    layout: Layout,
    pixels: int,
    y: Pointer,
    affine: Pointer,
    a: Pointer,
    x: Pointer,
    update: Pointer,
    has_update: bool,
    sums: Pointer,
) -> None:
    lanes = layout.lanes
    values = share.scratch
    for job in range(share.start, share.stop):
        _, first, count = run_of(job, pixels)
        at = first * layout.channels
        read(values, lanes, x + at, layout, 0, count, False)
        if has_update:
            read(values, lanes, update + at, layout, 0, count, True)
        write(y + at, layout, 0, count, values, lanes)
        standardise(values, values + RUN * lanes, layout, count)
        scale_and_shift(values, values, affine, lanes, count)
        apply_gelu(values, count * lanes // LANES)
        write(a + at, layout, 0, count, values, lanes)
        _sum_pixels(sums + job * lanes, values, lanes, count)


@kernel
def _perceptron(
    share: Share,
    layout: Layout,
    pixels: int,
    y: Pointer,
    affine: Pointer,
    out: Pointer,
    gates: Pointer,
    w1: Pointer,
    w2: Pointer,
) -> None:
    """`out` holds a until it is overwritten. `gates` has for each image a row of gates and a row of zeros."""
    lanes, channels = layout.lanes, layout.channels
    hidden = share.scratch
    total = hidden + RUN * lanes
    for job in range(share.start, share.stop):
        image, first, count = run_of(job, pixels)
        at = first * layout.channels
        apply_matrix(hidden, lanes, out + at, channels, w1, count, channels, False)
        scale_and_shift(hidden, hidden, gates + image * 2 * lanes, lanes, count)
        apply_gelu(hidden, count * lanes // LANES)
        apply_matrix(total, lanes, hidden, lanes, w2, count, channels, False)
        read(total, lanes, y + at, layout, 0, count, True)
        write(out + at, layout, 0, count, total, lanes)


@kernel
def _perceptron_backward(
    share: Share,
    layout: Layout,
    pixels: int,
    y: Pointer,
    affine: Pointer,
    grad_a: Pointer,
    grad_out: Pointer,
    gates: Pointer,
    w1: Pointer,
    w1_transposed: Pointer,
    w2_transposed: Pointer,
    d_matrices: Pointer,
    d_gates: Pointer,
) -> None:
    """Back from out to a, with the gate held fixed, and to each job's part of the gate's gradient."""
    lanes, channels, step = layout.lanes, layout.channels, RUN * layout.lanes
    a = share.scratch
    u, b, slopes, upstream, grad = a + step, a + 2 * step, a + 3 * step, a + 4 * step, a + 5 * step
    d_w1 = d_matrices + share.number * 2 * channels * lanes
    for job in range(share.start, share.stop):
        image, first, count = run_of(job, pixels)
        at = first * layout.channels
        vectors, gate = count * lanes // LANES, gates + image * 2 * lanes
        read(a, lanes, y + at, layout, 0, count, False)
        standardise(a, u, layout, count)
        scale_and_shift(a, a, affine, lanes, count)
        apply_gelu(a, vectors)
        apply_matrix(u, lanes, a, lanes, w1, count, channels, False)
        scale_and_shift(b, u, gate, lanes, count)
        apply_gelu_keeping_slopes(b, slopes, vectors)

        read(upstream, lanes, grad_out + at, layout, 0, count, False)
        add_outer_products(d_w1 + channels * lanes, b, lanes, channels, upstream, lanes, count)
        apply_matrix(grad, lanes, upstream, lanes, w2_transposed, count, channels, False)
        scale_by(grad, slopes, vectors)
        scale_by(u, grad, vectors)
        _sum_pixels(d_gates + job * lanes, u, lanes, count)
        scale_and_shift(grad, grad, gate, lanes, count)
        add_outer_products(d_w1, a, lanes, channels, grad, lanes, count)
        apply_matrix(upstream, lanes, grad, lanes, w1_transposed, count, channels, False)
        write(grad_a + at, layout, 0, count, upstream, lanes)


@kernel
def _activate_backward(
    share: Share,
    layout: Layout,
    pixels: int,
    y: Pointer,
    affine: Pointer,
    grad_y: Pointer,
    grad_out: Pointer,
    through_gates: Pointer,
    d_affine: Pointer,
) -> None:
    """`grad_y` holds a's gradient until it is overwritten.

    `through_gates` has for each image a row of ones, and a row of what the gate adds to that gradient.
    """
    lanes, step = layout.lanes, RUN * layout.lanes
    unit = share.scratch
    factors, grad, slopes = unit + step, unit + 2 * step, unit + 3 * step
    for job in range(share.start, share.stop):
        image, first, count = run_of(job, pixels)
        at = first * layout.channels
        read(unit, lanes, y + at, layout, 0, count, False)
        standardise(unit, factors, layout, count)
        scale_and_shift(grad, unit, affine, lanes, count)
        apply_gelu_keeping_slopes(grad, slopes, count * lanes // LANES)
        read(grad, lanes, grad_y + at, layout, 0, count, False)
        scale_and_shift(grad, grad, through_gates + image * 2 * lanes, lanes, count)
        scale_by(grad, slopes, count * lanes // LANES)
        layer_norm_backward(grad, unit, factors, affine, d_affine + share.number * 2 * lanes, layout, count)
        read(grad, lanes, grad_out + at, layout, 0, count, True)
        write(grad_y + at, layout, 0, count, grad, lanes)


class _Call:
    """What the launches of one direction share. They all write to `out`."""

    def __init__(self, y: Tensor, scale: Tensor, shift: Tensor, padded: bool) -> None:
        self.layout, self.pixels, self.out = layout_of(y, padded), y.shape[2:].numel(), empty_float_map(y)
        runs, lanes = -(-self.pixels // RUN), self.layout.lanes
        self.shares, self.sums = share_count(len(y) * runs), self.out.new_empty(len(y), runs, lanes)
        self.maps = dense(y), per_channel(self.layout, torch.stack([scale, shift])), Address(self.out)
        channel = torch.arange(self.layout.channels, device="cpu")
        self.real = channel[channel % LANES < self.layout.per_vector]

    def run(self, function: Callable[..., None], *arguments: object) -> None:
        jobs, scratch = self.sums.shape[:2].numel(), BUFFERS * RUN * self.layout.lanes
        launch(function, jobs, self.layout, self.pixels, *self.maps, *arguments, scratch=scratch)

    def image_sums(self) -> Tensor:
        return self.sums.sum(1)[:, : self.layout.channels]

    def neighbours(self, values: Tensor) -> Tensor:
        """B×C to B×C×3: the previous real channel, this one and the next, with zeros for any other."""
        found = values.new_zeros(*values.shape, 3)
        found[:, self.real] = F.pad(values[:, self.real], (1, 1)).unfold(1, 3, 1)
        return found

    def affine_rows(self, scales: Tensor, shifts: Tensor) -> Address:
        return per_channel(self.layout, torch.stack([scales, shifts], 1))


@torch.autocast("cpu", enabled=False)
def forward(
    x: Tensor,
    update: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    w1: Tensor,
    gate_taps: Tensor,
    w2: Tensor,
    padded: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    y = empty_float_map(x)
    call = _Call(y, scale, shift, padded)
    w1, w2 = (real_part(matrix, call.layout, 0, 1) for matrix in (w1, w2))
    call.run(
        _activate, dense(x), dense(y if update is None else update), update is not None, Address(call.sums)
    )
    input_means = call.image_sums() / call.pixels
    means = input_means @ w1.T
    gates = (call.neighbours(means) @ gate_taps.float()).sigmoid()
    matrices = Address(as_panels(w1)), Address(as_panels(w2))
    call.run(_perceptron, call.affine_rows(gates, torch.zeros_like(gates)), *matrices)
    return call.out.to(x.dtype), y.to(x.dtype), torch.stack([input_means, means, gates], 1)


@torch.autocast("cpu", enabled=False)
def backward(
    grad_out: Tensor,
    y: Tensor,
    summary: Tensor,
    scale: Tensor,
    shift: Tensor,
    w1: Tensor,
    gate_taps: Tensor,
    w2: Tensor,
    padded: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    call, upstream, (input_means, means, gates) = (
        _Call(y, scale, shift, padded),
        dense(grad_out),
        summary.unbind(1),
    )
    channels, lanes = call.layout.channels, call.layout.lanes
    w1, w2 = (real_part(matrix, call.layout, 0, 1) for matrix in (w1, w2))
    matrices = (Address(as_panels(matrix)) for matrix in (w1, w1.T, w2.T))
    sums = w1.new_zeros(call.shares, 2, lanes // LANES, channels, LANES)
    gate_rows = call.affine_rows(gates, torch.zeros_like(gates))
    call.run(_perceptron_backward, upstream, gate_rows, *matrices, Address(sums), Address(call.sums))

    d_logits = call.image_sums() * gates * (1 - gates)
    d_taps = d_logits.flatten() @ call.neighbours(means).flatten(0, 1)
    d_means = call.neighbours(d_logits) @ gate_taps.float().flip(0)
    d_w1, d_w2 = (from_panels(panels, channels) for panels in sums.sum(0))
    d_matrices = torch.stack([d_w1 + d_means.T @ input_means, d_w2])

    d_affine = w1.new_zeros(call.shares, 2, lanes)
    through_gates = call.affine_rows(torch.ones_like(gates), d_means @ w1 / call.pixels)
    call.run(_activate_backward, upstream, through_gates, Address(d_affine))
    return call.out.to(y.dtype), d_affine[..., :channels].sum(0), d_matrices.to(y.dtype), d_taps
