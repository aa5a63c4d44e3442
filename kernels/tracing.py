"""The choice of back end under torch.compile, which makes it once, while it traces, and keeps the result."""

from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from hsbench.kernels import devices, selection
from hsbench.kernels.backend import OPERATORS
from hsbench.kernels.variants import Layout

# The value that a dynamic size has in the call being traced. Asking does not make it static.
_value_now = getattr(symbolic_shapes, "optimization_hint", None) or vars(symbolic_shapes)["size_hint"]


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Asked outside the trace, because inside it torch 2.11 always says yes."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def triton_obstacle(device: torch.device) -> str:
    return devices.triton_obstacle(device)


def approves(
    name: str, backend: str, arguments: tuple[Any, ...], device: torch.device, automatic: bool
) -> bool:
    return _approves(name, backend, _concrete(arguments), device, automatic)


@torch.compiler.assume_constant_result
def _approves(name: str, *rest: Any) -> bool:
    return selection.approves(OPERATORS[name], *rest)


def _concrete(value: Any) -> Any:
    if isinstance(value, tuple):
        parts = [_concrete(part) for part in value]
        return Layout(*parts) if isinstance(value, Layout) else tuple(parts)
    return _value_now(value) if isinstance(value, int) and not isinstance(value, bool) else value
