"""The public functions, and their binding to torch.

Each takes a convolution's output together with the bias that the convolution left out: cuDNN would spend a
pass over memory on adding it. Inputs may have any layout; channels-last ones are not copied.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from hsbench.kernels.backend import dispatch
from hsbench.kernels.branches import reference

WIDEST_BRANCH = 4096  # a branch's channels sit in one program's registers
MOST_BRANCHES = 64  # mixing is unrolled over them


def bias_relu(x: Tensor, bias: Tensor) -> Tensor:
    """max(x + bias, 0), for x of B×C×H×W and one bias per channel."""
    _check(x, bias)
    return dispatch(_bias_activation, reference.bias_activation, x, bias, False)


def bias_abs(x: Tensor, bias: Tensor) -> Tensor:
    """|x + bias|, for x of B×C×H×W and one bias per channel."""
    _check(x, bias)
    return dispatch(_bias_activation, reference.bias_activation, x, bias, True)


def softmax_shrink(
    u: Tensor, u_bias: Tensor, logits: Tensor, logit_bias: Tensor, branches: int = 1
) -> Tensor:
    """RDFNet's adaptive threshold: (u + u_bias)·(1 − softmax(logits + logit_bias)).

    `u` and `logits` are B×(branches·C)×H×W; the softmax runs over each branch's C channels.
    """
    _check(u, u_bias)
    _check(logits, logit_bias)
    _check_branches(u, branches, logits, u.shape)
    return dispatch(_softmax_shrink, reference.softmax_shrink, u, u_bias, logits, logit_bias, branches)


def mix_branches(g: Tensor, bias: Tensor, logits: Tensor) -> Tensor:
    """RDFNet's regional mixture, B×C×H×W: the sum over branches of softmax(logits)·(g + bias).

    `g` is B×(N·C)×H×W and `logits` is B×N×H×W.
    """
    _check(g, bias)
    branches = logits.shape[1] if logits.ndim == 4 else 1
    _check_branches(g, branches, logits, (len(g), branches, *g.shape[2:]))
    return dispatch(_mix_branches, reference.mix_branches, g, bias, logits)


def _check(x: Tensor, bias: Tensor) -> None:
    if x.ndim != 4 or x.shape[1] == 0 or bias.shape != x.shape[1:2] or bias.device != x.device:
        raise ValueError(
            f"Expected batch × channels × rows × columns and one bias per channel on one device, not "
            f"{tuple(x.shape)} on {x.device} and {tuple(bias.shape)} on {bias.device}."
        )
    if not x.is_floating_point():
        raise ValueError(f"Expected floating-point values, not {x.dtype}.")


def _check_branches(x: Tensor, branches: int, logits: Tensor, logit_shape: tuple[int, ...]) -> None:
    if logits.shape != logit_shape or logits.device != x.device:
        raise ValueError(
            f"Expected logits of {tuple(logit_shape)} on {x.device}, "
            f"not {tuple(logits.shape)} on {logits.device}."
        )
    if not 1 <= branches <= MOST_BRANCHES or x.shape[1] % branches or x.shape[1] > branches * WIDEST_BRANCH:
        raise ValueError(
            f"{x.shape[1]} channels do not form {branches} equal branches "
            f"(at most {MOST_BRANCHES}, of at most {WIDEST_BRANCH} channels)."
        )


def _like(x: Tensor) -> Tensor:
    """An output or gradient for x. Those of biases are float32; autograd casts them if need be."""
    if x.ndim == 1:
        return x.new_empty(x.shape, dtype=torch.float32)
    return torch.empty_like(x, memory_format=torch.channels_last)


def _mixture_like(g: Tensor, bias: Tensor, logits: Tensor) -> Tensor:
    return _like(g[:, : g.shape[1] // logits.shape[1]])


def _activation_gradients_like(d_out: Tensor, source: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [_like(source), source.new_empty(source.shape[1], dtype=torch.float32)]


@custom_op("hsbench::bias_activation", mutates_args=())
def _bias_activation(x: Tensor, bias: Tensor, absolute: bool) -> Tensor:
    from hsbench.kernels.branches import triton_kernels

    triton_kernels.bias_activation(x, bias, absolute, out := _like(x))
    return out


@custom_op("hsbench::bias_activation_backward", mutates_args=())
def _bias_activation_backward(d_out: Tensor, source: Tensor, bias: Tensor | None) -> list[Tensor]:
    from hsbench.kernels.branches import triton_kernels

    gradients = _activation_gradients_like(d_out, source, bias)
    triton_kernels.bias_activation_backward(d_out, source, bias, *gradients)
    return gradients


@custom_op("hsbench::softmax_shrink", mutates_args=())
def _softmax_shrink(u: Tensor, u_bias: Tensor, logits: Tensor, logit_bias: Tensor, branches: int) -> Tensor:
    from hsbench.kernels.branches import triton_kernels

    triton_kernels.softmax_shrink([u, u_bias, logits, logit_bias], branches, out := _like(u))
    return out


@custom_op("hsbench::softmax_shrink_backward", mutates_args=())
def _softmax_shrink_backward(d_out: Tensor, inputs: list[Tensor], branches: int) -> list[Tensor]:
    from hsbench.kernels.branches import triton_kernels

    gradients = [_like(x) for x in inputs]
    triton_kernels.softmax_shrink_backward(d_out, inputs, branches, gradients)
    return gradients


@custom_op("hsbench::mix_branches", mutates_args=())
def _mix_branches(g: Tensor, bias: Tensor, logits: Tensor) -> Tensor:
    from hsbench.kernels.branches import triton_kernels

    triton_kernels.mix_branches(g, bias, logits, out := _mixture_like(g, bias, logits))
    return out


@custom_op("hsbench::mix_branches_backward", mutates_args=())
def _mix_branches_backward(d_out: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    from hsbench.kernels.branches import triton_kernels

    gradients = [_like(x) for x in inputs]
    triton_kernels.mix_branches_backward(d_out, inputs, gradients)
    return gradients


def _save_activation(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, bias, absolute = inputs
    # ReLU keeps its output, which the next convolution keeps anyway.
    ctx.save_for_backward(*((x, bias) if absolute else (output, None)))


def _save_shrink(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.branches = inputs
    ctx.save_for_backward(*tensors)


_bias_activation.register_fake(lambda x, *_: _like(x))
_bias_activation_backward.register_fake(_activation_gradients_like)
_bias_activation.register_autograd(
    lambda ctx, d_out: (*_bias_activation_backward(d_out, *ctx.saved_tensors), None),
    setup_context=_save_activation,
)
_softmax_shrink.register_fake(lambda u, *_: _like(u))
_softmax_shrink_backward.register_fake(lambda d_out, inputs, branches: [_like(x) for x in inputs])
_softmax_shrink.register_autograd(
    lambda ctx, d_out: (*_softmax_shrink_backward(d_out, list(ctx.saved_tensors), ctx.branches), None),
    setup_context=_save_shrink,
)
_mix_branches.register_fake(_mixture_like)
_mix_branches_backward.register_fake(lambda d_out, inputs: [_like(x) for x in inputs])
_mix_branches.register_autograd(
    lambda ctx, d_out: tuple(_mix_branches_backward(d_out, list(ctx.saved_tensors))),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
