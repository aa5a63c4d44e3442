"""The training loop. It prints nothing and touches no signal, so it runs on any thread."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from hsbench.errors import InputError
from hsbench.training.averaging import WeightAverage
from hsbench.training.batches import batches
from hsbench.training.checkpoint import History, restore, save_checkpoint
from hsbench.training.losses import Terms
from hsbench.training.patches import PatchSource
from hsbench.training.schedule import learning_rate, planned_steps
from hsbench.training.stepper import Stepper

MILESTONES = 10  # spread evenly over a run; each has a validation
_GPU_STEPS_PER_CHECK = 10  # reading the loss waits for the device


class Stopped(KeyboardInterrupt):
    """Training ended early, as its `stop` event asked. Its checkpoint is saved."""


class Diverged(InputError):
    """The loss or the weights are no longer finite, or the loss exploded."""


@dataclass(frozen=True)
class Progress:
    """What watchers are told: before the first step, and after every few."""

    history: History
    planned_steps: int  # an estimate, in a budget of time
    new_steps: int = 0  # since the last report
    milestone: bool = False


Watcher = Callable[[Progress], None]


@dataclass
class Loop:
    stepper: Stepper
    source: PatchSource
    checkpoint: Path | None = None
    checkpoint_seconds: float = 60.0
    micro_batch: int | None = None  # the user's
    ends_on_explosion: bool = False
    validate: Callable[[nn.Module], float] | None = None  # PSNR on held-back scenes
    watchers: Sequence[Watcher] = ()
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.model, self.recipe, self.world = self.stepper.model, self.stepper.recipe, self.stepper.world
        self.average = WeightAverage(self.model, self.recipe.ema) if self.recipe.ema else None

    def run(self, stored: dict[str, Any] | None = None) -> History:
        """Train to the end of the budget, from a `stored` checkpoint if there is one."""
        stepper, recipe, world = self.stepper, self.recipe, self.world
        history = self._resume(stored)
        step, planned = history.steps, planned_steps(recipe, history.steps, history.train_seconds)
        passed = MILESTONES * step // planned
        self._tell(Progress(history, planned))
        samples = world.share(recipe.batch_size)
        self.model.train()
        read = partial(batches, self.source, recipe, stepper.seed, samples, step, stepper.execution.device)
        if recipe.seconds and step < planned:  # compiling is no part of the budget
            with closing(read()) as data:
                stepper.rehearse(step, next(data))
        with closing(read()) as data:
            saved_at = time.monotonic()
            while step < planned:
                began, rates, losses = time.monotonic(), [], []
                for number in range(step, self._next_check(step, planned)):
                    asked = time.monotonic()
                    batch = next(data)
                    history.data_seconds += time.monotonic() - asked
                    rates.append(learning_rate(recipe, number, planned))
                    losses.append(stepper.step(number, batch, rates[-1]))
                    if self.average:
                        self.average.update(number + 1)
                stop, save = self._record(history, losses, rates, began, saved_at)
                step, planned = history.steps, planned_steps(recipe, history.steps, history.train_seconds)
                milestone = MILESTONES * step // planned > passed or step == planned
                passed = max(passed, MILESTONES * step // planned)
                if stop or save or milestone:
                    self._check_weights(history)
                if milestone and self.validate:
                    self._validate(history, self.validate)
                self._tell(Progress(history, planned, len(losses), milestone))
                if stop or save:
                    world.lead(lambda: self._save(history))
                    saved_at = time.monotonic()
                if stop:
                    raise Stopped(f"stopped {'and saved ' if self.checkpoint else ''}after step {step}")
        if self.average:
            self.average.swap()
        self.model.zero_grad()
        self.model.eval()
        return history

    def _next_check(self, step: int, planned: int) -> int:
        """The step after which losses are next read. Milestones fall on such steps."""
        if self.stepper.execution.device.type != "cuda":
            return step + 1
        stride = _GPU_STEPS_PER_CHECK
        if self.recipe.seconds:  # often enough to end on time
            stride = max(1, min(stride, step, planned // 100))
        return min(step + stride, math.ceil(planned * (MILESTONES * step // planned + 1) / MILESTONES))

    def _parts(self) -> dict[str, object]:
        parts = {f"optimizer {index}": each for index, each in enumerate(self.stepper.optimizers)}
        average = {"average": self.average} if self.average else {}
        return {"model": self.model, "scaler": self.stepper.scaler, **parts, **average}

    def _resume(self, stored: dict[str, Any] | None) -> History:
        share = math.ceil(self.recipe.batch_size / self.world.size)
        history = restore(stored, self.recipe, self._parts()) if stored else History(share)
        self.stepper.micro_batch = history.micro_batch = min(self.micro_batch or history.micro_batch, share)
        return history

    def _save(self, history: History) -> None:
        if self.checkpoint:
            save_checkpoint(self.checkpoint, self.recipe, history, self._parts())

    def _tell(self, progress: Progress) -> None:
        for watcher in self.watchers if self.world.rank == 0 else ():
            watcher(progress)

    def _record(
        self, history: History, losses: list[Terms], rates: list[float], began: float, saved_at: float
    ) -> tuple[bool, bool]:
        """One exchange makes all ranks agree on the losses, the time, and whether to stop or to save."""
        values = [{name: term.item() for name, term in terms.items()} for terms in losses]
        now = time.monotonic()
        mine = values, now - began, self.stop.is_set(), now - saved_at >= self.checkpoint_seconds
        shares, seconds, stop, save = zip(*self.world.gather(mine), strict=True)
        for rate, *step_shares in zip(rates, *shares, strict=True):
            terms: Any = Counter()
            for share in step_shares:
                terms.update(share)
            if not math.isfinite(terms.total()):
                raise self._diverged(f"The loss is {terms.total()} at step {history.steps + 1}")
            history.add_step(terms, rate)
            if self.ends_on_explosion and history.explosion_step:
                raise self._diverged(f"The loss exploded at step {history.explosion_step}")
        history.train_seconds += seconds[0]
        history.micro_batch = self.stepper.micro_batch
        return any(stop), any(save)

    def _check_weights(self, history: History) -> None:
        """A finite loss can still have had an infinite gradient."""
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise self._diverged(f"The weights are not finite after step {history.steps}")

    def _diverged(self, what: str) -> Diverged:
        saved = self.checkpoint and self.checkpoint.exists()
        kept = f" The last good checkpoint is {self.checkpoint}." if saved else ""
        return Diverged(f"{what}; try a lower `lr`, another `loss`, or `dtype=float32`.{kept}")

    def _validate(self, history: History, validate: Callable[[nn.Module], float]) -> None:
        with self.average.in_model() if self.average else nullcontext():
            psnr = self.world.lead(lambda: validate(self.model.eval()))
            if psnr > max(history.validation_psnr.values(), default=-math.inf):
                history.best_step = history.steps
                history.best_weights = {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
        self.model.train()
        history.validation_psnr[history.steps] = psnr
