"""The plan of `eval`: stored weights, a whole run, or another tool's predictions, under each test."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hsbench.data.catalog import DATASETS, tasks_of
from hsbench.data.comparison import against_dataset, against_truth, holds_truth
from hsbench.errors import InputError
from hsbench.execution import Execution
from hsbench.experiment.manifest import Manifest, stored_call
from hsbench.experiment.plan import (
    Plan,
    Trial,
    by_task,
    check_camera,
    model_settings,
    new_trial,
    objection_to,
    with_floor,
)
from hsbench.experiment.problem import Problem, Provenance, digest, prepare_problems
from hsbench.experiment.store import file_digest, finished_trainings
from hsbench.experiment.train import LAST
from hsbench.metrics import get_protocol
from hsbench.models.factory import ChosenModel, needs_weights
from hsbench.models.options import with_options
from hsbench.models.registry import ModelSpec, model_spec
from hsbench.models.selection import floor_of, select_models
from hsbench.models.trust import check_trusted
from hsbench.models.weights import read_weights
from hsbench.progress import say
from hsbench.settings import CameraSettings, ModelSettings
from hsbench.settings.request import Request
from hsbench.tasks import TASKS

_LABEL = re.compile(r"(?P<name>.*?)(?:\[(?P<options>.*)\])?(?: \((?P<weights>.*)\))?")


def plan_eval(request: Request, labels: Collection[str] = ()) -> Plan:
    """Of a run's models, `labels` keeps only these."""
    scoring, calls = request.scoring, {request.command: stored_call(request)}
    if scoring.truth and (request.run or not scoring.predictions):
        raise InputError(
            "`truth` goes with `predictions` alone; to score a model on a folder, give `dataset=DIR`."
        )
    if scoring.predictions and (scoring.noise or scoring.self_ensemble):
        raise InputError("Finished `predictions` can take neither `noise` nor `self_ensemble`.")
    if scoring.predictions and not request.run and (request.models.models or request.models.weights):
        raise InputError("Give either `predictions` or a model, not both.")
    trials: list[Trial] = []
    for each in _per_dataset(request):
        if request.run:
            found, request = _trials_of_run(each, Manifest.of_run(request.run).only(labels), request.run)
            trials += found
        else:
            trials += [_external(path, each) for path in scoring.predictions or []] or _trials_of_models(each)
    # Rows tell their tests apart, so a folder can collect any number of them, and any folder predictions.
    settings = {f"test {digest([vars(t.provenance), t.source * (not t.model)])}": t.task for t in trials}
    if models := model_settings(trials):
        stored = {f"weights of {t.label}, seed {t.seed}": t.stored[0] / LAST for t in trials if t.stored}
        settings |= {"job": "eval", **models, **{key: file_digest(file) for key, file in stored.items()}}
    execution = Execution.resolve(request.device, request.speed)
    return Plan(request, execution, f"{trials[0].provenance.dataset}-eval", tuple(trials), settings, calls)


def _per_dataset(request: Request) -> list[Request]:
    """Of several data sets, those that are folders take no `data`."""
    if "," not in request.data.dataset or Path(request.data.dataset).exists():
        return [request]
    return [
        request.with_options(request.given | {"dataset": name} | ({} if name in DATASETS else {"data": None}))
        for name in request.data.dataset.split(",")
    ]


def _conditions(request: Request, task: str, test_only: bool) -> Iterator[tuple[Problem, ...]]:
    """For each mask and level of noise, the problem or its folds."""
    masks: Sequence[Path | None] = request.cameras.masks if TASKS[task].has_camera else []
    for mask in masks or [None]:
        camera = CameraSettings(mask, request.cameras.dispersion)
        training = replace(request.training, shot_noise=request.scoring.shot_noise)
        problems = prepare_problems(replace(request, camera=camera, training=training), task, test_only)
        for noise in request.scoring.noise_levels:
            yield tuple(
                replace(p, noise=noise, self_ensemble=request.scoring.self_ensemble) for p in problems
            )


def _trials_of_models(request: Request) -> Iterator[Trial]:
    chosen = select_models(request.models, "tcssa", tasks_of(request.data.dataset))
    models = by_task([model.ready_for_use() for model in chosen])
    check_camera(request, list(models))
    for task, own in models.items():
        # Training scenes are needed only for a floor that is fitted to them.
        for problems in _conditions(request, task, test_only=not needs_weights(floor_of(task).build())):
            yield from (new_trial(model, problems) for model in with_floor(own, problems[0]))


def _trials_of_run(request: Request, manifest: Manifest, run: Path) -> tuple[list[Trial], Request]:
    if request.models.weights or request.models.model_option:
        raise InputError(f"{run} settles the weights and options; leave out `weights` and `model_option`.")
    wanted = [request.models.task] if request.models.task else tasks_of(request.data.dataset)
    models = {
        task: own
        for task, own in by_task(_models_of(manifest, request.models, run)).items()
        if task in wanted
    }
    check_camera(request, list(models))
    trials: list[Trial] = []
    for task, own in models.items():
        again, is_own_data = manifest.request_again(request, task)
        for problems in _conditions(again, task, test_only=not is_own_data):
            trials += [
                each for model in with_floor(own, problems[0]) for each in _reloaded(model, problems, run)
            ]
        if task == next(iter(models)):
            trials += [_external(path, again, problems[0]) for path in request.scoring.predictions or []]
    if not trials:
        raise InputError(f"{run} holds no finished model for this task and data set.")
    return trials, again


def _models_of(manifest: Manifest, given: ModelSettings, run: Path) -> list[ChosenModel]:
    """A run's models, from their labels. `given` narrows them, and supplies a user's code that has moved."""
    selections = [ModelSettings(given.models, given.task)] if given.models else []
    for address, task in ({} if given.models else manifest.code).items():
        check_trusted(address, run)
        fields: dict[str, Any] = {"models": Path(address), "task": task}
        selections.append(ModelSettings(**fields))
    specs = [model.spec for selection in selections for model in select_models(selection)]
    models = []
    for label, identity in manifest.models.items():
        parts = _LABEL.fullmatch(label)
        assert parts
        spec = _spec_named(parts["name"], identity, specs)
        if spec is None and "source" in identity and not given.models:
            raise InputError(f"{label} is your own model; give its class or file as `models`.")
        spec = spec or (None if "source" in identity else model_spec(parts["name"]))
        if spec is None or (given.models and spec not in specs and spec.built_in):
            continue
        (model,) = with_options([spec], re.split(r",(?=\w+=)", parts["options"]) if parts["options"] else [])
        if parts["weights"] == "pretrained":
            model = model.with_pretrained_weights()
        elif identity.startswith("weights"):
            weights = read_weights(manifest.weights_of(label))
            model = replace(model.with_weights(weights), weights_name=parts["weights"] or "")
        models.append(model)
    return models


def _spec_named(name: str, identity: str, specs: list[ModelSpec]) -> ModelSpec | None:
    """The folders in a user's model's name depend on which models stood beside it."""
    own = [spec for spec in specs if not spec.built_in and "source" in identity]
    namesakes = [spec for spec in own if spec.name.rpartition("/")[2] == name.rpartition("/")[2]]
    namesakes.sort(key=lambda spec: (spec.source not in identity, spec.name != name))
    if namesakes and namesakes[0].source not in identity:
        say(f"The code of {name} has changed since the run; its weights are scored in today's.")
    return replace(namesakes[0], name=name) if namesakes else None


def _reloaded(model: ChosenModel, problems: tuple[Problem, ...], run: Path) -> Iterator[Trial]:
    """A trial for each finished seed. On other data than their own, every fold's weights get all of it."""
    trainings = finished_trainings(run, model.label)
    for seed, folders in trainings.items():
        own = problems if len(problems) > 1 else problems * len(folders)
        if len(folders) != len(own):
            continue
        loaded = [model.with_weights(read_weights(folder / LAST)) for folder in folders]
        if objection := next(filter(None, map(objection_to, loaded, own)), ""):
            raise InputError(objection)
        trial, info = new_trial(model, problems), loaded[0].weights and loaded[0].weights.info
        if info and (info.dataset, info.input_source) != (trial.provenance.dataset, own[0].task.input_source):
            trial = replace(trial, notes=(f"Trained on {info.dataset}; input: {info.input_source}.",))
        yield replace(trial, action="load", seed=seed, problems=own, stored=folders, skipped="")
    if not trainings:
        trial = new_trial(model, problems)
        yield replace(trial, skipped=f"{run} has not trained it yet.") if trial.action == "train" else trial


def _external(path: Path, request: Request, problem: Problem | None = None) -> Trial:
    scoring, hints = request.scoring, request.hints.given()
    task: str
    if not problem and (scoring.truth or ("dataset" not in request.given and holds_truth(path))):
        task = request.models.task or ("rgb" if scoring.truth else "cassi")  # only MST's files hold a truth
        comparison = against_truth(path, scoring.truth, hints, scoring.full_scale)
        content = digest([[file_digest(file) for file in comparison.truth_files], hints, scoring.full_scale])
        provenance = Provenance(
            dataset=_name_of(scoring.truth or path),
            data_digest=content,
            test_digest=content,
            scaling=comparison.scaling,
            protocol=get_protocol(request.data.protocol or TASKS[task].protocol).name,
        )
        notes: tuple[str, ...] = ()
    else:
        task = problem.task.name if problem else request.models.task or tasks_of(request.data.dataset)[0]
        # hsbench's seeded mask is no other tool's, so without `mask` their input is simply not known.
        is_stated = problem or request.cameras.mask or not TASKS[task].has_camera
        problem = problem or next(_conditions(request, task, test_only=True))[0]
        comparison, notes = against_dataset(path, problem.dataset, hints), problem.dataset.notes
        provenance = Provenance.of([problem])
        provenance = provenance if is_stated else replace(provenance, input_source="")
    namesakes = [each for each in scoring.predictions or [] if _name_of(each) == _name_of(path)]
    return Trial(
        label=str(path) if len(namesakes) > 1 else _name_of(path),
        task=task,
        kind="predictions",
        action="external",
        predictions=comparison,
        source=digest([[file_digest(file) for file in comparison.prediction_files], hints]),
        provenance=provenance,
        notes=(*notes, *filter(None, [comparison.note])),
    )


def _name_of(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem
