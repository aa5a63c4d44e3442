"""EDSR (Lim et al., CVPR Workshops 2017) without its upsampler, as in the NTIRE 2022 model zoo."""

from torch import Tensor, nn

from hsbench.baselines.layers import channels_last, conv
from hsbench.models.registry import Recipe, register_model

BLOCKS = 32
RECIPE = Recipe(lr=1e-4)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(width, width), nn.ReLU(inplace=True), conv(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class EDSR(nn.Module):
    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.head = nn.Sequential(conv(3, width))
        self.body = nn.Sequential(*(ResidualBlock(width) for _ in range(BLOCKS)), conv(width, width))
        self.tail = nn.Sequential(conv(width, bands))

    def forward(self, rgb: Tensor) -> Tensor:
        features = self.head(channels_last(rgb))
        return self.tail(features + self.body(features))


@register_model(title="EDSR", recipe=RECIPE)
def edsr(bands: int = 31) -> EDSR:
    """The width that gives the TCSSA paper's figures."""
    return EDSR(bands, width=80)


@register_model(title="EDSR-64", recipe=RECIPE, in_all=False)
def edsr64(bands: int = 31) -> EDSR:
    """The model zoo's width."""
    return EDSR(bands, width=64)
