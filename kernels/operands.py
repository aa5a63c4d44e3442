"""Constants, checks and conversions that the operators share."""

import math
from numbers import Integral

import torch
import torch.nn.functional as F
from torch import Tensor

NORM_FLOOR = 1e-12  # the least norm that a channel is divided by
LOG2_E = math.log2(math.e)


def widen(tensor: Tensor) -> Tensor:
    """In float32, unless it is float64."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def unit_length(x: Tensor, dim: int) -> Tensor:
    """In float32 or better: half precision holds neither the sum of squares nor the norm's floor."""
    return F.normalize(widen(x), dim=dim, eps=NORM_FLOOR).to(x.dtype)


def per_sample(name: str, value: Tensor | float, like: Tensor) -> Tensor | float:
    """A number as a float; a tensor of one value, or one for each sample, as (B or 1)×1×1×1 beside `like`."""
    if not isinstance(value, Tensor):
        return float(value)
    if value.numel() != 1 and (value.shape[:1] != like.shape[:1] or value.numel() != like.shape[0]):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}; give one value, or one for each of the "
            f"{like.shape[0]} samples."
        )
    return value.reshape(value.numel(), 1, 1, 1).to(like.device)


def as_tensor(value: Tensor | float, like: Tensor) -> Tensor:
    """The result of `per_sample` as a tensor. A number is filled in on the device, as a CUDA graph needs."""
    if isinstance(value, Tensor):
        return value
    return like.new_full((1, 1, 1, 1), value, dtype=torch.promote_types(like.dtype, torch.float32))


def whole_number(name: str, value: int, least: int) -> int:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
