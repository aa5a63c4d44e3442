"""The one place where a row is composed, from a trial and what its stages returned."""

import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from hsbench.errors import InputError
from hsbench.execution import Execution
from hsbench.experiment.cost import Costs
from hsbench.experiment.plan import Trial
from hsbench.experiment.score import Scored, by_scene, mean_scores
from hsbench.experiment.train import Trained
from hsbench.hardware import is_out_of_memory, library_versions
from hsbench.metrics import registered_metrics
from hsbench.models.importing import without_private_names
from hsbench.models.published import published_figures
from hsbench.progress import spell
from hsbench.results import OwnMetric, Row
from hsbench.settings.request import Request


@dataclass(frozen=True)
class Outcome:
    trained: Sequence[Trained] = ()  # one for each fold, as is `scored`
    scored: Sequence[Scored] = ()
    costs: Costs = field(default_factory=Costs)
    params: int | None = None
    custom_kernels: bool = False
    notes: Sequence[str] = ()
    failure: str = ""


def compose_row(trial: Trial, request: Request, execution: Execution, outcome: Outcome) -> Row:
    scenes = by_scene([result for each in outcome.scored for result in each.scenes])
    best_scenes = by_scene([result for each in outcome.scored for result in each.best_scenes])
    fields: dict[str, Any] = asdict(trial.provenance) | vars(outcome.costs) | _training(outcome.trained)
    fields |= _by_band(outcome.scored)
    fields["test_scenes"] = fields["test_scenes"] or "; ".join(f"{s.scene}:{s.size}" for s in scenes)
    fields["notes"] = [*_notes(trial), *outcome.notes, *outcome.costs.notes]
    if step := fields.get("explosion_step"):
        fields["notes"].append(f"Its training loss exploded at step {step}, so its rate may be too high.")
    if model := trial.model:
        spec = model.spec
        as_published = spec.built_in and all(spec.options[k] == v for k, v in model.options.items())
        fields |= execution.identity() | {
            "backend": execution.backend,
            "base_model": spec.name,
            "title": spec.title,
            "options": " ".join(model.option_words),
            "initial_weights": model.weights.path.name if model.weights else "",
            "published": published_figures(spec.name, fields["dataset"]) if as_published else {},
            "preset": request.training.preset or "",
        }
    return Row(
        model=trial.label,
        task=trial.task,
        status="failed" if outcome.failure else "skipped" if trial.skipped else "ok",
        reason=spell(outcome.failure or trial.skipped),
        kind=trial.kind,
        model_source=trial.source,
        seed=trial.seed,
        test_crop=trial.test_crop,
        scenes=scenes,
        scores=mean_scores(scenes),
        best_scores=mean_scores(best_scenes),
        own_metrics={m.name: OwnMetric(m.unit, m.lower_is_better) for m in registered_metrics() if scenes},
        preview=next((each.preview for each in outcome.scored), ""),
        cubes=next((each.cubes for each in outcome.scored), ""),
        params=outcome.params,
        custom_kernels=outcome.custom_kernels,
        job="run" if request.job == "train" else request.job,
        command=request.command,
        versions=library_versions(),
        **fields,
    )


def _training(folds: Sequence[Trained]) -> dict[str, Any]:
    """The first fold's fields and curve, with the mean of what differs by chance."""
    if not folds or not folds[0].fields:
        return {}
    means = {
        key: fmean(each.fields[key] for each in folds) for key in ("steps", "train_seconds", "data_seconds")
    }
    rates = [f"{each.fields['lr']:g}" for each in folds]
    return {
        **folds[0].fields,
        **means,
        "steps": round(means["steps"]),
        "curve": folds[0].curve,
        "lr_by_fold": ", ".join(rates) if len(set(rates)) > 1 else "",
        "explosion_step": next(filter(None, (each.fields.get("explosion_step") for each in folds)), None),
    }


def _by_band(folds: Sequence[Scored]) -> dict[str, Any]:
    """Nothing if the scenes differ in their bands, as another tool's may."""
    scenes = [errors for each in folds for errors in each.band_rmse]
    if len({len(errors) for errors in scenes}) != 1:
        return {}
    return {
        "band_rmse": list(map(fmean, zip(*scenes, strict=True))),
        "wavelengths": list(folds[0].wavelengths),
    }


def _notes(trial: Trial) -> list[str]:
    notes = list(trial.notes)
    if model := trial.model:
        notes += filter(None, [model.spec.note])
        if info := model.weights and model.weights.info:
            notes.append(f"Weights from {info.steps:,} steps on {info.dataset}; input: {info.input_source}.")
    if model and trial.problems:
        problem, side = trial.problems[0], model.spec.smallest_size
        notes += problem.dataset.notes
        if model.spec.fixed_size and problem.regions(trial.test_crop) != {(side, side)}:
            notes.append(f"It takes {side}x{side} pixels only, so scenes are tiled or padded.")
        if not problem.has_truth:
            notes.append(
                "These captures have no ground truth; the reconstructions are drawn under pictures/."
            )
    return notes


def describe_failure(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        return "Out of memory."
    frames = traceback.extract_tb(error.__traceback__)
    place = [frame for frame in frames if "torch" not in Path(frame.filename).parts][-1]
    message = without_private_names(str(error)).partition("\n")[0]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {message}"
