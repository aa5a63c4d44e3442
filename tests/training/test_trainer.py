"""Training from Python: budgets, rates, averages, named terms, and what may be split."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from hsbench import InputError, create_model
from hsbench.execution import Execution
from hsbench.training.loop import Stopped
from support.own_models import Unmix, tiny
from support.training import Level, trainer


def test_named_terms_are_summed_and_logged(scenes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class TwoTerms(Level):
        def training_loss(self, inputs, target, criterion):
            return {"slope": self.level, "fixed": torch.tensor(3.0)}

    outcome = trainer(
        scenes, TwoTerms, tmp_path, steps=4, lr="1", clip=0, tensorboard=True, validation="1"
    ).train()
    levels = [0, -1, -2, -2 - 2 / 2.4]  # the rate is 1, and falls over the last 2.4 steps
    assert [point.loss for point in outcome.curve] == pytest.approx([3 + x for x in levels], abs=1e-6)
    curve = pandas.read_csv(tmp_path / "curve.csv")
    assert (list(curve.term_slope), set(curve.term_fixed)) == (pytest.approx(levels), {3})
    logs = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in logs.Scalars("terms/slope")] == pytest.approx(levels)
    assert [event.step for event in logs.Scalars("validation/psnr")] == [1, 2, 3, 4]


def test_a_loss_of_many_values_is_refused(scenes):
    class Unreduced(Level):
        def training_loss(self, inputs, target, criterion):
            return {"error": self(*inputs) - target}

    with pytest.raises(InputError, match="one value"):
        trainer(scenes, Unreduced, steps=1).train()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("clip", "moved"), [(0.25, 0.25), (0, 1), (5, 1)])
def test_clipping_bounds_the_true_gradient(scenes, clip, moved, dtype):
    job = trainer(scenes, Level, steps=1, lr="1", clip=clip)
    job.execution = Execution(torch.device("cpu"), dtype)
    assert job.train().model.level.item() == pytest.approx(-moved, rel=1e-5)


def test_the_result_is_the_moving_average_also_after_a_stop(scenes, tmp_path):
    levels = torch.tensor([-1, -2, -2 - 2 / 2.4, -2 - 3 / 2.4])
    weights = torch.tensor([1, 2, 4, 8]) / 15
    job = trainer(scenes, Level, tmp_path, steps=4, lr="1", clip=0, ema=0.5, validation="1")
    stop = threading.Event()
    watchers = [lambda progress: progress.history.steps == 1 and stop.set()]
    with ThreadPoolExecutor() as threads:
        with pytest.raises(Stopped, match="after step 2"):
            threads.submit(replace(job, stop=stop, watchers=watchers).train).result()
        outcome = threads.submit(job.train).result()
    assert outcome.model.level.item() == pytest.approx((levels @ weights).item())


def test_a_budget_of_time_is_kept_across_a_stop(scenes, tmp_path, monkeypatch):
    """On a clock that only the model advances: a minute to compile, 9 seconds, then 1 for each step."""
    now, calls = [0.0], count()
    monkeypatch.setattr("hsbench.training.loop.time", type("Clock", (), {"monotonic": lambda: now[0]}))

    class Slow(Level):
        def training_loss(self, inputs, target, criterion):
            now[0] += {0: 60, 1: 9}.get(next(calls), 1)
            return self.level

    job, stop = trainer(scenes, Slow, tmp_path, minutes=1, lr="1"), threading.Event()
    with pytest.raises(Stopped):
        replace(job, stop=stop, watchers=[lambda progress: now[0] > 90 and stop.set()]).train()
    now[0] += 1000  # the pause costs nothing
    outcome = job.train()
    assert (outcome.fields["train_seconds"], outcome.fields["steps"]) == (60, 52)
    rates = [point.lr for point in outcome.curve]
    assert max(rates) == 1
    assert rates[-1] < 0.05


def test_trials_pick_the_rate_on_scenes_that_they_did_not_train_on(scenes):
    job = trainer(scenes, lambda: nn.Conv2d(3, 6, 1), steps=20, lr="1e-7,3e-2,1e37")
    score, planes, events = job.score, job.task.planes, []
    job.task.planes = lambda scene: events.append(("cut", scene.name)) or planes(scene)
    job.score = lambda model, held: events.extend(("scored", s.name) for s in held) or score(model, held)
    outcome = job.train()
    assert (outcome.fields["lr"], outcome.fields["lr_tried"]) == (3e-2, "1e-07,0.03,1e+37")
    (held,) = {name for what, name in events if what == "scored"}
    last_trial = max(index for index, event in enumerate(events) if event[0] == "scored")
    assert ("cut", held) not in events[:last_trial]
    assert ("cut", held) in events[last_trial:]
    alone = trainer(scenes, lambda: nn.Conv2d(3, 6, 1), steps=20, lr="3e-2").train()
    assert torch.equal(outcome.model.weight, alone.model.weight)


class Cliff(Level):
    """The lower the better, until the loss overflows."""

    def training_loss(self, inputs, target, criterion):
        return self.level + (torch.inf if self.level < -100 else 0)


def test_a_rate_that_diverges_after_its_trial_gives_way_to_the_next_lower(scenes, tmp_path):
    job = trainer(scenes, Cliff, tmp_path, steps=100, lr="0.1,1,3", checkpoint_seconds=0)
    job.score = lambda model, _: -model.level.item()
    outcome = job.train()
    assert outcome.fields["lr"] == 1
    assert outcome.model.level == trainer(scenes, Cliff, steps=100, lr="1").train().model.level
    with pytest.raises(InputError, match="loss is inf"):
        trainer(scenes, Cliff, steps=100, lr="3").train()


class Spike(Level):
    """The lower the better, but for one finite leap of the loss, from which it recovers."""

    def training_loss(self, inputs, target, criterion):
        return self.level + (1e5 if -152 < self.level < -148 else 0)


def test_a_finite_explosion_gives_way_to_a_lower_rate_only_if_there_is_one(scenes):
    job = trainer(scenes, Spike, steps=100, lr="1,3")
    job.score = lambda model, _: -model.level.item()
    fields = job.train().fields
    assert (fields["lr"], fields["explosion_step"]) == (1, None)
    alone = trainer(scenes, Spike, steps=100, lr="3").train()
    leaps = [point.step for point in alone.curve if point.loss > 0]
    assert (alone.fields["steps"], alone.fields["explosion_step"]) == (100, leaps[0])


class Couple(nn.Module):
    def forward(self, x):
        return x / x.amax()


def cramped(*layers):
    """Runs out of memory beyond two patches."""
    model = nn.Sequential(nn.Conv2d(3, 6, 1), *layers)
    model.register_forward_pre_hook(lambda _, x: torch.empty(2**50) if len(x[0]) > 2 else None)
    return model


@pytest.mark.parametrize(
    ("layer", "loss"), [(nn.BatchNorm2d(6), "l1"), (Couple(), "l1"), (nn.Identity(), "rmse")], ids=str
)
def test_a_batch_is_not_split_unasked_where_that_changes_the_result(scenes, layer, loss):
    options = {"steps": 2, "batch_size": 4, "loss": loss}
    with pytest.raises(InputError, match="micro_batch=2"):
        trainer(scenes, lambda: cramped(layer), **options).train()
    assert (
        trainer(scenes, lambda: cramped(layer), micro_batch=2, **options).train().fields["micro_batch"] == 2
    )


def test_dropout_does_not_keep_a_batch_from_being_split(scenes):
    outcome = trainer(scenes, lambda: cramped(nn.Dropout()), steps=2, batch_size=4).train()
    assert outcome.fields["micro_batch"] == 2


def test_smoke_takes_whole_batches(scenes):
    assert trainer(scenes, lambda: nn.Conv2d(3, 6, 1), preset="smoke").train().fields["micro_batch"] == 2


@pytest.mark.parametrize(
    ("preset", "from_scratch", "options", "restarted", "own_loss"),
    [
        ("quick", True, {}, True, False),
        ("quick", False, {}, False, False),
        ("quick", True, {"penalty": "coded"}, True, True),
        ("paper", True, {}, False, True),
    ],
)
def test_only_quick_sets_aside_rdfnets_start_and_penalties(
    scenes, preset, from_scratch, options, restarted, own_loss
):
    def build():
        return create_model("rdfnet", 6, phases=2, branches=1, **options)

    job = trainer(scenes, build, task="cassi", preset=preset, steps=1, patch_size="2x8", lr="1e-9")
    outcome = replace(job, from_scratch=from_scratch).train()
    ours, authors = outcome.model.phase_list[0], job.build().phase_list[0]
    assert torch.allclose(ours.conv6.weight, authors.conv6.weight, atol=1e-6) != restarted
    assert (ours.conv6.bias.abs().max() < 1e-6) == restarted
    assert ours.t.item() == pytest.approx(0 if restarted else 1, abs=1e-6)
    assert outcome.fields["loss"].startswith("the model's own") == own_loss
    assert outcome.fields["patch_size"] == "2x8"


def test_what_lies_in_pixels_without_data_changes_nothing(scenes, tmp_path):
    valid = np.random.default_rng(0).random((24, 28)) < 0.8
    np.save(tmp_path / "valid.npy", valid)

    def weights(fill, marked):
        job = trainer(scenes, lambda: nn.Conv2d(3, 6, 1), steps=3)
        job.task.planes = lambda scene: (scene.rgb, np.where(valid, scene.cube, np.float32(fill)))
        job.scenes = [replace(s, valid_file=tmp_path / "valid.npy" if marked else None) for s in job.scenes]
        return job.train().model.weight

    assert torch.equal(weights(0, marked=True), weights(1, marked=True))
    assert not torch.equal(weights(0, marked=False), weights(1, marked=False))


@pytest.mark.parametrize(("task", "optimizer"), [("rgb", None), ("cassi", "muon")])
def test_a_format_1_checkpoint_ends_as_its_own_release_ended_it(scenes, tmp_path, task, optimizer):
    """That release wrote both files: the checkpoint after 3 of the 8 steps, and the last weights."""
    stored = Path(__file__).with_name("format_1")
    shutil.copy(stored / f"{task}.pt", tmp_path / "checkpoint.pt")
    network = partial(tiny if task == "rgb" else Unmix, 6)
    job = trainer(scenes, network, tmp_path, task, steps=8, lr="0.01", optimizer=optimizer)
    resumed, begun_anew = job.train(), replace(job, folder=None, format_1=True).train()
    for outcome in (resumed, begun_anew):
        torch.testing.assert_close(outcome.model.state_dict(), load_file(stored / f"{task}.safetensors"))
    assert [point.lr for point in resumed.curve] == [point.lr for point in begun_anew.curve]
