"""`profile`: costs with no data and no training."""

from dataclasses import replace

from hsbench import __version__
from hsbench.execution import Execution
from hsbench.models.factory import Choice
from hsbench.models.selection import select_models
from hsbench.progress import say, track
from hsbench.results import Row
from hsbench.runs.fitting import fresh_model
from hsbench.runs.folder import RunFolder, model_identity
from hsbench.runs.jobs import publish
from hsbench.runs.rows import (
    TIMING_SECONDS,
    add_costs,
    check_kernels,
    cost_side,
    example_inputs,
    model_kind,
    new_row,
    recording_failure,
)
from hsbench.settings import (
    STANDARD_DISPERSION,
    DeviceSettings,
    ModelSettings,
    OutputSettings,
    ShapeSettings,
    SpeedSettings,
)


def profile_models(
    command: str,
    models: ModelSettings,
    shape: ShapeSettings,
    device: DeviceSettings,
    speed: SpeedSettings,
    output: OutputSettings,
) -> list[Row]:
    choices = sorted(select_models(models), key=lambda choice: choice.spec.task != "rgb")
    execution = Execution.resolve(device, speed)
    identity = {"job": "profile", "hsbench": __version__, **execution.identity(), **vars(shape)}
    identity |= {"size": shape.rows_and_columns} | {f"model {c.label}": model_identity(c) for c in choices}
    folder = RunFolder(output, "profile", identity)
    rows = []
    with folder.claim():
        for choice in track(choices, "Profiling"):
            both = choice.spec.fused and device.backend == "auto"
            for backend in ("reference", "triton") if both else (execution.backend,):
                variant = replace(execution, backend=backend)
                row = new_row(choice, variant, command)
                if finished := folder.finished(row):
                    say(f"{row.model}: measured already; --overwrite measures again.")
                elif backend == "triton" and execution.backend != "triton":
                    row.status, row.reason = "skipped", "The Triton back end needs Triton and a CUDA device."
                else:
                    with variant.active(), recording_failure(row):
                        _measure(row, choice, shape, variant)
                    variant.release_memory()
                rows.append(finished or row)
                folder.store(rows[-1])
        publish(folder)
    return rows


def _measure(row: Row, choice: Choice, settings: ShapeSettings, execution: Execution) -> None:
    spec, bands = choice.spec, settings.bands or choice.default_bands
    size = settings.rows_and_columns or (cost_side(spec),) * 2
    if spec.fixed_size and size != (spec.smallest_size,) * 2:
        size = (spec.smallest_size,) * 2
        row.notes.append(f"{spec.name} takes {size[0]}x{size[1]} pixels only, and is measured at that size.")
    model = fresh_model(choice, bands, 0, execution.device)
    row.kind = model_kind(choice, model)
    row.custom_kernels = check_kernels(choice, model, bands, execution, STANDARD_DISPERSION)
    shape = (settings.batch_size, bands, *size)
    add_costs(
        row,
        model,
        example_inputs(choice, shape, execution, STANDARD_DISPERSION),
        shape,
        execution,
        TIMING_SECONDS,
    )
