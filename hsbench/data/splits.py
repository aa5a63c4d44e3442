"""Which scenes train and which are scored."""

from pathlib import Path

from hsbench.data.sources import Source


def assign_sides(sources: list[Source], split: Path | None, seed: int) -> list[Source]:
    return sources
