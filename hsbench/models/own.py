"""Users' own models: from a file, a module's name, a class, a function or a finished `nn.Module`."""

import copy
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from hsbench.errors import InputError
from hsbench.kernels import Cassi
from hsbench.models import toolbox
from hsbench.models.factory import ChosenModel
from hsbench.models.importing import UserTree, without_private_names
from hsbench.models.registry import DEFAULT_BANDS, ModelSpec, list_models, model_spec, registering_in
from hsbench.models.source_digest import combined, digest_of_files, digest_of_object
from hsbench.models.trust import remember

TOOLBOX_SIZE = 256
_TRIAL_SIZE = (32, 64)  # not square, because toolbox code often takes the height for the width


@dataclass(frozen=True)
class _Imported:
    module: ModuleType
    registered: dict[str, ModelSpec]
    tree: UserTree | None  # None for an installed package


class OwnModels:
    """Turns what users give into specs, none of which enters the registry. A file is imported once."""

    def __init__(self, task: str | None) -> None:
        self._task = task
        self._imported: dict[Path | str, _Imported] = {}

    def at_address(self, address: re.Match[str]) -> list[ModelSpec]:
        place, name = address["file"] or address["module"], address["name"]
        key = Path(place).expanduser().resolve() if address["file"] else place
        if key not in self._imported:
            self._imported[key] = _import(key, place)
        imported = self._imported[key]
        module, tree = imported.module, imported.tree
        file = Path(module.__file__ or place)
        members = [getattr(module, name, None)] if name else list(vars(module).values())
        specs = _registered(members, imported.registered)
        stated = bool(specs)
        if not name:  # not the built-in models that it merely imports
            specs = [spec for spec in specs if not spec.built_in]
        if not specs:
            build = getattr(module, name or "build", None)
            if not callable(build):
                raise InputError(f"{place} has no function {name or 'build'!r}; give `models={place}:NAME`.")
            stem = file.parent.name if file.stem == "__init__" else file.stem
            specs, stated = [_new_spec(stem if name in (None, "", "build") else name, build)], False

        def complete(spec: ModelSpec) -> ModelSpec:
            inputs = toolbox.standard_spelling(address["inputs"]) if address["inputs"] else spec.inputs
            spec = replace(
                spec, inputs=inputs, place=file.with_suffix("").parts, neighbours=imported.registered
            )
            names = [each for each, member in vars(module).items() if member is spec.build]
            attribute = name or (names[0] if stated else "build")
            spec = replace(spec, origin=f"{key}:{attribute}:{inputs}".rstrip(":"))
            remember(spec.origin)
            spec = self._with_task(spec, stated)  # builds it, which may import more
            code = digest_of_files(tree.files, tree.find) if tree else digest_of_object(spec.build)
            return _with_source(spec, code)

        return [spec if spec.built_in else complete(spec) for spec in specs]

    def of_registered(self, spec: ModelSpec) -> ModelSpec:
        return spec if spec.built_in else self._of_code_in_memory(spec, stated=True)

    def of_builder(self, build: Callable[..., nn.Module]) -> ModelSpec:
        if registered := _registered([build], {}):
            return self.of_registered(registered[0])
        definition = _new_spec("", build).definition
        name = getattr(definition, "__name__", type(definition).__name__).strip("<>")
        return self._of_code_in_memory(_new_spec(name, build), stated=False)

    def of_module(self, module: nn.Module) -> ModelSpec:
        """Each use gets a copy, so the user's stays on its device and in its mode."""
        spec = replace(_new_spec(type(module).__name__, lambda: copy.deepcopy(module)), holds_weights=True)
        return _with_source(self._with_task(replace(spec, place=("own",)), False), digest_of_object(module))

    def _of_code_in_memory(self, spec: ModelSpec, stated: bool) -> ModelSpec:
        code = digest_of_object(spec.build)  # first, because building may change a global that it reads
        place = ("own", *spec.definition.__module__.removeprefix("__main__").split("."))
        return _with_source(self._with_task(replace(spec, place=tuple(filter(None, place))), stated), code)

    def _with_task(self, spec: ModelSpec, stated: bool) -> ModelSpec:
        """`stated`: the spec came from `register_model`, and keeps its task."""
        task = "cassi" if spec.inputs else spec.task if stated else self._task
        spec = replace(spec, task=task or "rgb")
        with torch.random.fork_rng(devices=[]):
            try:
                model = ChosenModel(spec).build()
            except Exception as error:
                if task:  # its options may mend it; if not, its row will tell
                    return spec
                raise InputError(
                    f"{spec.name} failed to build: {_describe(error)}. If it needs options, give its `task`."
                ) from error
            if inputs := toolbox.toolbox_inputs_of(model):
                return _with_toolbox_size(replace(spec, task="cassi", inputs=inputs))
            others = list(inspect.signature(model.forward).parameters.values())[1:]
            required = [p for p in others if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
            if task is None and len(required) == 1:
                spec = replace(spec, task="cassi")
            mask = next((p.name for p in others if re.search("mask|phi", p.name.lower())), None)
            if mask and self._task != "rgb" and (failure := _fails(spec)):
                raise InputError(
                    f"{spec.name}'s forward takes {mask}, and fails on the {spec.task} task ({failure}). "
                    f"If it was written for the MST toolbox, name its inputs ({toolbox.CHOICES}): "
                    f"`models=FILE.py:{spec.name}:H+Phi`, or hsbench.with_toolbox_inputs in Python."
                )
            return spec


def _new_spec(name: str, build: Callable[..., nn.Module]) -> ModelSpec:
    return ModelSpec(name, build, name, in_all=False, source="unknown")


def _with_source(spec: ModelSpec, code: str) -> ModelSpec:
    return replace(spec, source=combined([code, spec.inputs] if spec.inputs else [code]))


def _with_toolbox_size(spec: ModelSpec) -> ModelSpec:
    """Much of the toolbox's code has 256 written into it."""
    fixed = replace(spec, smallest_size=TOOLBOX_SIZE, fixed_size=True)
    return fixed if spec.smallest_size == 1 and _fails(spec) and not _fails(fixed) else spec


def _registered(members: list[Any], own: dict[str, ModelSpec]) -> list[ModelSpec]:
    specs = [*own.values(), *map(model_spec, list_models())]
    return [spec for spec in specs if any(spec.build is member for member in members)]


def _import(key: Path | str, place: str) -> _Imported:
    if isinstance(key, Path) and not key.is_file():
        raise InputError(f"{place} does not exist; `models` takes FILE.py:NAME.")
    tree = UserTree(key.parent if isinstance(key, Path) else Path.cwd())
    registered: dict[str, ModelSpec] = {}
    try:
        if isinstance(key, str) and not tree.find(key.partition(".")[0]):
            return _Imported(import_module(key), {}, None)
        with registering_in(registered):
            module = tree.import_file(key) if isinstance(key, Path) else tree.import_module(key)
    except (Exception, SystemExit) as error:  # a script may parse the command line as it is imported
        raise InputError(f"{place} failed to import: {_describe(error)}") from error
    return _Imported(module, registered, tree)


def _describe(error: BaseException) -> str:
    return without_private_names(f"{type(error).__name__}: {error}").partition("\n")[0]


@torch.no_grad()
def _fails(spec: ModelSpec) -> str:
    """Why the model does not turn one small input of its task into a cube; empty if it does."""
    size, bands = [spec.nearest_size(side) for side in _TRIAL_SIZE], DEFAULT_BANDS[spec.task]
    operator = Cassi(torch.rand(size), bands)
    cube = torch.rand(1, bands, *size)
    try:
        model = ChosenModel(spec).build().cpu().eval()
        output = model(*((cube[:, :3],) if spec.task == "rgb" else (operator.A(cube), operator)))
        fits = list(output.shape[2:]) == size and output.shape[1] > 3
    except Exception as error:
        return _describe(error)
    return "" if fits else f"it returned {tuple(output.shape)}"
