"""Layers and checks that several baselines share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.errors import InputError
from hsbench.kernels import Cassi
from hsbench.kernels.lanes import channels_last as channels_last
from hsbench.kernels.nn import Conv2d


def conv(inputs: int, outputs: int, size: int = 3, *, bias: bool = True, groups: int = 1) -> nn.Conv2d:
    """A zero-padded convolution that keeps the image's size."""
    return Conv2d(inputs, outputs, size, padding=size // 2, bias=bias, groups=groups)


def cosines(bands: int, count: int) -> Tensor:
    """bands × count: the smoothest spectra."""
    return torch.cos((torch.arange(bands)[:, None] + 0.5) * torch.arange(count) * (math.pi / bands))


def attention(query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None = None) -> Tensor:
    """Fused attention over batch × heads × tokens × features.

    CUDA's fused kernels need whole 16-byte vectors of features; otherwise torch stores every logit.
    """
    features = int(query.shape[-1])
    padding = -features % (16 // query.element_size())
    if padding:
        query, key, value = (F.pad(x, (0, padding)) for x in (query, key, value))
    if bias is not None:  # the CPU kernel refuses a bias that requires a gradient, even under no_grad
        bias = (bias if torch.is_grad_enabled() else bias.detach()).to(query.dtype)
    return F.scaled_dot_product_attention(query, key, value, bias, scale=scale)[..., :features]


def mirror_to(x: Tensor, length: int, dim: int) -> Tensor:
    """Extend one axis at its end by reflection, back and forth if need be, so any size will do."""
    size = int(x.shape[dim])
    if length == size:
        return x
    period = max(2 * size - 2, 1)
    position = torch.arange(length, device=x.device) % period
    return x.index_select(dim, torch.minimum(position, period - position))


def pad_capture(measurement: Tensor, operator: Cassi, multiple: int) -> tuple[Tensor, Cassi]:
    """The capture of a scene that is padded below and to the right, to a multiple. Crop the result back.

    The result is still y = Φx, as networks expect: the mask and the scene's rows are mirrored, and added
    columns are dark. Padding the windows of y with zeros instead costs a trained MST up to 3 dB.
    """
    rows, columns = (int(size) for size in operator.mask.shape[2:])
    padded_rows, padded_columns = rows + -rows % multiple, columns + -columns % multiple
    if (padded_rows, padded_columns) == (rows, columns):
        return measurement, operator
    measurement = F.pad(mirror_to(measurement, padded_rows, 1), (0, padded_columns - columns))
    mask = mirror_to(mirror_to(operator.mask, padded_rows, 2), padded_columns, 3)
    return measurement, Cassi(mask, operator.bands, operator.step)


def shift_left(x: Tensor, offsets: Tensor, columns: int) -> Tensor:
    """The first `columns` columns of x, after rolling each channel left by its own offset."""
    index = (offsets[:, None, None] + torch.arange(columns, device=x.device)) % x.shape[3]
    return x.gather(3, index.expand(*x.shape[:3], -1))


def init_linear_layers(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def require_bands(operator: Cassi, bands: int, title: str) -> None:
    if operator.bands != bands:
        raise InputError(
            f"This {title} is built for {bands} bands and the operator has {operator.bands}; "
            f"create it with bands={operator.bands}."
        )
