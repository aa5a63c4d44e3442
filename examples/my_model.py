"""Your own model in hsbench: hsbench run --models examples/my_model.py:build,tcssa"""

from torch import nn


def build(bands: int, width: int = 32) -> nn.Module:
    """RGB to `bands` bands. `--model-option width=64` sets the keyword."""
    return nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(width, width, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(width, bands, 1),
    )
