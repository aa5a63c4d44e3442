"""Parameters and multiply-accumulates (MAdds): a multiplication and the addition after it count as one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from hsbench.cost.executed import ExecutedCount, PooledCount
from hsbench.kernels import use_backend


class Madds(NamedTuple):
    total: int
    uncounted: tuple[str, ...]  # the light operations that ran and are left out


def count_parameters(model: nn.Module) -> int:
    """Distinct parameters, frozen and unused ones included."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_madds(model: nn.Module, inputs: tuple[Any, ...]) -> Madds:
    """MAdds of `model(*inputs)` in evaluation mode, on the reference back end.

    The operations are counted as they run. A heavy one without a rule raises `InputError`.

    Element-wise work is left out, as in published figures. A model without parameters is a solver, which
    does hardly anything else: there each element-wise multiplication or division counts as one MAdd.
    """
    is_solver = count_parameters(model) == 0
    with (
        _plain_inference(model),
        PooledCount() as pooled,
        ExecutedCount(type(model).__name__, element_wise=is_solver) as executed,
    ):
        model(*inputs)
    return Madds(executed.madds + pooled.elements, tuple(sorted(executed.uncounted)))


@contextmanager
def _plain_inference(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, with everything switched off that would hide operations from the counters."""
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        model.eval()
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(torch.no_grad())
        stack.enter_context(use_backend("reference"))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for device_type in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield
