"""The one list of models. A model joins it, and so every command, through `register_model`.

Besides `forward`, a model may define any of these methods:

- `training_loss(inputs, target, criterion)`: its own loss. `inputs` is the tuple that `forward` takes, and
  `criterion(prediction, target)` is the accuracy term that `loss` chose. It may return a dict of named terms.
- `make_optimizer(lr)`: its own optimiser, in place of Adam.
- `fit(pairs)`: a closed-form fit to an iterable of `(inputs, target)`, in place of gradient training.
- `quick_start()`: another initialisation, for the quick preset. That preset also leaves out the
  `training_loss` of a model that sets `loss_is_optional = True`.
"""

import difflib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, partial
from importlib import import_module
from typing import Any, overload

from torch import nn

from hsbench.errors import InputError
from hsbench.models.toolbox import standard_spelling
from hsbench.tasks import TASKS
from hsbench.training.recipe import Recipe as Recipe

DEFAULT_BANDS = {name: task.default_bands for name, task in TASKS.items()}


@dataclass(frozen=True)
class ModelSpec:
    name: str
    build: Callable[..., nn.Module]  # build(bands, **options)
    title: str
    task: str = "rgb"
    recipe: Recipe = Recipe()  # what the `paper` preset follows
    in_all: bool = True  # part of `--models all`
    floor: bool = False  # the task's method that needs no gradient training
    fused: bool = False  # has fused kernels of its own, so `profile` gives it a row for each back end
    smallest_size: int = 1  # side of the smallest square image that it takes
    fixed_size: bool = False  # takes that size only
    note: str = ""  # printed under every table that holds the model
    inputs: str = ""  # of a network written for the MST toolbox, such as "H+Phi"

    # Filled in when a user's model is chosen.
    source: str = ""  # a digest of its code
    origin: str = ""  # what `models` takes to find it again; empty for code in memory
    place: tuple[str, ...] = ()  # the folders and file that it came from, to tell namesakes apart
    holds_weights: bool = False  # it came as a finished module
    neighbours: dict[str, "ModelSpec"] = field(default_factory=dict, compare=False)  # what its file registers

    @property
    def options(self) -> dict[str, Any]:
        """The builder's keyword arguments other than `bands`, with their defaults."""
        parameters = inspect.signature(self.build).parameters.values()
        return {p.name: p.default for p in parameters if p.name != "bands" and p.default is not p.empty}

    @property
    def definition(self) -> Callable[..., nn.Module]:
        return self.build.func if isinstance(self.build, partial) else self.build

    @property
    def built_in(self) -> bool:
        return not self.source and self.definition.__module__.startswith("hsbench.")

    def nearest_size(self, side: int) -> int:
        return self.smallest_size if self.fixed_size else max(side, self.smallest_size)

    def check_size(self, size: tuple[int, ...], what: str) -> None:
        side = self.smallest_size
        if min(size) < side or (self.fixed_size and max(size) != side):
            limit = "only" if self.fixed_size else "or more"
            raise InputError(
                f"{self.name} takes {side}x{side} pixels {limit}, not {what} of {size[0]}x{size[1]}."
            )


_SPECS: dict[str, ModelSpec] = {}
_private_specs: ContextVar[dict[str, ModelSpec] | None] = ContextVar("private_specs", default=None)


@contextmanager
def registering_in(specs: dict[str, ModelSpec]) -> Iterator[None]:
    """While a user's file runs, its models go here, where only it finds them."""
    token = _private_specs.set(specs)
    try:
        yield
    finally:
        _private_specs.reset(token)


@overload
def register_model[Builder: Callable[..., nn.Module]](name: Builder, /) -> Builder: ...
@overload
def register_model[Builder: Callable[..., nn.Module]](
    name: str | None = None, **details: Any
) -> Callable[[Builder], Builder]: ...
def register_model(name: Any = None, **details: Any) -> Any:
    """Register `build(bands, **options)`, a function or an `nn.Module` class, under `name` or its own.

    `details` are fields of `ModelSpec`: `task`, `title`, `recipe`, `smallest_size` and so on.
    """
    if callable(name):
        return register_model()(name)

    def register[Builder: Callable[..., nn.Module]](build: Builder) -> Builder:
        key = name or build.__name__
        inputs = details.get("inputs")
        toolbox = {"task": "cassi", "inputs": standard_spelling(inputs)} if inputs else {}
        spec = ModelSpec(key, build, **{"title": key, **details, **toolbox})
        if spec.task not in DEFAULT_BANDS:
            raise InputError(f"The task of {key} is {spec.task!r}; choose from {', '.join(DEFAULT_BANDS)}.")
        if not spec.built_in and (private := _private_specs.get()) is not None:
            private[key] = spec
            return build
        if not spec.built_in and key in list_models() and _SPECS[key].built_in:
            raise InputError(f"{key} is the name of a built-in model; give yours another.")
        _SPECS[key] = spec
        return build

    return register


@cache
def _import_built_in_models() -> None:
    for package in ("hsbench.models", "hsbench.baselines.rgb", "hsbench.baselines.cassi"):
        for module in pkgutil.iter_modules(import_module(package).__path__):
            import_module(f"{package}.{module.name}")


def list_models(pattern: str = "*", task: str | None = None) -> list[str]:
    """Registered names that match a shell-style pattern, sorted."""
    _import_built_in_models()
    return sorted(n for n, spec in _SPECS.items() if fnmatchcase(n, pattern) and task in (None, spec.task))


def model_spec(name: str) -> ModelSpec:
    if private := (_private_specs.get() or {}).get(name):
        return private
    names = list_models()
    if name not in names:
        nearest = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0)
        raise InputError(
            f"No model is named {name!r}. Nearest: {', '.join(nearest)}. `hsbench list` shows all."
        )
    return _SPECS[name]
