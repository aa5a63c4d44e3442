"""From settings to a trained network: the one function that the rest of hsbench calls."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas
from torch import Tensor, nn

from hsbench.atomic import write_text
from hsbench.data.dataset import Scene
from hsbench.errors import InputError
from hsbench.execution import Execution
from hsbench.interrupts import deferring_interrupts
from hsbench.models.registry import ModelSpec
from hsbench.progress import say
from hsbench.results import CurvePoint
from hsbench.settings.training import TrainingSettings
from hsbench.tasks import Task
from hsbench.training.checkpoint import History, read_checkpoint
from hsbench.training.logs import check_tensorboard, console_log, tensorboard_log
from hsbench.training.loop import Diverged, Loop, Stopped, Watcher
from hsbench.training.losses import describe_loss
from hsbench.training.patches import patch_source
from hsbench.training.presets import check_patch_fits, format_1_recipe, recipe_for
from hsbench.training.recipe import Recipe, size_label
from hsbench.training.stepper import Stepper
from hsbench.training.world import World

CHECKPOINT, CURVE, TENSORBOARD = "checkpoint.pt", "curve.csv", "tensorboard"  # all that `train` writes
CURVE_POINTS = 100

# A learning rate's trial takes this share of the budget, and is scored on this share of the training scenes.
TRIAL_SHARE = 0.15
_FEWEST_TRIAL_STEPS = 20
_MOST_TRIAL_SCENES = 3


@dataclass(frozen=True)
class Outcome:
    model: nn.Module  # with its final weights, in evaluation mode
    best_weights: dict[str, Tensor] | None  # by the validation scenes
    curve: list[CurvePoint]
    fields: dict[str, Any]  # of the result row


def check_request(settings: TrainingSettings, task: Task, scenes: Sequence[Scene]) -> None:
    """Refuse, before any model trains, what would fail for all of them."""
    if settings.patch and scenes:
        check_patch_fits(settings.patch, task.largest_patch(scenes))
    if len(settings.rates) > 1 and len(scenes) == 1 and not settings.validation:
        raise InputError("Trying several values of `lr` needs a second training scene to score them on.")
    if settings.tensorboard:
        check_tensorboard()


@dataclass
class Trainer:
    """One model and one seed."""

    build: Callable[[], nn.Module]  # gives the same new model on the device each time
    spec: ModelSpec
    label: str
    task: Task
    scenes: Sequence[Scene]  # to train on
    settings: TrainingSettings  # with a preset
    seed: int
    execution: Execution
    score: Callable[[nn.Module, Sequence[Scene]], float]  # mean PSNR
    validation: Sequence[Scene] = ()
    world: World = field(default_factory=World)
    folder: Path | None = None  # for the checkpoint and logs; without one, nothing is written
    from_scratch: bool = True  # `build` loads no weights
    format_1: bool = False  # the run's folder is of that version, and keeps to the recipes of its time
    watchers: Sequence[Watcher] = ()
    stop: threading.Event | None = None  # set it to save and raise `Stopped`; by default, Ctrl-C does

    def train(self) -> Outcome:
        """Resumes from the folder's checkpoint. The caller deletes that once it has stored the outcome."""
        checkpoint = self.folder and self.folder / CHECKPOINT
        stored = self.world.lead(lambda: read_checkpoint(checkpoint)) if checkpoint else None
        model = self.build()
        recipe = self._recipe(model, stored)
        if stored is None and len(self.settings.rates) > 1:
            recipe = replace(recipe, lr=self._best_rate(recipe))
            model = self.build()
        while True:
            try:
                return self._train(model, recipe, checkpoint, stored)
            except Diverged:
                # A short trial can miss that its rate is too high for a long training.
                if not (lower := [rate for rate in self.settings.rates if rate < recipe.lr]):
                    raise
            say(f"{self.label} diverged at a rate of {recipe.lr:g}, and starts again at {lower[-1]:g}.")
            model, recipe, stored = self.build(), replace(recipe, lr=lower[-1]), None

    def _train(
        self, model: nn.Module, recipe: Recipe, checkpoint: Path | None, stored: dict[str, Any] | None
    ) -> Outcome:
        with ExitStack() as logs:
            loop = self._loop(model, recipe, self.scenes)
            loop.checkpoint, loop.checkpoint_seconds = checkpoint, self.settings.checkpoint_seconds
            if self.validation:
                loop.validate = lambda network: self.score(network, self.validation)
            loop.watchers = list(self.watchers)
            if self.settings.tensorboard and self.folder:
                loop.watchers.append(logs.enter_context(tensorboard_log(self.folder / TENSORBOARD)))
            history = self._run(loop, self.label, stored)
        table = _curve_table(history)
        if folder := self.folder:
            self.world.lead(lambda: write_text(folder / CURVE, pandas.DataFrame(table).to_csv(index=False)))
        curve = [CurvePoint(row["step"], row["loss"], row["lr"], row["validation_psnr"]) for row in table]
        return Outcome(model, history.best_weights, curve, self._fields(model, recipe, history))

    def _recipe(self, model: nn.Module, stored: dict[str, Any] | None) -> Recipe:
        spec, settings, largest = self.spec, self.settings, self.task.largest_patch(self.scenes)
        if stored and "recipe" in stored:
            recipe = Recipe(**stored["recipe"])
        elif stored or self.format_1:
            recipe = format_1_recipe(spec, settings, largest)
        else:
            own_optimizer = hasattr(model, "make_optimizer")
            recipe = recipe_for(
                spec, settings, largest, self.execution.device, self.world.size, own_optimizer
            )
        if recipe.batch_size < self.world.size:
            raise InputError(
                f"A batch of {recipe.batch_size} cannot be shared by {self.world.size} processes."
            )
        return recipe

    def _loop(self, model: Any, recipe: Recipe, scenes: Sequence[Scene]) -> Loop:
        if recipe.quick_start and self.from_scratch and hasattr(model, "quick_start"):
            model.quick_start()
        stepper = Stepper(model, self.task, recipe, self.seed, self.execution, self.world, self.spec.built_in)
        source = patch_source(scenes, self.task.planes, self.execution.device)
        # With no lower rate to turn to, a training that may yet recover is worth more than none.
        has_lower_rate = any(rate < recipe.lr for rate in self.settings.rates)
        return Loop(stepper, source, micro_batch=self.settings.micro_batch, ends_on_explosion=has_lower_rate)

    def _run(self, loop: Loop, label: str, stored: dict[str, Any] | None = None) -> History:
        with ExitStack() as context:
            loop.watchers = [*loop.watchers, context.enter_context(console_log(label))]
            loop.stop = self.stop or context.enter_context(deferring_interrupts())
            try:
                return loop.run(stored)
            except Stopped as stopped:
                say(f"{label}: {stopped}.")
                raise

    def _best_rate(self, recipe: Recipe) -> float:
        """Each rate gets a short training of its own, with the whole schedule, from the same weights."""
        scenes, held_back = self.scenes, self.validation
        if not held_back:
            count = min(math.ceil(TRIAL_SHARE * len(scenes)), _MOST_TRIAL_SCENES)
            shuffled = [scenes[index] for index in np.random.default_rng(0).permutation(len(scenes))]
            held_back, scenes = shuffled[:count], shuffled[count:]
        if recipe.seconds:
            short = replace(recipe, seconds=TRIAL_SHARE * recipe.seconds)
        else:
            steps = max(round(TRIAL_SHARE * recipe.steps), _FEWEST_TRIAL_STEPS)
            short = replace(recipe, steps=min(steps, recipe.steps))
        scores = {}
        for rate in self.settings.rates:
            with suppress(Diverged):
                scores[rate] = self._try(replace(short, lr=rate), scenes, held_back)
            self.execution.release_memory()
            outcome = f"{scores[rate]:.2f} dB on held-back scenes" if rate in scores else "diverged"
            say(f"{self.label} at a rate of {rate:g}: {outcome}.")
        if not scores:
            raise InputError("Training diverged at every rate; try a lower `lr`.")
        return max(scores, key=scores.__getitem__)

    def _try(self, recipe: Recipe, scenes: Sequence[Scene], held_back: Sequence[Scene]) -> float:
        model = self.build()
        self._run(self._loop(model, recipe, scenes), f"{self.label} at {recipe.lr:g}")
        try:
            return self.world.lead(lambda: self.score(model, held_back))
        except InputError as error:  # finite weights can still overflow on a whole scene
            if "NaN" not in str(error):
                raise
            raise Diverged(str(error)) from error

    def _fields(self, model: nn.Module, recipe: Recipe, history: History) -> dict[str, Any]:
        rates = self.settings.rates
        return {
            "steps": history.steps,
            "minutes": self.settings.minutes,
            "batch_size": recipe.batch_size,
            "micro_batch": history.micro_batch,
            "patch_size": size_label(recipe.patch),
            "lr": recipe.lr,
            "lr_tried": ",".join(f"{rate:g}" for rate in rates) if len(rates) > 1 else "",
            "loss": describe_loss(model, recipe),
            "optimizer": "the model's own" if hasattr(model, "make_optimizer") else recipe.optimizer,
            "clip": recipe.clip or None,
            "ema": recipe.ema or None,
            "world_size": self.world.size,
            "best_step": history.best_step,
            "explosion_step": history.explosion_step,
            "train_seconds": history.train_seconds,
            "data_seconds": history.data_seconds,
        }


def _curve_table(history: History) -> list[dict[str, Any]]:
    """Means over each hundredth of the training, with a column for each named term of the loss."""
    evenly = (math.ceil(history.steps * part / CURVE_POINTS) for part in range(CURVE_POINTS + 1))
    return [
        {
            "step": end,
            "loss": fmean(history.losses[start:end]),
            "lr": history.rates[end - 1],
            "validation_psnr": history.validation_psnr.get(end),
        }
        | {f"term_{name}": fmean(values[start:end]) for name, values in history.terms.items()}
        for start, end in pairwise(sorted({*evenly, *history.validation_psnr}))
    ]
