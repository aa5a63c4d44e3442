"""The Triton kernels as differentiable torch operators."""

from typing import Any

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.torch_operators import torch_operator


def _like(x: Tensor) -> Tensor:
    """An output or gradient for x. Those of biases are float32; autograd casts them if need be."""
    if x.ndim == 1:
        return x.new_empty(x.shape, dtype=torch.float32)
    return torch.empty_like(x, memory_format=torch.channels_last)


def _mixture_like(g: Tensor, bias: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return _like(g[:, : g.shape[1] // logits.shape[1]])


def _activation_gradients_like(d_out: Tensor, source: Tensor, *_: Any) -> list[Tensor]:
    return [_like(source), source.new_empty(source.shape[1], dtype=torch.float32)]


@torch_operator("bias_activation")
def bias_activation(x: Tensor, bias: Tensor, absolute: bool, backend: str) -> Tensor:
    kernels_of(__package__, backend).bias_activation(x, bias, absolute, out := _like(x))
    return out


@torch_operator("bias_activation_backward")
def _bias_activation_backward(
    d_out: Tensor, source: Tensor, bias: Tensor | None, backend: str
) -> list[Tensor]:
    gradients = _activation_gradients_like(d_out, source)
    kernels_of(__package__, backend).bias_activation_backward(d_out, source, bias, *gradients)
    return gradients


@torch_operator("softmax_shrink")
def softmax_shrink(
    u: Tensor, u_bias: Tensor, logits: Tensor, logit_bias: Tensor, branches: int, backend: str
) -> Tensor:
    kernels_of(__package__, backend).softmax_shrink(
        [u, u_bias, logits, logit_bias], branches, out := _like(u)
    )
    return out


@torch_operator("softmax_shrink_backward")
def _softmax_shrink_backward(
    d_out: Tensor, inputs: list[Tensor], branches: int, backend: str
) -> list[Tensor]:
    gradients = [_like(x) for x in inputs]
    kernels_of(__package__, backend).softmax_shrink_backward(d_out, inputs, branches, gradients)
    return gradients


@torch_operator("mix_branches")
def mix_branches(g: Tensor, bias: Tensor, logits: Tensor, backend: str) -> Tensor:
    kernels_of(__package__, backend).mix_branches(g, bias, logits, out := _mixture_like(g, bias, logits))
    return out


@torch_operator("mix_branches_backward")
def _mix_branches_backward(d_out: Tensor, inputs: list[Tensor], backend: str) -> list[Tensor]:
    gradients = [_like(x) for x in inputs]
    kernels_of(__package__, backend).mix_branches_backward(d_out, inputs, gradients)
    return gradients


def _save_activation(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, bias, absolute, ctx.backend = inputs
    # ReLU keeps its output, which the next convolution keeps anyway.
    ctx.save_for_backward(*((x, bias) if absolute else (output, None)))


def _save_shrink(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.branches, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


def _save_mixture(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


bias_activation.register_fake(lambda x, *_: _like(x))
_bias_activation_backward.register_fake(_activation_gradients_like)
bias_activation.register_autograd(
    lambda ctx, d_out: (*_bias_activation_backward(d_out, *ctx.saved_tensors, ctx.backend), None, None),
    setup_context=_save_activation,
)
softmax_shrink.register_fake(lambda u, *_: _like(u))
_softmax_shrink_backward.register_fake(lambda d_out, inputs, *_: [_like(x) for x in inputs])
softmax_shrink.register_autograd(
    lambda ctx, d_out: (
        *_softmax_shrink_backward(d_out, list(ctx.saved_tensors), ctx.branches, ctx.backend),
        None,
        None,
    ),
    setup_context=_save_shrink,
)
mix_branches.register_fake(_mixture_like)
_mix_branches_backward.register_fake(lambda d_out, inputs, *_: [_like(x) for x in inputs])
mix_branches.register_autograd(
    lambda ctx, d_out: (*_mix_branches_backward(d_out, list(ctx.saved_tensors), ctx.backend), None),
    setup_context=_save_mixture,
)
