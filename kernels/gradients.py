"""Binding kernels to autograd, for operators whose backward pass needs only their arguments."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.lanes import empty_map
from hsbench.kernels.torch_operators import torch_operator


def differentiable_gradients(
    reference: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> list[Tensor | None]:
    """The reference's gradients, which unlike a kernel's can be differentiated again."""
    inputs = [x.view_as(x) for x in inputs]  # each counts on its own, even if another is computed from it
    wanted = [x for x in inputs if x.requires_grad]
    found = iter(torch.autograd.grad(reference(*inputs), wanted, grad, create_graph=True))
    return [next(found) if x.requires_grad else None for x in inputs]


def bind_map_operator(
    package: str | None, reference: Callable[..., Tensor], operands: int
) -> Callable[..., Tensor]:
    """The fast form of an operator from a B×C×H×W map and weights, `operands` in all, to such a map.

    One more argument, if the reference has it, is a residual that is added to the result, or None. The
    package's kernels have a function of the reference's name, and one whose name ends in `_backward`.
    """
    name, arguments = reference.__name__, list(inspect.signature(reference).parameters)
    tensors = [f"Tensor {each}" for each in arguments[:operands]]
    residual = [f"Tensor? {each}" for each in arguments[operands:]]

    @torch_operator(name, f"({', '.join(tensors + residual)}, str backend) -> Tensor")
    def forward(x: Tensor, *rest: Any) -> Tensor:
        return getattr(kernels_of(package, rest[-1]), name)(x, *rest[:-1]).to(x.dtype)

    @torch_operator(f"{name}_backward", f"(Tensor grad, {', '.join(tensors)}, str backend) -> Tensor[]")
    def backward(grad: Tensor, x: Tensor, *rest: Any) -> list[Tensor]:
        *weights, backend = rest
        dx, *others = getattr(kernels_of(package, backend), f"{name}_backward")(grad, x, *weights)
        return [
            dx.to(x.dtype),
            *(w.new_empty(w.shape).copy_(d) for w, d in zip(weights, others, strict=True)),
        ]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.backend = inputs[-1]
        ctx.save_for_backward(*inputs[:operands])

    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            with torch.autocast(grad.device.type, grad.dtype, enabled=grad.element_size() == 2):
                found = differentiable_gradients(reference, ctx.saved_tensors, grad)
        else:
            found = backward(grad, *ctx.saved_tensors, ctx.backend)
        return *found, *(grad if wanted else None for wanted in ctx.needs_input_grad[operands:])

    forward.register_fake(lambda x, *_: empty_map(x))
    backward.register_fake(lambda grad, x, *rest: [empty_map(x), *(w.new_empty(w.shape) for w in rest[:-1])])
    forward.register_autograd(gradients, setup_context=save)
    return forward
