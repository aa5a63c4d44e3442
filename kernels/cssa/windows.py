"""Where the nine taps of each 3×3 window lie: cutting them out of a map, and adding them back."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

TAPS = 9


def window_count(size: int, stride: int) -> int:
    """Windows along an axis; window i is centred on pixel stride·i."""
    return (size + 1) // 2 if stride == 2 else size // 3 + 1


def _inside(size: int, stride: int, first: int, count: int) -> Iterator[tuple[slice, slice]]:
    """For each offset, which of `count` windows from `first` on have that tap in the image, and where."""
    for offset in (-1, 0, 1):
        start = max(first, 1 if offset < 0 else 0)
        stop = max(start, min(first + count, (size - 1 - offset) // stride + 1))
        yield (
            slice(start - first, stop - first),
            slice(stride * start + offset, stride * stop + offset, stride),
        )


def _pairs(taps: Tensor, image: Tensor, stride: int, first_row: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Matching views of each tap and of its pixels."""
    pixels = image.permute(0, 2, 3, 1)
    down = _inside(image.shape[2], stride, first_row, taps.shape[2])
    across = _inside(image.shape[3], stride, 0, taps.shape[3])
    for tap, ((i, y), (j, x)) in enumerate(product(down, across)):
        yield taps[tap, :, i, j], pixels[:, y, x]


def cut_taps(x: Tensor, stride: int, first_row: int, rows: int) -> Tensor:
    """The taps of some rows of windows: 9 × B × rows × window columns × C, zero outside the image."""
    taps = x.new_zeros(TAPS, x.shape[0], rows, window_count(x.shape[3], stride), x.shape[1])
    for tap, pixels in _pairs(taps, x, stride, first_row):
        tap.copy_(pixels)
    return taps


def add_taps(image: Tensor, taps: Tensor, stride: int, first_row: int) -> None:
    """The transpose of `cut_taps`, added to `image` in place."""
    for tap, pixels in _pairs(taps, image, stride, first_row):
        pixels.add_(tap)


def memory_format(x: Tensor) -> torch.memory_format:
    """The layout of results: channels-last if the input's channels are adjacent."""
    return torch.channels_last if x.stride(1) == 1 else torch.contiguous_format


def unfold_taps(x: Tensor, stride: int) -> Tensor:
    """B×C×H×W to 9 × B × window rows × window columns × C, with zeros outside the image."""
    return Unfold.apply(x, stride)


def fold_taps(taps: Tensor, height: int, width: int, stride: int) -> Tensor:
    """The transpose of `unfold_taps`: adds each tap into its pixel of a channels-last B×C×H×W map."""
    return Fold.apply(taps, int(height), int(width), stride)  # sizes are tensors under torch.jit.trace


# Each is the other's gradient. Left to itself, autograd fills a whole map with zeros for every slice.
class Unfold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, stride: int) -> Tensor:
        ctx.geometry = (x.shape[2], x.shape[3], stride)
        return cut_taps(x, stride, 0, window_count(x.shape[2], stride))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return fold_taps(grad, *ctx.geometry), None


class Fold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, taps: Tensor, height: int, width: int, stride: int) -> Tensor:
        ctx.stride = stride
        image = taps.new_zeros(taps.shape[1], height, width, taps.shape[4]).permute(0, 3, 1, 2)
        add_taps(image, taps, stride, 0)
        return image

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return unfold_taps(grad, ctx.stride), None, None, None
