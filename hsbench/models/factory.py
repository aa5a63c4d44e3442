"""Models by name, fresh or with weights."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from hsbench.errors import InputError
from hsbench.models.registry import DEFAULT_BANDS, ModelSpec, model_spec
from hsbench.models.weights import Weights, pretrained_file, read_weights

MAX_BANDS = 4096


@dataclass(frozen=True)
class Choice:
    """A model as the user asked for it."""

    spec: ModelSpec
    options: dict[str, Any] = field(default_factory=dict)
    weights: Weights | None = None
    pretrained: bool = False  # the weights are the shipped ones

    @property
    def option_words(self) -> list[str]:
        return [f"{key}={value}" for key, value in sorted(self.options.items())]

    @property
    def label(self) -> str:
        options = f"[{','.join(self.option_words)}]" if self.options else ""
        return f"{self.spec.name}{options}{' (pretrained)' if self.pretrained else ''}"

    @property
    def default_bands(self) -> int:
        return (
            self.weights.info.bands if self.weights and self.weights.info else DEFAULT_BANDS[self.spec.task]
        )

    def build(self, bands: int | None = None) -> nn.Module:
        spec, bands = self.spec, self.default_bands if bands is None else bands
        if not 1 <= bands <= MAX_BANDS:
            raise InputError(f"Models take 1 to {MAX_BANDS} bands, not {bands}.")
        if unknown := sorted(self.options.keys() - spec.options.keys()):
            raise InputError(
                f"{spec.name} has no option {unknown[0]!r}; it has: {', '.join(spec.options) or 'none'}."
            )
        if self.weights and self.weights.info and bands != self.weights.info.bands:
            raise InputError(
                f"{self.weights.path} holds weights for {self.weights.info.bands} bands, not {bands}."
            )
        takes_bands = "bands" in inspect.signature(spec.build).parameters
        model = spec.build(**({"bands": bands} if takes_bands else {}), **self.options)
        if not isinstance(model, nn.Module):
            raise InputError(f"The builder of {spec.name} returned {type(model).__name__}, not an nn.Module.")
        if self.weights:
            self.weights.load_into(model, f"{self.label} with {bands} bands")
        return model

    def with_weights(self, weights: Weights) -> "Choice":
        """hsbench's own files also settle the options."""
        if weights.info is None:
            return replace(self, weights=weights)
        if weights.info.model != self.spec.name:
            raise InputError(
                f"{weights.path} holds weights for {weights.info.model}, not for {self.spec.name}."
            )
        trained = self.spec.options | weights.info.options
        for key, value in self.options.items():
            if key in trained and trained[key] != value:
                raise InputError(f"{weights.path} was trained with {key}={trained[key]}, not {value}.")
        defaults = self.spec.options
        changed = {
            key: value for key, value in trained.items() if key not in defaults or defaults[key] != value
        }
        return replace(self, options=changed | self.options, weights=weights)

    def with_pretrained_weights(self) -> "Choice":
        name, file = self.spec.name, pretrained_file(self.spec.name)
        if file is None:
            extras = " --vary-masks --shot-noise" if self.spec.task == "cassi" else ""
            raise InputError(
                f"hsbench ships no weights for {name}. Train them with: hsbench train --models {name} "
                f"--dataset cave --preset quick --steps 50000 --validation 3{extras}"
            )
        return replace(self.with_weights(read_weights(file)), pretrained=True)

    def ready_for_use(self) -> "Choice":
        """For commands that do not train: a network without `--weights` takes the shipped ones."""
        return self if self.weights or not needs_weights(self.build()) else self.with_pretrained_weights()


def needs_weights(model: nn.Module) -> bool:
    return next(model.parameters(), None) is not None or hasattr(model, "fit")


def create_model(name: str, bands: int | None = None, pretrained: bool = False, **options: Any) -> nn.Module:
    """Build a registered model. It is called as `model(rgb)` or `model(measurement, operator)`.

    `bands` defaults to 31 for the rgb task and 28 for cassi. `pretrained` loads the shipped weights.
    """
    choice = Choice(model_spec(name), options)
    return choice.with_pretrained_weights().build(bands).eval() if pretrained else choice.build(bands)
