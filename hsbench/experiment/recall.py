"""One test scene of finished rows again: from their kept cubes, or else from their weights and data."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from hsbench.data.formats import read_cube
from hsbench.errors import InputError
from hsbench.experiment.evaluation import plan_eval
from hsbench.experiment.manifest import Manifest
from hsbench.experiment.plan import Plan, Trial
from hsbench.experiment.score import Reconstruction, Scorer, predicted, score
from hsbench.experiment.train import LAST, fit, fresh_model, load_weights
from hsbench.kernel_choice import checked_kernels
from hsbench.metrics import get_protocol
from hsbench.models.selection import floor_of, trusted_models
from hsbench.progress import track
from hsbench.report.previews import Sight
from hsbench.results import MANIFEST_FILE, Row
from hsbench.settings.request import Request

DRIFT_DB = 0.25  # another device or precision moves a PSNR by less; other code or data, by more
_OF_MODELS = ("models", "weights", "model_option")


def recall(stored: Sequence[tuple[Path, Row]], scene: str, moved: dict[str, Any]) -> Iterator[Sight]:
    """`stored` pairs each row with its folder. `moved` holds options that replace those of the time."""
    sources = [_source(folder, row, scene) for folder, row in stored]

    @cache
    def plan_for(source: tuple[Path, str, str]) -> Plan:
        rows = [row for (_, row), own in zip(stored, sources, strict=True) if own == source]
        return _plan(source[0], rows, source[2], moved)

    for (folder, row), source in track(list(zip(stored, sources, strict=True)), f"Reconstructing {scene}"):
        with torch.random.fork_rng([]), (plan := plan_for(source)).execution.active():
            again = _reconstruct(plan, row, scene, _kept_cube(folder, row, scene))
        if (then := row.scene_score(scene, "psnr")) is not None:
            now = score(again, get_protocol(row.protocol)).scores["psnr"]
            if abs(now - then) > DRIFT_DB:
                raise InputError(
                    f"{row.model} now scores {now:.2f} dB on {scene}, not the table's {then:.2f}: its code, "
                    "weights or data have changed. Score it again with `save_cubes=True`, and draw that."
                )
        yield again.sight()


def _kept_cube(folder: Path, row: Row, scene: str) -> Path | None:
    file = folder / row.cubes / f"{scene}.mat"
    return file if row.cubes and row.kind != "predictions" and file.is_file() else None


def _source(folder: Path, row: Row, scene: str) -> tuple[Path, str, str]:
    """Rows that one plan serves: its folder, its `eval` call if any, and what is needed beside the data."""
    if row.kind == "predictions":
        needs = "predictions"
    elif _kept_cube(folder, row, scene):
        needs = "nothing"
    else:
        needs = "own code" if row.model_source and row.kind != "pretrained" else "built-in models"
    return folder, row.command * (row.job != "run"), needs


def _plan(folder: Path, rows: list[Row], needs: str, moved: dict[str, Any]) -> Plan:
    """The `eval` that would score these rows again, with no more code and files than they need."""
    row, floor = rows[0], floor_of(rows[0].task).label
    if not (folder / MANIFEST_FILE).is_file():
        raise InputError(f"{folder} holds no {MANIFEST_FILE}; give the whole `out` folder of run or eval.")
    manifest = Manifest.read(folder)
    call = {"run": folder} if manifest.settings.get("job") == "run" else manifest.call_of(row.command)
    takes_models = needs == "own code" or call.get("models") == []
    options = call | {name: value for name, value in moved.items() if name != "models" or takes_models}
    run = options.pop("run", None)
    dropped: list[str] = [] if needs == "predictions" else ["predictions"]
    if needs in ("nothing", "predictions") or (run and needs != "own code"):
        dropped += _OF_MODELS
    options = {name: value for name, value in options.items() if name not in dropped} | {"task": row.task}
    if needs == "nothing" and not run:
        options["models"] = [floor]
    elif options.get("models") == []:
        raise InputError(f"{row.model} was scored from Python; give that call's `models` again.")
    elif not (takes_models and "models" in moved):
        options["models"] = trusted_models(options.get("models"), folder)
    labels = {floor, *(each.model for each in rows if needs != "nothing")}
    return plan_eval(Request.parse("eval", options, run=run and Path(run)), labels)


def _trial_of(plan: Plan, row: Row, any_model: bool) -> Trial:
    for trial in plan.trials:
        then = trial.provenance
        is_alike = (then.dataset, then.input_source) == (row.dataset, row.input_source)
        is_its_own = any_model or ((trial.label, trial.seed) == (row.model, row.seed) and not trial.skipped)
        if is_alike and is_its_own and row.test_digest in ("", then.test_digest):
            return trial
    raise InputError(
        f"The weights, scenes or input that {row.model} was scored with have changed or gone; say where they "
        "are with `dataset`, `data` or `mask`."
    )


def _reconstruct(plan: Plan, row: Row, name: str, kept: Path | None) -> Reconstruction:
    trial, execution = _trial_of(plan, row, any_model=bool(kept)), plan.execution
    if trial.predictions:
        return predicted(trial.predictions, name, execution.device)
    assert trial.model
    fold, problem, scene = next(
        (fold, problem, scene)
        for fold, problem in enumerate(trial.problems)
        for scene in problem.dataset.test
        if scene.name == name
    )
    scorer = Scorer(trial.model.spec, problem, execution)
    if kept:
        return scorer.with_cube(torch.tensor(read_cube(kept).data, device=execution.device), scene)
    model = fresh_model(trial.model, problem.dataset.bands, trial.seed, execution)
    with checked_kernels(model, execution):
        if trial.stored:
            load_weights(model, trial.stored[fold] / LAST)
        elif trial.action == "fit":
            fit(model, trial.model, scorer, plan.request, None)
        return scorer.reconstruct(model, scene)
