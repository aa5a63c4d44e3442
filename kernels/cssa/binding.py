"""The kernels as PyTorch operators, with shapes for tracing and a gradient."""

from typing import Any

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.cssa import reference
from hsbench.kernels.cssa.windows import TAPS, memory_format, window_count
from hsbench.kernels.gradients import differentiable_gradients
from hsbench.kernels.torch_operators import torch_operator

# The kernels hold a head in 32 lanes, and number windows and weights in 32 bits.
MAX_HEAD_SIZE = 32
MAX_HEADS = 128
MAX_WINDOWS = 2**30


def passed_limit(x: Tensor, wq: Tensor, wk: Tensor, wv: Tensor, alpha: Tensor, stride: int, *_: Any) -> str:
    (batch, channels, height, width), heads = x.shape, alpha.shape[0]
    windows = batch * window_count(height, stride) * window_count(width, stride)
    for name, amount, most in (
        ("channels a head", channels // heads, MAX_HEAD_SIZE),
        ("heads", heads, MAX_HEADS),
        ("windows", windows, MAX_WINDOWS),
    ):
        if amount > most:
            return f"at most {most} {name}, not {amount}"
    return ""


@torch_operator("cssa")
def fused_cssa(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    alpha: Tensor,
    stride: int,
    alpha_before_softmax: bool,
    head_size: int,
    backend: str,
) -> Tensor:
    options = (stride, alpha_before_softmax, head_size)
    return kernels_of(__package__, backend).forward(x, [wq, wk, wv], alpha, options)


@torch_operator("cssa_backward")
def fused_cssa_backward(
    grad: Tensor,
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    alpha: Tensor,
    stride: int,
    alpha_before_softmax: bool,
    head_size: int,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of x, of the three weights stacked, and of alpha. The last two are float32."""
    options = (stride, alpha_before_softmax, head_size)
    return kernels_of(__package__, backend).backward(grad, x, [wq, wk, wv], alpha, options)


@fused_cssa.register_fake
def _empty_result(x: Tensor, *_: Any) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype, device=x.device, memory_format=memory_format(x))


@fused_cssa_backward.register_fake
def _empty_gradients(
    grad: Tensor, x: Tensor, wq: Tensor, wk: Tensor, wv: Tensor, alpha: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    d_weights = x.new_empty(3, TAPS, x.shape[1], x.shape[1], dtype=torch.float32)
    return _empty_result(x), d_weights, x.new_empty(alpha.shape, dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.options = inputs[5:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        found = differentiable_gradients(
            lambda *tensors: reference.cssa(*tensors, *ctx.options[:3]), ctx.saved_tensors, grad
        )
        return *found, None, None, None, None
    dx, d_weights, d_alpha = fused_cssa_backward(grad, *ctx.saved_tensors, *ctx.options)
    return dx, *d_weights.unbind(), d_alpha, None, None, None, None


fused_cssa.register_autograd(_gradients, setup_context=_save)
