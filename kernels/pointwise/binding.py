"""The kernels as torch operators. Each one's gradients are written with both, so they have gradients too."""

from typing import Any

from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.lanes import channels_last, empty_map
from hsbench.kernels.torch_operators import torch_operator


@torch_operator("project")
def project(x: Tensor, matrix: Tensor, bias: Tensor | None, backend: str) -> Tensor:
    out = empty_map(x, matrix.shape[-2])
    kernels_of(__package__, backend).project(x, matrix, bias, out)
    return out


@torch_operator("correlate")
def correlate(a: Tensor, b: Tensor, backend: str) -> Tensor:
    return kernels_of(__package__, backend).correlate(a, b)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.backend, ctx.is_gram = inputs[-1], inputs[0] is inputs[1]


def _as_one_image(x: Tensor) -> Tensor:
    return x.transpose(0, 1).flatten(1, 2)[None]


def _project_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, matrix), wanted, grad = ctx.saved_tensors, ctx.needs_input_grad, channels_last(grad)
    maps = (grad, x) if matrix.ndim == 3 else map(_as_one_image, (grad, x))
    return (
        project(grad, matrix.mT, None, ctx.backend) if wanted[0] else None,
        correlate(*maps, ctx.backend).view(matrix.shape) if wanted[1] else None,
        grad.sum((0, 2, 3)) if wanted[2] else None,
        None,
    )


def _correlate_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    if ctx.is_gram:  # one pass serves both factors
        return project(a, grad + grad.mT, None, ctx.backend), None, None
    return project(b, grad, None, ctx.backend), project(a, grad.mT, None, ctx.backend), None


project.register_fake(lambda x, matrix, *_: empty_map(x, matrix.shape[-2]))
project.register_autograd(_project_gradients, setup_context=_save)
correlate.register_fake(lambda a, b, _: a.new_empty(a.shape[0], a.shape[1], b.shape[1]))
correlate.register_autograd(_correlate_gradients, setup_context=_save)
