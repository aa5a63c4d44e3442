"""The one list of models. A model joins it, and so every command, through `register_model`.

Besides `forward`, a model may define any of these methods:

- `training_loss(inputs, target, criterion)`: its own loss. `inputs` is the tuple that `forward` takes, and
  `criterion(prediction, target)` is the accuracy term that `--loss` chose.
- `make_optimizer(lr)`: its own optimiser, in place of Adam.
- `fit(pairs)`: a closed-form fit to an iterable of `(inputs, target)`, in place of gradient training.
"""

import difflib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeVar

from torch import nn

from hsbench.errors import InputError

Builder = TypeVar("Builder", bound=Callable[..., nn.Module])

DEFAULT_BANDS = {"rgb": 31, "cassi": 28}


@dataclass(frozen=True)
class Recipe:
    """How a network is trained. The defaults are the NTIRE 2022 model zoo's."""

    steps: int = 300_000
    batch_size: int = 20
    patch_size: int = 128
    lr: float = 4e-4
    schedule: Literal["cosine", "constant", "halving"] = "cosine"  # halving: after each sixth of the steps
    loss: str = "mrae"  # l1, mse, rmse or mrae
    betas: tuple[float, float] = (0.9, 0.999)
    augment: bool = True  # quarter turns and flips
    mosaic: bool = False  # half of each batch is 2×2 mosaics of half-size crops


@dataclass(frozen=True)
class ModelSpec:
    name: str
    build: Callable[..., nn.Module]  # build(bands, **options)
    task: str
    title: str
    recipe: Recipe  # what the `paper` preset follows
    in_all: bool  # part of `--models all`
    floor: bool  # the task's method that needs no gradient training
    fused: bool  # has fused kernels of its own, so `profile` gives it a row for each back end
    smallest_size: int  # side of the smallest square image that it takes
    fixed_size: bool  # takes that size only
    note: str  # printed under every table that holds the model

    @property
    def options(self) -> dict[str, Any]:
        """The builder's keyword arguments other than `bands`, with their defaults."""
        parameters = inspect.signature(self.build).parameters.values()
        return {p.name: p.default for p in parameters if p.name != "bands" and p.default is not p.empty}


_SPECS: dict[str, ModelSpec] = {}


def register_model(
    name: str | None = None,
    *,
    task: str = "rgb",
    title: str | None = None,
    recipe: Recipe | None = None,
    in_all: bool = True,
    floor: bool = False,
    fused: bool = False,
    smallest_size: int = 1,
    fixed_size: bool = False,
    note: str = "",
) -> Callable[[Builder], Builder]:
    """Register `build(bands, **options)`, a function or an `nn.Module` class, under `name` or its own."""

    def register(build: Builder) -> Builder:
        key = name or build.__name__
        _SPECS[key] = ModelSpec(
            key, build, task, title or key, recipe or Recipe(), in_all, floor, fused, smallest_size, fixed_size, note
        )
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
    names = list_models()
    if name not in names:
        nearest = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0)
        raise InputError(f"No model is named {name!r}. Nearest: {', '.join(nearest)}. `hsbench list` shows all.")
    return _SPECS[name]
