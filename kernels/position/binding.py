"""`norm_and_position`'s kernels as a differentiable torch operator."""

from typing import Any

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.lanes import empty_map
from hsbench.kernels.torch_operators import torch_operator


@torch_operator("norm_and_position")
def norm_and_position(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    filter1: Tensor,
    filter2: Tensor,
    padded: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    return kernels_of(__package__, backend).forward(x, scale, shift, filter1, filter2, padded)


@norm_and_position.register_fake
def _(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_map(x), empty_map(x)


@torch_operator("norm_and_position_backward")
def _backward_operator(
    grad_normed: Tensor,
    grad_skip: Tensor,
    x: Tensor,
    normed: Tensor,
    scale: Tensor,
    shift: Tensor,
    filter1: Tensor,
    filter2: Tensor,
    padded: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The gradient of x, and 20×C: those of scale, shift and each filter's nine taps."""
    return kernels_of(__package__, backend).backward(
        grad_normed, grad_skip, x, normed, scale, shift, filter1, filter2, padded
    )


@_backward_operator.register_fake
def _(grad_normed: Tensor, grad_skip: Tensor, x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_map(x), x.new_empty(20, x.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, *weights, ctx.padded, ctx.backend = inputs
    ctx.save_for_backward(x, output[0], *weights)


def _backward(ctx: Any, grad_normed: Tensor, grad_skip: Tensor) -> tuple[Tensor | None, ...]:
    grad_x, rows = _backward_operator(grad_normed, grad_skip, *ctx.saved_tensors, ctx.padded, ctx.backend)
    grad_filter1, grad_filter2 = rows[2:].view(2, 3, 3, 1, -1).permute(0, 4, 3, 1, 2).unbind()
    return grad_x, rows[0], rows[1], grad_filter1, grad_filter2, None, None


norm_and_position.register_autograd(_backward, setup_context=_save)
