"""The budgets that models are trained and tested under."""

import math
from dataclasses import replace

from hsbench.errors import InputError
from hsbench.models.registry import ModelSpec, Recipe
from hsbench.settings import TrainingSettings

SMOKE_PATCH = 16
SMOKE_TEST_CROP = 48
FINAL_LR = 1e-6

# Steps, batch and patch. CASSI patches are whole masks, the only size that DAUHST takes.
_QUICK = {"rgb": (2000, 16, 64), "cassi": (1000, 4, 256)}


def recipe_for(spec: ModelSpec, settings: TrainingSettings, largest_patch: int) -> Recipe:
    """The preset's recipe with the user's overrides. `largest_patch` is what every training scene allows."""
    recipe = spec.recipe
    if settings.preset != "paper":
        smoke = (3, 2, spec.nearest_size(SMOKE_PATCH))
        steps, batch_size, patch_size = smoke if settings.preset == "smoke" else _QUICK[spec.task]
        patch_size = min(patch_size, largest_patch)
        recipe = Recipe(steps, batch_size, patch_size, recipe.lr, loss="l1", betas=recipe.betas, warmup=0.02)
    overrides = {
        name: getattr(settings, name)
        for name in ("steps", "batch_size", "patch_size", "lr", "loss", "optimizer")
    }
    recipe = replace(recipe, **{name: value for name, value in overrides.items() if value is not None})
    check_patch_fits(recipe.patch_size, largest_patch)
    spec.check_size((recipe.patch_size, recipe.patch_size), "training patches")
    return recipe


def check_patch_fits(patch_size: int, largest_patch: int) -> None:
    if patch_size > largest_patch:
        raise InputError(
            f"Patches of {patch_size} pixels do not fit the smallest training scene or the mask; "
            f"give --patch-size {largest_patch} or less."
        )


def learning_rate(recipe: Recipe, step: int) -> float:
    """The rate of the step that follows `step` finished ones."""
    done = step / recipe.steps
    rate = recipe.lr
    if recipe.schedule == "cosine":
        final = min(FINAL_LR, rate)
        rate = final + (rate - final) * (1 + math.cos(math.pi * done)) / 2
    elif recipe.schedule == "halving":
        rate *= 0.5 ** (6 * step // recipe.steps)
    return rate * min(1, (step + 1) / max(1, recipe.warmup * recipe.steps))
