"""Reconstruction in overlapping tiles, for images that do not fit in memory whole."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import torch
from torch import Tensor

from hsbench.progress import track

Reconstruct = Callable[[slice, slice], Tensor]  # (rows, columns) → that window, bands × rows × columns

OVERLAP = 96
ALIGNMENT = 16  # tiles start on the grid of every model's strides and windows
SMALLEST_TILE = 2 * OVERLAP + ALIGNMENT
_UNTRUSTED = 16  # pixels at a cut edge, where a model saw padding in place of the scene


def spans(length: int, most: int) -> list[slice]:
    """The fewest spans of at most `most` pixels that cover `length`, overlapping by `OVERLAP`."""
    if length <= most:
        return [slice(0, length)]
    widest_stride = (most - OVERLAP) // ALIGNMENT * ALIGNMENT
    count = math.ceil((length - OVERLAP) / widest_stride)
    stride = math.ceil((length - OVERLAP) / count / ALIGNMENT) * ALIGNMENT
    return [
        slice(start, min(start + stride + OVERLAP, length)) for start in range(0, length - OVERLAP, stride)
    ]


def _blend_weights(parts: list[slice]) -> list[Tensor]:
    """One weight for each pixel of each span. Together they are 1 everywhere."""
    rise = ((torch.arange(OVERLAP) + 0.5 - _UNTRUSTED) / (OVERLAP - 2 * _UNTRUSTED)).clamp(0, 1)
    rise = rise * rise * (3 - 2 * rise)  # no kink at either end
    weights = [torch.ones(part.stop - part.start) for part in parts]
    for before, after in pairwise(weights):
        before[-OVERLAP:] *= 1 - rise
        after[:OVERLAP] *= rise
    return weights


def reconstruct_in_tiles(
    reconstruct: Reconstruct, bands: int, rows: list[slice], columns: list[slice]
) -> Tensor:
    """The blended cube, in float32 on the CPU."""
    if len(rows) == len(columns) == 1:
        return reconstruct(rows[0], columns[0]).to("cpu", torch.float32).contiguous()
    cube = torch.zeros(bands, rows[-1].stop, columns[-1].stop)
    weighted = [list(zip(parts, _blend_weights(parts), strict=True)) for parts in (rows, columns)]
    for (row_span, down), (column_span, across) in track(list(product(*weighted)), "Reconstructing tiles"):
        tile = reconstruct(row_span, column_span).to("cpu", torch.float32)
        cube[:, row_span, column_span].addcmul_(tile, down[:, None] * across)
        del tile  # before the next one is made
    return cube
