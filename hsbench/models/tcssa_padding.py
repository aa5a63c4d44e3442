"""TCSSA's weights as its fused path reads them: zero-padded, channels-last and in the dtype of the products.

They are gathered from the parameters in every forward pass, in a handful of launches for the whole
network. Nothing is kept between passes, so nothing goes stale.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsbench.kernels.lanes import HEAD_SIZE, pad_heads, strip_heads

ALIGNMENT = 8  # 16 bytes of a 16-bit type


class Weights:
    """The tensor that stands for a layer's parameter in one forward pass: its padded form, if it has one."""

    def __init__(self, padded: dict[tuple[nn.Module, str], Tensor]) -> None:
        self.padded = padded

    def __call__(self, layer: nn.Module, name: str = "weight") -> Tensor:
        return self.padded[layer, name] if (layer, name) in self.padded else getattr(layer, name)


def pad_channels(tensor: Tensor, axis: int) -> Tensor:
    """Whole heads grow to 32 lanes each; any other count, of colours or bands, to a multiple of eight."""
    if tensor.shape[axis] % HEAD_SIZE == 0:
        return pad_heads(tensor, axis)
    return F.pad(tensor.movedim(axis, -1), (0, -tensor.shape[axis] % ALIGNMENT)).movedim(-1, axis)


def strip_channels(x: Tensor, channels: int) -> Tensor:
    return strip_heads(x, 1) if channels % HEAD_SIZE == 0 else x[:, :channels]


class _Rearrange(torch.autograd.Function):
    """Each value lands in one place, so the gradient is a gather too, where torch's own would use atomics."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, sources: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(places)
        return values.index_select(0, sources)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, *ctx.saved_tensors), None, None


class _Pack(nn.Module):
    """Some of the parameters, side by side in one array with each one's `padded_axes` padded."""

    sources: Tensor  # for each entry of that array, its index in a zero followed by the parameters
    places: Tensor  # the inverse

    def __init__(
        self, shapes: dict[str, torch.Size], padded_axes: tuple[int, ...], order: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.names = [name.rsplit(".", 1) for name in shapes]
        self.layouts = []  # each member's padded shape in memory, and the permutation back to its own axes
        pieces, count = [], 1
        for shape in shapes.values():
            indices = torch.arange(count, count + shape.numel(), dtype=torch.int32).view(shape)
            count += shape.numel()
            for axis in padded_axes:
                indices = pad_channels(indices, axis)
            axes = [axis for axis in order if axis < len(shape)]
            pieces.append(indices.permute(axes).flatten())
            self.layouts.append(([indices.shape[a] for a in axes], [axes.index(a) for a in range(len(axes))]))
        self.sizes = [len(piece) for piece in pieces]
        sources = torch.cat(pieces)
        places = sources.new_zeros(count)
        places[sources] = torch.arange(len(sources), dtype=torch.int32)
        places[0] = 0
        self.register_buffer("sources", sources, persistent=False)
        self.register_buffer("places", places, persistent=False)

    def forward(
        self, layers: dict[str, nn.Module], dtype: torch.dtype | None = None
    ) -> dict[tuple[nn.Module, str], Tensor]:
        keys = [(layers[layer], name) for layer, name in self.names]
        members = [getattr(layer, name).flatten() for layer, name in keys]
        values = torch.cat([members[0].new_zeros(1), *members]).to(dtype=dtype)
        pieces = _Rearrange.apply(values, self.sources, self.places).split(self.sizes)
        return {
            key: piece.view(shape).permute(axes)
            for key, piece, (shape, axes) in zip(keys, pieces, self.layouts, strict=True)
        }


class WeightPadding(nn.Module):
    """Pads every parameter that has channels. Norms and depthwise filters keep their dtype."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        per_channel, matrices = {}, {}
        for name, parameter in network.named_parameters():
            if ".norm" in name or ".pos" in name:
                per_channel[name] = parameter.shape
            elif parameter.ndim == 4:
                matrices[name] = parameter.shape
        self.per_channel = _Pack(per_channel, padded_axes=(0,), order=(2, 3, 1, 0))
        self.matrices = _Pack(matrices, padded_axes=(0, 1), order=(0, 2, 3, 1))

    def forward(self, network: nn.Module, dtype: torch.dtype) -> Weights:
        layers = dict(network.named_modules())
        return Weights({**self.per_channel(layers), **self.matrices(layers, dtype)})
