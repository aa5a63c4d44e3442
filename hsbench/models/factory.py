"""Models by name."""

from typing import Any

from torch import nn

from hsbench.models.registry import DEFAULT_BANDS, model_spec


def create_model(name: str, bands: int | None = None, pretrained: bool = False, **options: Any) -> nn.Module:
    spec = model_spec(name)
    return spec.build(bands=bands or DEFAULT_BANDS[spec.task], **options)
