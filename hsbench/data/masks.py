"""CASSI masks and measurements."""

from pathlib import Path

import numpy as np


def seeded_mask(rows: int, columns: int, seed: int) -> np.ndarray:
    """A binary mask, half open. Each row has its own generator, so a larger mask extends a smaller one."""
    draws = [np.random.default_rng([seed, row]).random(columns) for row in range(rows)]
    return (np.stack(draws) < 0.5).astype(np.float32)


def read_mask(path: Path) -> np.ndarray:
    from scipy.io import loadmat

    return loadmat(path)["mask"]
