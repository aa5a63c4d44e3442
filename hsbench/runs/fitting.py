"""From a chosen model to its trained weights in the run's folder."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas
import torch
from torch import nn

from hsbench.atomic import write_text
from hsbench.errors import InputError, check_format_version
from hsbench.models.factory import Choice
from hsbench.models.registry import Recipe
from hsbench.models.weights import WeightsInfo, read_weights, save_weights
from hsbench.results import CurvePoint
from hsbench.runs.workload import Workload
from hsbench.settings import TrainingSettings
from hsbench.tasks import CassiTask
from hsbench.training.checkpoint import History
from hsbench.training.loop import Training
from hsbench.training.losses import MRAE_LOSS_FLOOR
from hsbench.training.presets import learning_rate
from hsbench.training.stepper import Stepper
from hsbench.training.world import World

FORMAT_VERSION = 1
CURVE_POINTS = 100
LAST, BEST, RECORD, CHECKPOINT = "last.safetensors", "best.safetensors", "training.json", "checkpoint.pt"


@dataclass
class Record:
    """How a finished training went. Its file is written last, and so marks the training as finished."""

    fields: dict[str, Any] = field(default_factory=dict)  # of the result row
    curve: list[CurvePoint] = field(default_factory=list)


@dataclass
class Fitting:
    choice: Choice
    workload: Workload
    settings: TrainingSettings
    world: World
    folder: Path
    command: str

    def resume_finished(self, model: nn.Module) -> Record | None:
        """Load the weights of an earlier, finished training."""
        path = self.folder / RECORD
        if not path.exists():
            return None
        stored = json.loads(path.read_text(encoding="utf-8"))
        check_format_version(path, stored["format_version"], FORMAT_VERSION)
        self.load(model, LAST)
        return Record(stored["fields"], [CurvePoint(**point) for point in stored["curve"]])

    def load(self, model: nn.Module, name: str) -> None:
        read_weights(self.folder / name).load_into(model, self.choice.label)

    def fit(self, model: Any) -> Record:
        model.fit(self.workload.training_pairs())
        return self._save(model, Record(), None)

    def train(self, model: nn.Module, recipe: Recipe, seed: int, validation_side: int | None) -> Record:
        workload, settings = self.workload, self.settings
        if recipe.batch_size < self.world.size:
            raise InputError(
                f"A batch of {recipe.batch_size} cannot be shared by {self.world.size} processes."
            )
        stepper = Stepper(
            model, workload.task, recipe, seed, workload.execution, self.world, self.choice.spec.built_in
        )
        training = Training(self.choice.label, model, stepper, workload.patches, self.folder / CHECKPOINT)
        training.checkpoint_seconds = settings.checkpoint_seconds
        # One DAUHST patch takes 3 GB, and a smoke test should fit any laptop.
        training.micro_batch = settings.micro_batch or (1 if settings.preset == "smoke" else None)
        if workload.validation:
            training.validate = lambda net: workload.score(net, workload.validation, validation_side)["psnr"]
        history = training.run()
        fields = {
            "steps": recipe.steps,
            "batch_size": recipe.batch_size,
            "micro_batch": history.micro_batch,
            "patch_size": recipe.patch_size,
            "lr": recipe.lr,
            "loss": _describe_loss(model, recipe.loss),
            "optimizer": "the model's own" if hasattr(model, "make_optimizer") else recipe.optimizer,
            "world_size": self.world.size,
            "best_step": history.best_step,
            "train_seconds": history.train_seconds,
            "data_seconds": history.data_seconds,
        }
        return self.world.lead(lambda: self._save(model, Record(fields, _curve(history, recipe)), history))

    def _save(self, model: nn.Module, record: Record, history: History | None) -> Record:
        save_weights(self.folder / LAST, model.state_dict(), self._info(record.fields.get("steps", 0)))
        if history and history.best_weights and history.best_step:
            save_weights(self.folder / BEST, history.best_weights, self._info(history.best_step))
        if record.curve:
            write_text(self.folder / "curve.csv", pandas.DataFrame(record.curve).to_csv(index=False))
        write_text(
            self.folder / RECORD, json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}) + "\n"
        )
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
        return record

    def _info(self, steps: int) -> WeightsInfo:
        choice, dataset, task = self.choice, self.workload.dataset, self.workload.task
        # Defaults are stored too, so that the file still builds the same network if they change.
        defaults = {k: v for k, v in choice.spec.options.items() if isinstance(v, bool | int | float | str)}
        info = WeightsInfo(
            model=choice.spec.name,
            options=defaults | choice.options,
            bands=dataset.bands,
            wavelengths=list(dataset.wavelengths) if dataset.wavelengths else None,
            dataset=dataset.name,
            scaling=dataset.scaling,
            rgb_scaling=dataset.rgb_scaling,
            input_source=task.input_source,
            dispersion=task.dispersion if isinstance(task, CassiTask) else None,
            scenes={scene.digest: f"{dataset.name}/{scene.name}" for scene in dataset.train},
            steps=steps,
            commands=[self.command],
        )
        if not (earlier := choice.weights and choice.weights.info):
            return info
        commands = [*earlier.commands, self.command]
        return replace(
            info, scenes=earlier.scenes | info.scenes, steps=earlier.steps + steps, commands=commands
        )


def fresh_model(choice: Choice, bands: int, seed: int, device: torch.device) -> nn.Module:
    torch.manual_seed(seed)  # built on the CPU, so every device starts from the same weights
    return choice.build(bands).to(device).eval()


def _describe_loss(model: nn.Module, loss: str) -> str:
    term = f"mrae (floor {MRAE_LOSS_FLOOR})" if loss == "mrae" else loss
    return f"the model's own, with {term}" if hasattr(model, "training_loss") else term


def _curve(history: History, recipe: Recipe) -> list[CurvePoint]:
    ends = sorted({math.ceil(recipe.steps * part / CURVE_POINTS) for part in range(CURVE_POINTS + 1)})
    return [
        CurvePoint(
            end,
            fmean(history.losses[start:end]),
            learning_rate(recipe, end - 1),
            history.validation_psnr.get(end),
        )
        for start, end in pairwise(ends)
    ]
