"""Heads of 31 channels stored in 32 lanes, so that every pixel starts on a 16-byte boundary."""

import torch.nn.functional as F
from torch import Tensor

HEAD_SIZE = 31
HEAD_LANES = 32


def pad_heads(tensor: Tensor, axis: int) -> Tensor:
    """Put a zero after every 31 entries of `axis`."""
    heads = tensor.movedim(axis, -1).unflatten(-1, (-1, HEAD_SIZE))
    return F.pad(heads, (0, HEAD_LANES - HEAD_SIZE)).flatten(-2).movedim(-1, axis)


def strip_heads(tensor: Tensor, *axes: int) -> Tensor:
    """Drop every 32nd entry of each axis."""
    for axis in axes:
        heads = tensor.movedim(axis, -1).unflatten(-1, (-1, HEAD_LANES))
        tensor = heads[..., :HEAD_SIZE].flatten(-2).movedim(-1, axis)
    return tensor
