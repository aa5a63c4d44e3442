"""`gated_feed_forward`'s kernels as a differentiable torch operator."""

from typing import Any

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.lanes import empty_map
from hsbench.kernels.torch_operators import torch_operator


@torch_operator("gated_feed_forward")
def _operator(
    x: Tensor,
    update: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    w1: Tensor,
    gate_taps: Tensor,
    w2: Tensor,
    padded: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and for the backward pass x + update and each image's summary."""
    return kernels_of(__package__, backend).forward(x, update, scale, shift, w1, gate_taps, w2, padded)


@_operator.register_fake
def _(x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return empty_map(x), empty_map(x), x.new_empty(x.shape[0], 3, x.shape[1], dtype=torch.float32)


@torch_operator("gated_feed_forward_backward")
def _backward_operator(
    grad_out: Tensor,
    y: Tensor,
    summary: Tensor,
    scale: Tensor,
    shift: Tensor,
    w1: Tensor,
    gate_taps: Tensor,
    w2: Tensor,
    padded: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of y, of scale and shift stacked, of w1 and w2 stacked, and of the gate's taps."""
    return kernels_of(__package__, backend).backward(
        grad_out, y, summary, scale, shift, w1, gate_taps, w2, padded
    )


@_backward_operator.register_fake
def _(grad_out: Tensor, y: Tensor, summary: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    channels = y.shape[1]
    return (
        empty_map(y),
        summary.new_empty(2, channels),
        y.new_empty(2, channels, channels),
        summary.new_empty(3),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    _, update, *weights, ctx.padded, ctx.backend = inputs
    ctx.has_update = update is not None
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:], *weights)


def _backward(ctx: Any, grad_out: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    grad_y, grad_norm, grad_matrices, grad_taps = _backward_operator(
        grad_out, *ctx.saved_tensors, ctx.padded, ctx.backend
    )
    grad_update = grad_y if ctx.has_update else None
    return (
        grad_y,
        grad_update,
        grad_norm[0],
        grad_norm[1],
        grad_matrices[0],
        grad_taps,
        grad_matrices[1],
        None,
        None,
    )


_operator.register_autograd(_backward, setup_context=_save)


def gated_feed_forward(*operands: Any, **backend: str) -> Tensor:
    return _operator(*operands, **backend)[0]
