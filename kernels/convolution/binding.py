"""The kernels as torch operators. Each one's gradients are written with both, so they have gradients too."""

from typing import Any

from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.lanes import channels_last, empty_map
from hsbench.kernels.torch_operators import torch_operator


@torch_operator("conv3x3")
def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, backend: str) -> Tensor:
    out = empty_map(x, weight.shape[0])
    kernels_of(__package__, backend).convolve(x, weight, bias, groups, out)
    return out


@torch_operator("conv3x3_weight_gradient")
def _weight_gradient(x: Tensor, grad: Tensor, groups: int, backend: str) -> Tensor:
    return kernels_of(__package__, backend).weight_gradient(x, grad, groups)


def _input_gradient(grad: Tensor, weight: Tensor, groups: int, backend: str) -> Tensor:
    transposed = weight.flip(2, 3).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return conv3x3(grad, transposed, None, groups, backend)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[-2:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
    grad = channels_last(grad)
    return (
        _input_gradient(grad, weight, *ctx.options) if wanted[0] else None,
        _weight_gradient(x, grad, *ctx.options) if wanted[1] else None,
        grad.sum((0, 2, 3)) if wanted[2] else None,
        None,
        None,
    )


def _second_gradients(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    x, grad = ctx.saved_tensors
    return _input_gradient(grad, upstream, *ctx.options), conv3x3(x, upstream, None, *ctx.options), None, None


conv3x3.register_fake(lambda x, weight, *_: empty_map(x, weight.shape[0]))
conv3x3.register_autograd(_gradients, setup_context=_save)
_weight_gradient.register_fake(
    lambda x, grad, groups, _: x.new_empty(grad.shape[1], x.shape[1] // groups, 3, 3)
)
_weight_gradient.register_autograd(_second_gradients, setup_context=_save)
