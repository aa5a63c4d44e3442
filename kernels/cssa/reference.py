"""Convolutional spectral self-attention in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = 9
NORM_FLOOR = 1e-12


def window_count(size: int, stride: int) -> int:
    """Windows along an axis; window i is centred on pixel stride·i."""
    return (size + 1) // 2 if stride == 2 else size // 3 + 1


def _tap(padded: Tensor, tap: int, stride: int, rows: int, columns: int) -> Tensor:
    return padded[:, tap // 3 :: stride, tap % 3 :: stride][:, :rows, :columns]


def unfold_taps(x: Tensor, stride: int) -> Tensor:
    """B×C×H×W to 9 × B × window rows × window columns × C, with zeros outside the image."""
    rows, columns = (window_count(size, stride) for size in x.shape[2:])
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 2, 1, 2))
    return torch.stack([_tap(padded, tap, stride, rows, columns) for tap in range(TAPS)])


def fold_taps(taps: Tensor, height: int, width: int, stride: int) -> Tensor:
    """The transpose of `unfold_taps`: adds each tap into its pixel of a channels-last B×C×H×W map."""
    _, batch, rows, columns, channels = taps.shape
    padded = taps.new_zeros(batch, height + 3, width + 3, channels)
    for tap, values in enumerate(taps):
        _tap(padded, tap, stride, rows, columns).add_(values)
    return padded[:, 1 : height + 1, 1 : width + 1].contiguous().permute(0, 3, 1, 2)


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
    heads, lanes = len(alpha), x.shape[1] // len(alpha)
    taps = unfold_taps(x, stride)
    pixels = taps.flatten(1, 3)
    q, k, v = (
        (pixels @ w.mT).unflatten(2, (heads, lanes))[..., :head_size].permute(1, 2, 0, 3) for w in (wq, wk, wv)
    )
    logits = F.normalize(k, dim=2).mT @ F.normalize(q, dim=2)
    alpha = alpha.view(heads, 1, 1)
    attention = (alpha * logits).softmax(3) if alpha_before_softmax else alpha * logits.softmax(3)
    mixed = F.pad(v @ attention.mT, (0, lanes - head_size))
    return fold_taps(mixed.permute(2, 0, 1, 3).reshape(taps.shape), x.shape[2], x.shape[3], stride)
