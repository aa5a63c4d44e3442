"""Convolutional spectral self-attention in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.cssa.windows import fold_taps, memory_format, unfold_taps
from hsbench.kernels.operands import NORM_FLOOR, widen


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
    heads, lanes = alpha.shape[0], x.shape[1] // alpha.shape[0]

    def real(tensor: Tensor, axis: int) -> Tensor:
        """Without the heads' padding."""
        return tensor.unflatten(axis, (heads, lanes)).narrow(axis + 1, 0, head_size).flatten(axis, axis + 1)

    def project(weight: Tensor) -> Tensor:
        """window × head × tap × channel, in float32 or better: the norm's floor underflows in 16 bits."""
        projected = taps.flatten(1, 3) @ real(real(weight, 1), 2).to(x.dtype).mT
        return widen(projected).unflatten(2, (heads, head_size)).permute(1, 2, 0, 3)

    def unit_length(projected: Tensor) -> Tensor:
        return projected * projected.square().sum(2, keepdim=True).clamp_min(NORM_FLOOR**2).rsqrt()

    taps = unfold_taps(real(x, 1), stride)
    cosines = unit_length(project(wk)).mT @ unit_length(project(wq))
    scale = alpha.to(cosines.dtype)[:, None, None]
    attention = (scale * cosines).softmax(3) if alpha_before_softmax else scale * cosines.softmax(3)
    mixed = F.pad(project(wv) @ attention.mT, (0, lanes - head_size)).to(x.dtype)
    mixed = mixed.permute(2, 0, 1, 3).reshape(*taps.shape[:4], -1)
    return fold_taps(mixed, x.shape[2], x.shape[3], stride).contiguous(memory_format=memory_format(x))
