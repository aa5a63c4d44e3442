"""Data sets by name, made ready for a task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hsbench.data.dataset import Dataset
from hsbench.data.preparation import prepare
from hsbench.data.sources import cave, demo

_FINDERS = {"demo": demo.find, "cave": cave.find}


def load_dataset(
    name_or_dir: str,
    task: str,
    *,
    data: Path | None = None,
    split: Path | None = None,
    response: Path | None = None,
    seed: int = 0,
    hints: Mapping[str, Any] | None = None,
) -> Dataset:
    return prepare(_FINDERS[name_or_dir](data), task, None)
