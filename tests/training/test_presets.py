import pytest
import torch

from hsbench import InputError, Recipe, list_models
from hsbench.models.registry import model_spec
from hsbench.settings import TrainingSettings
from hsbench.training.losses import CRITERIA
from hsbench.training.presets import learning_rate, recipe_for


@pytest.mark.parametrize("task", ["rgb", "cassi"])
def test_quick_gives_a_tasks_models_one_budget(task):
    recipes = [
        recipe_for(model_spec(name), TrainingSettings("quick"), 512) for name in list_models(task=task)
    ]
    assert (
        len({(r.steps, r.batch_size, r.patch_size, r.loss, r.augment, r.mosaic, r.schedule) for r in recipes})
        == 1
    )


def test_paper_is_the_models_own_recipe_under_the_users_overrides():
    recipe = recipe_for(model_spec("tcssa"), TrainingSettings("paper", steps=7), 512)
    assert recipe == Recipe(7, 20, 128, 4e-4, loss="mrae", betas=(0.9, 0.99))


def test_a_patch_is_never_changed_for_one_model():
    with pytest.raises(InputError, match="256x256 pixels only"):
        recipe_for(model_spec("dauhst_3stg"), TrainingSettings("quick", patch_size=64), 512)
    with pytest.raises(InputError, match="--patch-size 100"):
        recipe_for(model_spec("tcssa"), TrainingSettings("paper"), 100)


@pytest.mark.parametrize("schedule", ["cosine", "halving", "constant"])
def test_schedules_match_torchs(schedule):
    optimizer = torch.optim.SGD([torch.zeros(1)], 4e-4)
    schedulers = torch.optim.lr_scheduler
    scheduler = {
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, 60, 1e-6),
        "halving": lambda: schedulers.StepLR(optimizer, 10, 0.5),
        "constant": lambda: schedulers.ConstantLR(optimizer, 1),
    }[schedule]()
    for step in range(60):
        assert learning_rate(Recipe(60, schedule=schedule), step) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_warm_up_rises_linearly():
    recipe = Recipe(100, lr=1, schedule="constant", warmup=0.04)
    assert [learning_rate(recipe, step) for step in range(5)] == [0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("error", [0.0, 0.1])
def test_losses_have_bounded_gradients_on_black_targets(name, error):
    prediction = torch.full((10,), error, requires_grad=True)
    CRITERIA[name](prediction, torch.zeros(10)).backward()
    assert prediction.grad.abs().sum() <= 20.001


def test_mrae_is_relative_above_its_floor():
    assert CRITERIA["mrae"](torch.tensor([0.6, 0.01]), torch.tensor([0.5, 0.0])) == pytest.approx(0.2)
