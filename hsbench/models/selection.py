"""From `models`, `model_option` and `weights` to the models that they mean."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from hsbench.errors import InputError
from hsbench.models.factory import ChosenModel
from hsbench.models.options import with_options
from hsbench.models.own import OwnModels
from hsbench.models.registry import ModelSpec, list_models, model_spec
from hsbench.models.trust import ADDRESS, check_trusted
from hsbench.models.weights import Weights, read_weights
from hsbench.settings import ModelSettings


def select_models(
    settings: ModelSettings, default: str = "all", tasks: tuple[str, ...] = (), allow_modules: bool = False
) -> list[ChosenModel]:
    """`tasks`, if given, narrows `all` and wildcards; a model that is named outright always stays.

    `allow_modules` is for work that trains nothing: a built module can be neither seeded nor ranked fairly.
    """
    paths = {
        path.resolve(): path for path in (Path(each).expanduser() for each in _as_list(settings.weights))
    }
    files = [read_weights(path) for path in paths.values()]
    requests = list(_requests(_as_list(settings.models) or [_model_of(file) for file in files] or [default]))
    own = OwnModels(settings.task)
    specs = [spec for request in requests for spec in _specs(request, own, tasks, allow_modules)]
    distinct = {(spec.name, spec.build, spec.inputs): spec for spec in specs}.values()
    if not (chosen := [spec for spec in distinct if settings.task in (None, spec.task)]):
        names = ",".join(spec.name for spec in distinct) or ",".join(map(str, requests))
        raise InputError(f"`models={names}` leaves no model for this task and data set.")
    options = settings.model_option
    models = with_options(
        _named_apart(chosen), options if isinstance(options, Mapping) else _as_list(options)
    )
    return _labelled_apart(_with_weights(models, files))


def load_model(path: str | Path, model: Any = None, bands: int | None = None, **options: Any) -> nn.Module:
    """Trained weights as a module in evaluation mode, on the CPU.

    `model` is anything that `models` takes. Authors' state dicts and users' own models need it.
    """
    values = {key: [value] for key, value in options.items()}  # a list is one value here, not a sweep
    settings: dict[str, Any] = {"models": model, "model_option": values, "weights": path}
    (chosen,) = [each for each in select_models(ModelSettings(**settings)) if each.weights]
    return chosen.build(bands).eval()


def trusted_models(stored: Any, run: Path) -> list[str] | None:
    """The option `models` as a run stored it, unless it names code that the user has never run."""
    requests = list(_requests(_as_list(stored)))
    for request in requests:
        check_trusted(str(request), run)
    return requests or None


def floor_of(task: str) -> ChosenModel:
    return ChosenModel(next(spec for spec in map(model_spec, list_models(task=task)) if spec.floor))


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _requests(models: list[Any]) -> Iterator[Any]:
    for model in models:
        if isinstance(model, str):
            yield from filter(None, (word.strip() for word in model.split(",")))
        else:
            yield os.fspath(model) if isinstance(model, os.PathLike) else model


def _model_of(weights: Weights) -> str:
    if weights.info is None:
        raise InputError(f"{weights.path} does not say which model it is for; name it with `models`.")
    name = weights.info.model
    if name not in list_models() or (weights.info.source and model_spec(name).built_in):
        raise InputError(f"{weights.path} is for your own model {name}; add `models=FILE.py:NAME`.")
    return name


def _specs(request: Any, own: OwnModels, tasks: tuple[str, ...], allow_modules: bool) -> list[ModelSpec]:
    if isinstance(request, nn.Module):
        if not allow_modules:
            raise InputError(
                f"This {type(request).__name__} is built already, so it can be neither seeded nor ranked; "
                "give its class or a function that builds it, and trained weights as `weights`."
            )
        return [own.of_module(request)]
    if callable(request):
        return [own.of_builder(request)]
    if not isinstance(request, str):
        raise InputError(f"A model is a name, a path, a class or a function, not {request!r}.")
    if address := ADDRESS.fullmatch(request):
        return own.at_address(address)
    names = list_models("*" if request == "all" else request)
    if names in ([], [request]):
        return [own.of_registered(model_spec(request))]
    specs = [spec for spec in map(model_spec, names) if spec.in_all or request != "all"]
    return [own.of_registered(spec) for spec in specs if not tasks or spec.task in tasks]


def _named_apart(specs: list[ModelSpec]) -> list[ModelSpec]:
    """Users' models take their folders into a name that another has: a/model and b/model."""
    taken = [(name,) for name in list_models() if model_spec(name).built_in]
    own = [spec for spec in specs if not spec.built_in]
    paths = [(*spec.place[: -1 if spec.place[-1] == spec.name else None], spec.name) for spec in own]
    names = iter(_shortest_distinct([*paths, *taken]))
    return [spec if spec.built_in else replace(spec, name=next(names)) for spec in specs]


def _shortest_distinct(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """The shortest ending of each path that no other path has. Equal paths are numbered."""
    names, uses = [], Counter[tuple[str, ...]]()
    for path in paths:
        others = [other for other in paths if other != path]
        length = next((n for n in range(1, len(path)) if all(o[-n:] != path[-n:] for o in others)), len(path))
        uses[path] += 1
        names.append("/".join(path[-length:]) + (f"-{uses[path]}" if uses[path] > 1 else ""))
    return names


def _with_weights(models: list[ChosenModel], files: list[Weights]) -> list[ChosenModel]:
    """Each file gives a model of its own. A model that no file is for stays as it is."""
    loaded: list[list[ChosenModel]] = [[] for _ in models]
    for position, weights in enumerate(files):
        if len(models) == 1:
            index = 0
        elif weights.info:
            index = _owner(models, weights)
        elif len(models) == len(files):
            index = position
        else:
            raise InputError(
                f"{weights.path} does not say which of the {len(models)} chosen models it is for; "
                "give `weights` for each, in their order."
            )
        loaded[index].append(models[index].with_weights(weights))
    return [each for model, versions in zip(models, loaded, strict=True) for each in versions or [model]]


def _owner(models: list[ChosenModel], weights: Weights) -> int:
    assert weights.info
    owners = [index for index, model in enumerate(models) if model.fits(weights)]
    if len(owners) > 1:
        owners = [index for index in owners if models[index].spec.source == weights.info.source] or owners
    if len(owners) != 1:
        fitting = " and ".join(models[index].label for index in owners) or "none of the chosen models"
        raise InputError(f"{weights.path} holds weights for {weights.info.model}, and fits {fitting}.")
    return owners[0]


def _labelled_apart(models: list[ChosenModel]) -> list[ChosenModel]:
    """Several weights of one model carry their files' names: tcssa (seed-0/last)."""
    labelled = list(models)
    for label, count in Counter(model.label for model in models).items():
        if count > 1:
            files = {
                i: model.weights.path
                for i, model in enumerate(models)
                if model.label == label and model.weights
            }
            names = _shortest_distinct([file.absolute().with_suffix("").parts for file in files.values()])
            for index, name in zip(files, names, strict=True):
                labelled[index] = replace(models[index], weights_name=name)
    return labelled
