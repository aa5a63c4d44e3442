"""Tensors as the contiguous float32 NumPy arrays that Numba kernels index. Each kernel then compiles once."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

type Array = NDArray[np.float32]


def readable(tensor: Tensor) -> Array:
    """The tensor's own memory where it has that form already, else a copy."""
    return tensor.float().contiguous().numpy()


def readable_or_empty(tensor: Tensor | None, axes: int) -> Array:
    """An absent argument is an array with no values."""
    return np.empty((0,) * axes, np.float32) if tensor is None else readable(tensor)


@contextmanager
def writable(out: Tensor) -> Iterator[Array]:
    """An array whose values are in `out`, which is contiguous, once the block ends."""
    if out.dtype == torch.float32:
        yield out.numpy()
    else:
        wide = torch.empty_like(out, dtype=torch.float32)
        yield wide.numpy()
        out.copy_(wide)
