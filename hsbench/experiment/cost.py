"""The third stage: what one inference costs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from hsbench.cost.latency import measure_latency
from hsbench.cost.madds import count_madds
from hsbench.cost.memory import peak_memory_mb
from hsbench.execution import Execution, Inputs
from hsbench.kernels.graphs import capture
from hsbench.training.losses import check_output

TIMING_SECONDS = 2.0


@dataclass(frozen=True)
class Costs:
    """Fields of the result row."""

    cost_input: str = ""
    madds: int | None = None
    madds_uncounted: str = ""
    latency_ms: float | None = None
    latency_p20_ms: float | None = None
    latency_p80_ms: float | None = None
    peak_memory_mb: float | None = None
    reference_latency_ms: float | None = None
    notes: tuple[str, ...] = ()


def measure_costs(
    model: nn.Module,
    inputs: Inputs,
    shape: tuple[int, ...],
    execution: Execution,
    used_kernels: Callable[[], bool],
    brief: bool = False,
    also_reference: bool = False,
) -> Costs:
    """For an output of this shape. `also_reference` times a model that uses custom kernels without them."""
    madds = count_madds(model, inputs)
    notes: tuple[str, ...] = ()
    if next(model.parameters(), None) is None:
        notes = ("A solver's MAdds are its element-wise products; compare it with networks by latency.",)
    costs = Costs("x".join(map(str, shape)), madds.total, ", ".join(madds.uncounted), notes=notes)
    if execution.interpreted:
        execution.infer(model, inputs)
        if used_kernels():
            note = "Kernels ran in Triton's interpreter, so no time or memory is reported."
            return replace(costs, notes=(*notes, note))

    seconds = TIMING_SECONDS / (10 if brief else 1)
    infer, timed = _inference(model, inputs, execution)
    median, p20, p80 = measure_latency(timed, execution.device, seconds)
    memory = peak_memory_mb(lambda: check_output(infer(), shape), execution.device)
    costs = replace(costs, latency_ms=median, latency_p20_ms=p20, latency_p80_ms=p80, peak_memory_mb=memory)
    if also_reference and used_kernels():
        with execution.on_backend("reference").active():
            latency = measure_latency(_inference(model, inputs, execution)[1], execution.device, seconds)
        costs = replace(costs, reference_latency_ms=latency[0])
    return costs


def _inference(model: nn.Module, inputs: Inputs, execution: Execution) -> tuple[Callable[[], Tensor], ...]:
    """One inference as it runs, and as it is timed, which may be as a CUDA graph."""
    if execution.compile:
        torch.compiler.reset()  # earlier models would use up the limit on recompilations
        model = torch.compile(model)  # type: ignore[assignment]

    def infer(*arguments: object) -> Tensor:
        return execution.infer(model, arguments)

    return partial(infer, *inputs), partial(
        capture(infer, *inputs) if execution.cuda_graphs else infer, *inputs
    )
