"""From `--models`, `--model-option` and `--weights` to the models that they mean."""

import ast
import importlib.util
import inspect
import re
import sys
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

from hsbench.errors import InputError
from hsbench.models.factory import Choice
from hsbench.models.registry import ModelSpec, list_models, model_spec, register_model
from hsbench.models.weights import read_weights
from hsbench.settings import ModelSettings

MAX_VARIANTS = 1000


def select_models(settings: ModelSettings, default: str = "all", tasks: tuple[str, ...] = ()) -> list[Choice]:
    """`tasks`, if given, narrows `all` and wildcards; a model that is named outright always stays."""
    weights = read_weights(settings.weights) if settings.weights else None
    if weights and not settings.models:
        if weights.info is None:
            raise InputError(f"{weights.path} does not say which model it is for; name it with --models.")
        default = weights.info.model
        if default not in list_models():
            raise InputError(
                f"{weights.path} is for your own model {default}; add --models FILE.py:FUNCTION."
            )
    words = [
        word.strip() for text in settings.models or [default] for word in text.split(",") if word.strip()
    ]
    specs = {spec.name: spec for word in words for spec in _specs(word, settings.task, tasks)}
    chosen = [spec for spec in specs.values() if settings.task in (None, spec.task)]
    if not chosen:
        raise InputError(f"--models {','.join(words)} leaves no model for this task and data set.")
    choices = _with_options(chosen, settings.model_option or [])
    if weights is None:
        return choices
    if len(choices) > 1:
        raise InputError(f"--weights fits one model, but {len(choices)} are chosen.")
    return [choices[0].with_weights(weights)]


def floor_of(task: str) -> Choice:
    return Choice(next(spec for spec in map(model_spec, list_models(task=task)) if spec.floor))


def _specs(word: str, task: str | None, tasks: tuple[str, ...]) -> list[ModelSpec]:
    if own := re.fullmatch(r"(.+\.py)(?::(\w+))?", word):
        return _users_specs(Path(own[1]).expanduser(), own[2], task)
    names = list_models("*" if word == "all" else word)
    if names in ([], [word]):
        return [model_spec(word)]
    specs = [spec for spec in map(model_spec, names) if spec.in_all or word != "all"]
    return [spec for spec in specs if not tasks or spec.task in tasks]


def _users_specs(file: Path, function: str | None, task: str | None) -> list[ModelSpec]:
    module = _import_file(file)
    members = list(vars(module).values()) if function is None else [getattr(module, function, None)]
    registered = [spec for spec in map(model_spec, list_models()) if any(spec.build is m for m in members)]
    if registered:
        return registered
    build = getattr(module, function or "build", None)
    if not callable(build):
        raise InputError(f"{file} has no function {function or 'build'!r}; give --models {file}:FUNCTION.")
    name = file.stem if function in (None, "build") else str(function)
    register_model(name, task=task or "rgb", in_all=False)(build)
    if task is None and _takes_an_operator(Choice(model_spec(name))):
        register_model(name, task="cassi", in_all=False)(build)
    return [model_spec(name)]


def _takes_an_operator(choice: Choice) -> bool:
    try:
        model = choice.build()
    except Exception as error:
        raise InputError(f"{choice.label} failed to build: {type(error).__name__}: {error}") from error
    parameters = inspect.signature(model.forward).parameters.values()
    return sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters) == 2


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise InputError(f"{file} does not exist; --models takes FILE.py:FUNCTION.")
    found = importlib.util.spec_from_file_location(f"hsbench_user_{file.stem}", file.resolve())
    assert found
    assert found.loader
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.append(str(file.resolve().parent))  # it may import its neighbours
    try:
        found.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{file} failed to import: {type(error).__name__}: {error}") from error
    return module


def _with_options(specs: list[ModelSpec], assignments: list[str]) -> list[Choice]:
    values: dict[str, list[str]] = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not text:
            raise InputError(f"--model-option takes KEY=VALUE, not {assignment!r}.")
        if not any(key in spec.options for spec in specs):
            known = sorted({name for spec in specs for name in spec.options})
            raise InputError(
                f"No chosen model has the option {key!r}; they have: {', '.join(known) or 'none'}."
            )
        values.setdefault(key, []).extend(re.split(r",(?![^\[]*\])", text))  # not inside [lists]
    choices: dict[str, Choice] = {}
    for spec in specs:
        own = {
            k: [_parse(k, t, spec.options[k]) for t in texts]
            for k, texts in values.items()
            if k in spec.options
        }
        for combination in product(*own.values()):
            choice = Choice(spec, dict(zip(own, combination, strict=True)))
            choices[choice.label] = choice
            if len(choices) > MAX_VARIANTS:
                raise InputError(f"--model-option asks for more than {MAX_VARIANTS} models.")
    return list(choices.values())


def _parse(key: str, text: str, default: Any) -> Any:
    """Read a value as the type of the option's default."""
    text = text.strip()
    switches = {
        "true": True,
        "on": True,
        "yes": True,
        "1": True,
        "false": False,
        "off": False,
        "no": False,
        "0": False,
    }
    try:
        if isinstance(default, bool):
            return switches[text.lower()]
        if isinstance(default, int | float | str):
            return type(default)(text)
        return ast.literal_eval(text)
    except (KeyError, ValueError, SyntaxError):
        if default is None:
            return text
        raise InputError(f"--model-option {key} takes a value like {default!r}, not {text!r}.") from None
