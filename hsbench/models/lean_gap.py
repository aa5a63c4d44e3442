"""Lean GAP, hsbench's own CASSI network: small enough to train on a CPU, and to run faster than GAP-TV there.

Its whole state is a map of features at half the resolution, from which a shared linear layer reads each
pixel's spectrum as a few coefficients. Each stage compares that cube with the measurement, adds what the
residual says to the features, and refines them. No layer has a bias or a fixed threshold, so a capture that
is k times as bright gives a cube that is k times as bright.

Feature maps are batch × rows × columns × channels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.baselines.layers import conv, cosines, pad_capture
from hsbench.errors import InputError
from hsbench.kernels import Cassi
from hsbench.kernels.operands import widen
from hsbench.models.registry import register_model
from hsbench.training.quick import quick_recipe

RANK = 8  # coefficients of a spectrum
OPEN_RANK = 4  # coefficients of the residual as an open aperture would return it
CARRY = 0.5  # share of a residual that the next stage sees again, as in accelerated GAP
NEIGHBOURHOODS = (3, 7)  # sides, in 2×2 blocks, over which the residual's evidence is averaged
MASK_WINDOW = (9, 33)  # over which the mask's mean and contrast are taken
TINY = 1e-10

# There is no paper, so the `paper` preset takes the budget of the long training.
RECIPE = replace(
    quick_recipe("cassi", on_cpu=True), steps=12_000, batch_size=4, patch_size=(24, 160), lr=1.5e-3
)


class Camera(NamedTuple):
    """The operator, and two others that carry a residual back to the scene."""

    operator: Cassi
    pattern: Cassi  # the mask less its local mean, over its local variance
    open: Cassi  # no mask at all
    dimmest: Tensor  # keeps divisions finite where the mask is closed

    @classmethod
    def of(cls, operator: Cassi, dtype: torch.dtype) -> "Camera":
        """Only the mask's pattern tells bands apart, and in Φᵀ the mask's mean drowns it a hundredfold."""
        mask = operator.mask.to(dtype)
        mask = mask / mask.amax((1, 2, 3), keepdim=True).clamp_min(TINY)
        mean = _local_mean(mask, MASK_WINDOW)
        variance = _local_mean((mask - mean).square(), MASK_WINDOW)
        pattern = mean * (mask - mean) / (variance + 0.01 * mean.square() + TINY)
        like = partial(Cassi, bands=operator.bands, step=operator.step)
        dimmest = operator.mask.to(dtype).mean((1, 2, 3))[:, None, None] + TINY
        return cls(operator, like(pattern), like(torch.ones_like(mask[:1, :1])), dimmest)

    def share_out(self, light: Tensor, shares: Tensor) -> Tensor:
        """The light for each unit of `shares`, batch × rows × columns, among the pixels that it came from."""
        return light / (
            self.operator.A(shares[:, None].expand(-1, self.operator.bands, -1, -1)) + self.dimmest
        )


def _local_mean(x: Tensor, window: tuple[int, int]) -> Tensor:
    for size in ((window[0], 1), (1, window[1])):
        x = F.avg_pool2d(x, size, 1, (size[0] // 2, size[1] // 2), count_include_pad=False)
    return x


def _box_mean(x: Tensor, side: int) -> Tensor:
    """A convolution, which takes a quarter of pooling's time on a CPU."""
    box = x.new_full((x.shape[1], 1, side, side), side**-2)
    return F.conv2d(x, box, padding=side // 2, groups=len(box))


def _coefficients(cube: Tensor, spectra: Tensor) -> Tensor:
    """batch × rows × columns × coefficients. The product is several times slower the other way round."""
    return (spectra.T.expand(len(cube), -1, -1) @ cube.flatten(2)).mT.unflatten(1, cube.shape[2:])


def _halved(x: Tensor) -> Tensor:
    """Each 2×2 block's pixels side by side, as channels."""
    return x.unflatten(1, (-1, 2)).unflatten(3, (-1, 2)).transpose(2, 3).flatten(3)


def _doubled(x: Tensor) -> Tensor:
    """Undoes `_halved`."""
    return x.unflatten(3, (2, 2, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _channels_first(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _linear(start: Tensor, noise: float) -> nn.Linear:
    """A layer that begins as the matrix `start`, plus a share of the usual random weights."""
    layer = nn.Linear(start.shape[1], start.shape[0], bias=False)
    layer.weight.data.mul_(noise).add_(start)
    return layer


def _convolution(width: int, gain: float) -> nn.Conv2d:
    layer = conv(width, width, bias=False)
    layer.weight.data = (gain * layer.weight.data).contiguous(memory_format=torch.channels_last)
    return layer


def _exactly(x: Tensor) -> Any:
    """No autocast: the residual is a small difference of large sums."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


class Stage(nn.Module):
    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.doubt = nn.Linear(width, 4)  # for each pixel of a 2×2 block
        self.doubt.weight.data *= 0.1
        self.pattern_spectra = nn.Parameter(cosines(bands, RANK) / 2)
        self.open_spectra = nn.Parameter(cosines(bands, OPEN_RANK))
        # The first features begin as the coefficients, and this layer as a step of gradient descent on them.
        descent = torch.eye(width, 4 * RANK) / 2
        by_pixel = F.pad(descent.unflatten(1, (4, RANK)) / 2, (0, OPEN_RANK)).flatten(1)
        by_block = descent.unflatten(1, (4, RANK)).sum(1).repeat(1, len(NEIGHBOURHOODS))
        self.absorb = _linear(torch.cat([by_pixel, by_block], 1), 0.25)
        self.refine = nn.Sequential(_convolution(width, 1.5), nn.ReLU(inplace=True), _convolution(width, 0.3))

    def forward(self, features: Tensor, residual: Tensor, camera: Camera) -> Tensor:
        with _exactly(features):
            features = features + self.absorb(self._evidence(features, residual, camera))
        return features + _channels_first(self.refine, features)

    def _evidence(self, features: Tensor, residual: Tensor, camera: Camera) -> Tensor:
        """What the residual says of each pixel's coefficients, and of its neighbourhood's."""
        # As in a Kalman filter, pixels that are in more doubt take more of the residual.
        level = (features.square().mean(3, keepdim=True) + TINY).rsqrt()
        doubt = _doubled(2 * (F.linear(features, self.doubt.weight) * level + self.doubt.bias).sigmoid())
        error = camera.share_out(residual, doubt[..., 0])
        detail = error - F.avg_pool1d(error, 9, 1, 4, count_include_pad=False)
        bands = camera.operator.bands
        patterned = _coefficients(camera.pattern.A_adjoint(detail), self.pattern_spectra * (7 / bands))
        plain = _coefficients(camera.open.A_adjoint(error), self.open_spectra * (2 / bands))
        by_pixel = _halved(torch.cat([patterned, plain], 3) * doubt)
        # One pixel gives one number, so only a neighbourhood can give a spectrum.
        by_block = by_pixel.unflatten(3, (4, -1))[..., :RANK].sum(3)
        nearby = [_channels_first(partial(_box_mean, side=side), by_block) for side in NEIGHBOURHOODS]
        return torch.cat([by_pixel, *nearby], 3)


@register_model("lean_gap", task="cassi", title="Lean GAP", recipe=RECIPE)
class LeanGap(nn.Module):
    def __init__(self, bands: int = 28, stages: int = 12, width: int = 64) -> None:
        super().__init__()
        if stages < 1 or width < 4 * RANK:
            raise InputError(
                f"lean_gap needs at least 1 stage and a width of {4 * RANK}, not {stages} and {width}."
            )
        self.spectra = nn.Parameter(cosines(bands, RANK))
        self.begin = _linear(torch.eye(width, 4 * RANK), 0.1)
        self.read = _linear(torch.eye(4 * RANK, width), 0.1)
        self.stages = nn.ModuleList(Stage(bands, width) for _ in range(stages))

    def forward(self, measurement: Tensor, operator: Cassi) -> Tensor:
        rows, columns = operator.mask.shape[2:]
        y, operator = pad_capture(widen(measurement), operator, 2)
        camera = Camera.of(operator, y.dtype)
        grey = camera.share_out(y, torch.ones_like(operator.mask[:, 0], dtype=y.dtype))
        exposure = grey.detach().abs().amax((1, 2), keepdim=True).clamp_min(torch.finfo(y.dtype).tiny)
        y = y / exposure  # only to stay within the range of 16-bit numbers
        with _exactly(y):
            start = _coefficients(camera.open.A_adjoint(grey / exposure), self.spectra / operator.bands)
            features = self.begin(_halved(start))
        residual: Any = 0
        for stage in self.stages:
            residual = y - operator.A(self._cube(features)) + CARRY * residual
            features = stage(features, residual, camera)
        return self._cube(features)[..., :rows, :columns] * exposure[:, None]

    def _cube(self, features: Tensor) -> Tensor:
        with _exactly(features):
            coefficients = _doubled(self.read(features))
            cube = self.spectra.expand(len(features), -1, -1) @ coefficients.flatten(1, 2).mT
        return cube.unflatten(2, coefficients.shape[1:3])
