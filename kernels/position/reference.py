"""The layer norm and position term of a TCSSA block in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from hsbench.kernels.lanes import pad_heads, strip_heads


def norm_and_position(
    x: Tensor, scale: Tensor, shift: Tensor, filter1: Tensor, filter2: Tensor, padded: bool
) -> tuple[Tensor, Tensor]:
    if padded:
        scale, shift, filter1, filter2 = (strip_heads(w, 0) for w in (scale, shift, filter1, filter2))
        normed, skip = norm_and_position(strip_heads(x, 1), scale, shift, filter1, filter2, False)
        return pad_heads(normed, 1), pad_heads(skip, 1)

    normed = F.layer_norm(x.permute(0, 2, 3, 1), scale.shape, scale, shift).permute(0, 3, 1, 2)
    hidden = F.gelu(F.conv2d(normed, filter1, padding=1, groups=len(scale)))
    return normed, x + F.conv2d(hidden, filter2, padding=1, groups=len(scale))
