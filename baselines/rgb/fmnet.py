"""FMNet, the pixel-aware function-mixture network (Zhang et al., AAAI 2020)."""

import torch
from torch import Tensor, nn

from hsbench.baselines.blocks import chain
from hsbench.baselines.layers import channels_last, conv
from hsbench.kernels.cassi.reference import widen
from hsbench.models.registry import register_model
from hsbench.models.tcssa import TCSSA_RECIPE

WIDTH = 64
BASIS_SIZES = (3, 7, 11)


def _conv_relu() -> nn.Sequential:
    return chain(conv=conv(WIDTH, WIDTH, bias=False), relu=nn.ReLU(inplace=True))


def _weighting(inputs: int) -> nn.Sequential:
    """One logit per pixel and basis function."""
    return chain(
        input=conv(inputs, WIDTH, bias=False),
        relu=nn.ReLU(inplace=True),
        conv2=nn.Sequential(*(_conv_relu() for _ in range(3))),
        output=conv(WIDTH, len(BASIS_SIZES), bias=False),
    )


class Bases(nn.Module):
    """Three functions of different reach, mixed anew at each pixel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.base = nn.ModuleList(
            chain(
                input=conv(inputs, WIDTH, size), relu=nn.ReLU(inplace=True), output=conv(WIDTH, outputs, size)
            )
            for size in BASIS_SIZES
        )

    def forward(self, x: Tensor, weighting: nn.Module) -> Tensor:
        logits = weighting(x)
        weights = widen(logits).sigmoid()
        weights = (weights / (weights.sum(1, keepdim=True) + 1e-9)).to(logits.dtype).split(1, 1)
        mixture = self.base[0](x) * weights[0]
        for basis, weight in zip(self.base[1:], weights[1:], strict=True):
            mixture = mixture.addcmul(basis(x), weight)
        return mixture


class FMNet(nn.Module):
    """With `residual`, the network corrects an interpolation of the RGB image."""

    def __init__(self, bands: int, stages: int, residual: bool) -> None:
        super().__init__()
        self.bands, self.residual = bands, residual
        self.input = conv(bands if residual else 3, WIDTH, bias=False)
        self.convs = nn.ModuleList(nn.Sequential(_conv_relu()) for _ in range(stages))
        self.dics = nn.ModuleList(Bases(WIDTH, WIDTH) for _ in range(stages))
        self.reps = nn.ModuleList(_weighting(WIDTH) for _ in range(stages))
        self.cdic, self.crep = Bases(stages * WIDTH, WIDTH), _weighting(stages * WIDTH)
        self.odic, self.orep = Bases(WIDTH, bands), _weighting(WIDTH)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def forward(self, rgb: Tensor) -> Tensor:
        image = channels_last(self._interpolate(rgb) if self.residual else rgb)
        stages = [self.input(image)]
        for layer, bases, weighting in zip(self.convs, self.dics, self.reps, strict=True):
            stages.append(bases(layer(stages[-1]), weighting))
        cube = self.odic(self.cdic(torch.cat(stages[1:], 1), self.crep), self.orep)
        return image + cube if self.residual else cube

    def _interpolate(self, rgb: Tensor) -> Tensor:
        """Red at the first band and blue at the last: backwards in wavelength, as the authors have it."""
        red, green, blue = rgb.split(1, 1)
        position = torch.linspace(0, 2, self.bands, dtype=rgb.dtype, device=rgb.device)[:, None, None]
        return red.lerp(green, position.clamp(max=1)).lerp(blue, (position - 1).clamp(min=0))


@register_model(title="FMNet", recipe=TCSSA_RECIPE)
def fmnet(bands: int = 31) -> FMNet:
    """The form that gives the TCSSA paper's figures."""
    return FMNet(bands, stages=4, residual=False)


@register_model(title="FMNet (released)", recipe=TCSSA_RECIPE, in_all=False)
def fmnet_released(bands: int = 31) -> FMNet:
    """The form that the authors' code trains."""
    return FMNet(bands, stages=2, residual=True)
