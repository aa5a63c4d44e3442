"""The state from which training resumes."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hsbench.atomic import atomic_path
from hsbench.errors import InputError, check_format_version

FORMAT_VERSION = 1


@dataclass
class History:
    """What training has done so far."""

    micro_batch: int
    losses: list[float] = field(default_factory=list)  # one for each finished step
    validation_psnr: dict[int, float] = field(default_factory=dict)  # by step
    best_step: int | None = None
    best_weights: dict[str, Tensor] | None = None
    train_seconds: float = 0.0
    data_seconds: float = 0.0


def save_checkpoint(path: Path, history: History, parts: dict[str, Any]) -> None:
    """`parts` have state dicts. There is no random state: every step reseeds from its own number."""
    states = {name: part.state_dict() for name, part in parts.items()}
    content = io.BytesIO()  # Python's own write reports a full disk as such; torch's does not
    torch.save({"format_version": FORMAT_VERSION, "history": vars(history), "states": states}, content)
    with atomic_path(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path} is damaged; delete it to train this model from the start.") from error
    check_format_version(path, stored["format_version"], FORMAT_VERSION)
    return stored


def restore(stored: dict[str, Any], parts: dict[str, Any]) -> History:
    for name, part in parts.items():
        part.load_state_dict(stored["states"][name])
    return History(**stored["history"])
