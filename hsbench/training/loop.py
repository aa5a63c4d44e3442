"""The training loop of `train` and `run`."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
from torch import Tensor, nn

from hsbench.errors import InputError
from hsbench.progress import console, progress_bar, say
from hsbench.training.checkpoint import History, read_checkpoint, restore, save_checkpoint
from hsbench.training.patches import PatchSource, batches
from hsbench.training.stepper import Stepper

VALIDATIONS = 10  # spread evenly over a run
_GPU_STEPS_PER_CHECK = 10  # reading the loss waits for the device


@dataclass
class Training:
    label: str
    model: nn.Module
    stepper: Stepper
    source: PatchSource
    checkpoint: Path
    checkpoint_seconds: float = 60.0
    micro_batch: int | None = None
    validate: Callable[[nn.Module], float] | None = None  # PSNR on held-back scenes

    def run(self) -> History:
        """Train to the recipe's last step, from the checkpoint if there is one."""
        stepper, recipe, world = self.stepper, self.stepper.recipe, self.stepper.world
        device = stepper.execution.device
        history = self._resume()
        first = len(history.losses)
        milestones = {math.ceil(recipe.steps * part / VALIDATIONS) for part in range(1, VALIDATIONS + 1)}
        steps_per_check = _GPU_STEPS_PER_CHECK if device.type == "cuda" else 1
        unchecked: list[Tensor] = []
        checks, saved_at = 0, time.monotonic()
        self.model.train()
        with (
            closing(
                batches(self.source, recipe, stepper.seed, world.share(recipe.batch_size), first, device)
            ) as data,
            progress_bar(f"Training {self.label}", recipe.steps, first) as advance,
            _deferred_signals() as interrupted,
        ):
            clock = time.monotonic()
            for step in range(first + 1, recipe.steps + 1):
                asked = time.monotonic()
                batch = next(data)
                history.data_seconds += time.monotonic() - asked
                unchecked.append(stepper.step(step - 1, *batch))
                if step % steps_per_check and step not in milestones:
                    continue

                # One exchange makes all ranks agree on the losses, and on whether to stop or save.
                flags = [interrupted.is_set(), time.monotonic() - saved_at >= self.checkpoint_seconds]
                shared = torch.cat([torch.stack(unchecked), torch.tensor(flags, device=device)])
                *losses, stop, save = world.sum(shared).tolist()
                unchecked.clear()
                self._record(history, losses, time.monotonic() - clock)
                advance(len(losses), f"loss {losses[-1]:.4g}")
                if (checks := checks + 1) == 2:  # the first steps include warm-up
                    remaining = (time.monotonic() - clock) / len(losses) * (recipe.steps - step)
                    say(f"Training {self.label}: about {timedelta(seconds=math.ceil(remaining))} to go.")
                if step in milestones:
                    self._pass_milestone(history)
                if stop or save or step == recipe.steps:
                    self._check_weights(history)
                if stop or save:
                    world.lead(lambda: save_checkpoint(self.checkpoint, history, self._parts()))
                    saved_at = time.monotonic()
                if stop:
                    say(f"{self.label}: stopped and saved after step {step}.")
                    raise KeyboardInterrupt
                clock = time.monotonic()
        self.model.zero_grad()
        self.model.eval()
        return history

    def _parts(self) -> dict[str, object]:
        optimizers = {f"optimizer {index}": each for index, each in enumerate(self.stepper.optimizers)}
        return {"model": self.model, "scaler": self.stepper.scaler, **optimizers}

    def _resume(self) -> History:
        world = self.stepper.world
        stored = world.lead(lambda: read_checkpoint(self.checkpoint))
        if stored is None:
            history = History(math.ceil(self.stepper.recipe.batch_size / world.size))
        else:
            history = restore(stored, self._parts())
            say(f"{self.label}: resuming after step {len(history.losses)}.")
        self.stepper.micro_batch = min(
            self.micro_batch or history.micro_batch, self.stepper.recipe.batch_size
        )
        return history

    def _record(self, history: History, losses: list[float], seconds: float) -> None:
        for loss in losses:
            if not math.isfinite(loss):
                raise self._diverged(f"The loss is {loss} at step {len(history.losses) + 1}")
            history.losses.append(loss)
        history.train_seconds += seconds
        history.micro_batch = self.stepper.micro_batch

    def _check_weights(self, history: History) -> None:
        """A finite loss can still have had an infinite gradient."""
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise self._diverged(f"The weights are not finite after step {len(history.losses)}")

    def _diverged(self, what: str) -> InputError:
        kept = f" The last good checkpoint is {self.checkpoint}." if self.checkpoint.exists() else ""
        return InputError(f"{what}; try a lower --lr, another --loss, or --dtype float32.{kept}")

    def _pass_milestone(self, history: History) -> None:
        step, steps = len(history.losses), self.stepper.recipe.steps
        recent = history.losses[-math.ceil(steps / VALIDATIONS) :]
        line = f"{self.label}: step {step}/{steps}, loss {sum(recent) / len(recent):.4g}"
        if validate := self.validate:
            self._check_weights(history)
            psnr = self.stepper.world.lead(lambda: validate(self.model.eval()))
            self.model.train()
            if psnr > max(history.validation_psnr.values(), default=-math.inf):
                history.best_step = step
                history.best_weights = {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
            history.validation_psnr[step] = psnr
            line += f", validation PSNR {psnr:.2f} dB"
        if validate or (steps > VALIDATIONS and not console.is_terminal):  # a log file has no progress bar
            say(line)


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Hold Ctrl-C and SIGTERM back until a step has ended and can be saved."""
    received = threading.Event()

    def note(number: int, frame: object) -> None:
        # torchrun repeats the terminal's signal, so only a single process takes a second one as impatience.
        if received.is_set() and not torch.distributed.is_initialized():
            raise KeyboardInterrupt
        received.set()

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received.is_set():  # it came after the last step
        raise KeyboardInterrupt
