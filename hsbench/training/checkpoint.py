"""The state from which training resumes."""

import io
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hsbench.atomic import atomic_path
from hsbench.errors import InputError, check_format_version
from hsbench.training.recipe import Recipe
from hsbench.training.schedule import learning_rate

FORMAT_VERSION = 2  # 1 lacks the recipe, and the history's rates and terms

# A loss has exploded once it is this many times the largest of the first steps'.
_EXPLOSION, _FIRST_STEPS = 100, 20


@dataclass
class History:
    """What training has done so far. Lists have an entry for each finished step."""

    micro_batch: int
    losses: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    terms: dict[str, list[float]] = field(default_factory=dict)  # of a loss that names them
    validation_psnr: dict[int, float] = field(default_factory=dict)  # by step
    best_step: int | None = None
    best_weights: dict[str, Tensor] | None = None
    train_seconds: float = 0.0
    data_seconds: float = 0.0
    explosion_step: int | None = None  # the first; the loss can recover while some inputs still overflow

    @property
    def steps(self) -> int:
        return len(self.losses)

    def add_step(self, terms: dict[str, float], rate: float) -> None:
        """A term counts as 0 in steps that lack it."""
        if terms.keys() != {"loss"}:
            for name in [name for name in terms if name not in self.terms]:
                self.terms[name] = [0.0] * self.steps
        for name, values in self.terms.items():
            values.append(terms.get(name, 0.0))
        self.losses.append(sum(terms.values()))
        self.rates.append(rate)
        if self.losses[-1] > _EXPLOSION * max(map(abs, self.losses[:_FIRST_STEPS])):
            self.explosion_step = self.explosion_step or self.steps


def save_checkpoint(path: Path, recipe: Recipe, history: History, parts: dict[str, Any]) -> None:
    """`parts` have state dicts. There is no random state: every step reseeds from its own number."""
    states = {name: part.state_dict() for name, part in parts.items()}
    stored = {"format_version": FORMAT_VERSION, "recipe": asdict(recipe), "history": vars(history)}
    content = io.BytesIO()  # Python's own write reports a full disk as such; torch's does not
    torch.save(stored | {"states": states}, content)
    with atomic_path(path) as scratch:
        scratch.write_bytes(content.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        version = stored["format_version"]
    except Exception as error:
        raise InputError(f"{path} is damaged; delete it to train this model from the start.") from error
    check_format_version(path, version, FORMAT_VERSION)
    return stored


def restore(stored: dict[str, Any], recipe: Recipe, parts: dict[str, Any]) -> History:
    for name, part in parts.items():
        part.load_state_dict(stored["states"][name])
    history = History(**stored["history"])
    if stored["format_version"] == 1:
        history.rates = [learning_rate(recipe, step, recipe.steps) for step in range(history.steps)]
    return history
