"""Rivals for the rgb task."""

from hsbench.models.registry import Recipe

# For the rivals whose own recipe is not known: the one by which the TCSSA paper trains them.
TCSSA_RECIPE = Recipe(steps=100_000, betas=(0.9, 0.99))
