"""Attention between channels over the whole image, step by step as its papers state it."""

import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.operands import unit_length
from hsbench.kernels.pointwise.reference import as_map, as_pixels, project


def by_head(pixels: Tensor, heads: int) -> Tensor:
    """B × pixels × C to B × heads × pixels × channels of a head."""
    return pixels.unflatten(2, (heads, -1)).transpose(1, 2)


def mix_channels(
    rows: Tensor, columns: Tensor, value: Tensor, temperature: Tensor, wo: Tensor, bias: Tensor | None
) -> Tensor:
    a, b, v = (by_head(as_pixels(x), temperature.shape[0]) for x in (rows, columns, value))
    weights = (unit_length(a, 2).mT @ unit_length(b, 2) * temperature[:, None, None]).softmax(-1)
    mixed = (v @ weights.mT).transpose(1, 2).flatten(2)
    return as_map(F.linear(mixed, wo, bias), value)


def spectral_attention(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    temperature: Tensor,
    wo: Tensor,
    bias: Tensor | None,
    gate: Tensor | None,
) -> tuple[Tensor, Tensor]:
    query, key, value = (project(x, weight) for weight in (wq, wk, wv))
    return mix_channels(key, query, value if gate is None else value * gate, temperature, wo, bias), value
