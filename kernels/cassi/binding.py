"""The CASSI kernels as PyTorch operators, with the arguments of their references.

Each gradient is written in terms of these same operators, so it can be differentiated again.
"""

from typing import Any

import torch
from torch import Tensor

from hsbench.kernels.backend import kernels_of
from hsbench.kernels.cassi.reference import as_divisor, extrapolate, scale
from hsbench.kernels.operands import as_tensor, widen
from hsbench.kernels.torch_operators import torch_operator

Gradients = tuple[Tensor | None, ...]


@torch_operator("cassi_forward")
def forward(cube: Tensor, mask: Tensor, step: int, backend: str) -> Tensor:
    out = _new_measurement(cube, mask, step)
    kernels_of(__package__, backend).forward(cube, mask, out, step)
    return out


@torch_operator("cassi_adjoint")
def adjoint(y: Tensor, mask: Tensor, bands: int, step: int, backend: str) -> Tensor:
    out = _new_cube(y, mask, bands)
    kernels_of(__package__, backend).adjoint(y, mask, out, step)
    return out


def gradient_step(
    x: Tensor,
    previous: Tensor | None,
    y: Tensor | None,
    mask: Tensor,
    rho: Tensor | float,
    momentum: Tensor | float,
    step: int,
    backend: str,
) -> Tensor:
    """Without `y`, the measurement is zero."""
    momenta = None if previous is None else as_tensor(momentum, x)
    return _gradient_step(x, previous, y, mask, as_tensor(rho, x), momenta, step, backend)


@torch_operator("cassi_step")
def _gradient_step(
    x: Tensor,
    previous: Tensor | None,
    y: Tensor | None,
    mask: Tensor,
    rho: Tensor,
    momentum: Tensor | None,
    step: int,
    backend: str,
) -> Tensor:
    out = _new_iterate(x)
    kernels_of(__package__, backend).descend(x, previous, y, None, mask, rho, momentum, out, None, step)
    return out


def gap_step(
    x: Tensor, y: Tensor, accumulator: Tensor, mask: Tensor, rho: Tensor | float, step: int, backend: str
) -> tuple[Tensor, Tensor]:
    return _gap_step(x, y, accumulator, mask, as_tensor(rho, x), step, backend)


@torch_operator("cassi_gap_step")
def _gap_step(
    x: Tensor, y: Tensor, accumulator: Tensor, mask: Tensor, rho: Tensor, step: int, backend: str
) -> tuple[Tensor, Tensor]:
    out, accumulated = _new_gap_state(x, y)
    kernels_of(__package__, backend).descend(x, None, y, accumulator, mask, rho, None, out, accumulated, step)
    return out, accumulated


@forward.register_fake
def _new_measurement(cube: Tensor, mask: Tensor, step: int, *_: Any) -> Tensor:
    batch, bands, rows, columns = cube.shape
    return cube.new_empty(batch, rows, columns + step * (bands - 1))


@adjoint.register_fake
def _new_cube(y: Tensor, mask: Tensor, bands: int, *_: Any) -> Tensor:
    return y.new_empty(y.shape[0], bands, *mask.shape[2:])


@_gradient_step.register_fake
def _new_iterate(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@_gap_step.register_fake
def _new_gap_state(x: Tensor, y: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_iterate(x), y.new_empty(y.shape, dtype=torch.float32)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.settings = inputs[-2:]  # the step and the back end, with which every operator's arguments end
    ctx.save_for_backward(*(value for value in inputs if value is None or isinstance(value, Tensor)))


def _weighted_windows(cube: Tensor, y: Tensor, step: int, backend: str) -> Tensor:
    """cube ⊙ Win(y), the derivative of ⟨Φ·cube, y⟩ by the mask: Φᵀy with the cube in the mask's place."""
    return adjoint(widen(y), cube, cube.shape[1], step, backend)


def _dot(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """⟨left, right⟩ for each of the samples that `like` tells apart."""
    return (left * right).flatten(1).sum(1).view(-1, 1, 1, 1).sum_to_size(like.shape)


def _forward_backward(ctx: Any, g: Tensor) -> Gradients:
    cube, mask = ctx.saved_tensors
    wants_cube, wants_mask = ctx.needs_input_grad[:2]
    dcube = adjoint(g, mask, cube.shape[1], *ctx.settings) if wants_cube else None
    dmask = _weighted_windows(cube, g, *ctx.settings).sum_to_size(mask.shape) if wants_mask else None
    return dcube, dmask, None, None


def _adjoint_backward(ctx: Any, g: Tensor) -> Gradients:
    y, mask = ctx.saved_tensors
    wants_y, wants_mask = ctx.needs_input_grad[:2]
    dy = forward(g, mask, *ctx.settings) if wants_y else None
    dmask = _weighted_windows(g, y, *ctx.settings).sum_to_size(mask.shape) if wants_mask else None
    return dy, dmask, None, None, None


def _step_backward(ctx: Any, g: Tensor) -> Gradients:
    x, previous, y, mask, rho, momentum = ctx.saved_tensors
    wants_x, wants_previous, wants_y, wants_mask, wants_rho, wants_momentum = ctx.needs_input_grad[:6]
    dx = dprevious = dy = dmask = drho = dmomentum = None
    g, settings = widen(g), ctx.settings
    if wants_x or wants_previous or wants_momentum:
        dx = dz = gradient_step(g, None, None, mask, rho, 0.0, *settings)  # I − ρΦᵀΦ is its own transpose
        if previous is not None:
            dprevious = -momentum * dz
            dx = dz - dprevious
            dmomentum = _dot(dz, widen(x) - previous, momentum) if wants_momentum else None
    if wants_y or wants_mask or wants_rho:
        seen = forward(g, mask, *settings)
        derror = scale(rho, seen)
        dy = derror if wants_y else None
    if wants_mask or wants_rho:
        z = extrapolate(x, previous, momentum)
        error = -forward(z, mask, *settings) if y is None else y - forward(z, mask, *settings)
        drho = _dot(seen, error, rho)
    if wants_mask:
        dmask = _weighted_windows(g, scale(rho, error), *settings) - _weighted_windows(z, derror, *settings)
        dmask = dmask.sum_to_size(mask.shape)
    return dx, dprevious, dy, dmask, drho, dmomentum, None, None


def _gap_backward(ctx: Any, g: Tensor, g_accumulated: Tensor) -> Gradients:
    x, y, accumulator, mask, rho = ctx.saved_tensors
    g, settings, bands = widen(g), ctx.settings, x.shape[1]
    masks = widen(mask).expand(-1, bands, -1, -1)
    divisor = as_divisor(forward(masks, mask, *settings))
    seen = forward(g, mask, *settings)
    dnumerator = scale(rho, seen) / divisor
    daccumulator = dnumerator + g_accumulated
    dprojected = -(dnumerator + daccumulator)
    dmask = drho = None
    if ctx.needs_input_grad[3] or ctx.needs_input_grad[4]:
        error = (widen(accumulator) + y - 2 * forward(widen(x), mask, *settings)) / divisor
        drho = _dot(seen, error, rho)
    if ctx.needs_input_grad[3]:
        dmask = _weighted_windows(g, scale(rho, error), *settings) + _weighted_windows(
            x, dprojected, *settings
        )
        dmask = (dmask - 2 * _weighted_windows(masks, dnumerator * error, *settings)).sum_to_size(mask.shape)
    dx = g + adjoint(dprojected, mask, bands, *settings)
    return dx, daccumulator, daccumulator, dmask, drho, None, None


forward.register_autograd(_forward_backward, setup_context=_save_inputs)
adjoint.register_autograd(_adjoint_backward, setup_context=_save_inputs)
_gradient_step.register_autograd(_step_backward, setup_context=_save_inputs)
_gap_step.register_autograd(_gap_backward, setup_context=_save_inputs)
