"""Convolutional spectral self-attention in plain PyTorch."""

import math

import torch
from torch import Tensor

from hsbench.kernels.cssa.windows import TAPS, fold_taps, memory_format, unfold_taps

__all__ = ["TAPS", "attend", "cssa", "fold_taps", "unfold_taps"]

NORM_FLOOR = 1e-12
LOG2_E = math.log2(math.e)


def _inverse_norm(taps: Tensor) -> Tensor:
    return taps.square().sum(0).clamp_min(NORM_FLOOR**2).rsqrt()


def _by_head(taps: Tensor) -> Tensor:
    """9 × windows × heads × lanes as a batch of 9 × lanes matrices, without a copy."""
    return taps.flatten(1, 2).transpose(0, 1)


def attend(
    taps: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    alpha: Tensor,
    alpha_before_softmax: bool,
    head_size: int,
) -> Tensor:
    """Everything between unfold and fold, for taps of shape 9 × … × C."""
    heads, lanes = alpha.shape[0], taps.shape[-1] // alpha.shape[0]
    precise = torch.promote_types(taps.dtype, torch.float32)  # the norm's floor underflows in 16 bits
    real = torch.arange(lanes, device=taps.device) < head_size
    alpha = alpha.to(precise)[:, None]

    def project(weight: Tensor) -> Tensor:
        if head_size < lanes:
            weight = weight * (real[:, None] & real).repeat(heads, heads)
        return (
            torch.bmm(taps.flatten(1, -2), weight.to(taps.dtype).mT).to(precise).unflatten(2, (heads, lanes))
        )

    q, k, v = project(wq), project(wk), project(wv)
    q = q * _inverse_norm(q)
    k = k * (_inverse_norm(k) * (alpha if alpha_before_softmax else LOG2_E))
    logits = torch.bmm(_by_head(q).mT, _by_head(k))  # [b, a] = Σ_t Q̂[t, b] K̂[t, a]

    if alpha_before_softmax:
        attention = logits.masked_fill(~real[:, None], -math.inf).softmax(1)
        scale = real
    else:
        # Cosines cannot overflow, so the softmax needs no maximum and its division can wait until after
        # the product. A padded lane has the logit 0 and adds exactly 1 to the sum.
        attention = logits.exp2()
        scale = alpha * real / (attention.sum(1).unflatten(0, (-1, heads)) - (lanes - head_size))
    mixed = torch.bmm(_by_head(v), attention).transpose(0, 1).contiguous().view(v.shape)
    return (mixed * scale).to(taps.dtype).view(taps.shape)


def cssa(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    alpha: Tensor,
    stride: int,
    alpha_before_softmax: bool,
    head_size: int,
) -> Tensor:
    mixed = attend(unfold_taps(x, stride), wq, wk, wv, alpha, alpha_before_softmax, head_size)
    return fold_taps(mixed, x.shape[2], x.shape[3], stride).contiguous(memory_format=memory_format(x))
