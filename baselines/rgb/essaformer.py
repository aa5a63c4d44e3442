"""ESSAformer (Zhang et al., ICCV 2023), a spatial super-resolution network, at scale 1 and fed with RGB."""

import torch
from torch import Tensor, nn

from hsbench.baselines.layers import channels_last, conv
from hsbench.kernels.cassi.reference import widen
from hsbench.kernels.nn import ChannelNorm
from hsbench.kernels.operands import unit_length
from hsbench.models.registry import register_model
from hsbench.models.tcssa import TCSSA_RECIPE

WIDTH = 256
DROPOUT = 0.2


def _variance_shares(tokens: Tensor) -> Tensor:
    """Each channel's share of its pixel's variance."""
    squares = (widen(tokens) - tokens.mean(-1, keepdim=True)).square()
    return squares / (squares.sum(-1, keepdim=True) + 1e-7)


class Attention(nn.Module):
    """Linear in the number of pixels, since KᵀV is formed first."""

    def __init__(self) -> None:
        super().__init__()
        self.lnqkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.ln = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.lnqkv(x.flatten(2).mT).chunk(3, dim=-1)  # batch × pixels × channels
        query = unit_length(_variance_shares(query), 2).to(value.dtype)
        key = unit_length(_variance_shares(key), 1).to(value.dtype)  # over pixels, unlike the query
        context = key.mT @ value / value.shape[1] ** 0.5
        return self.ln(value + query @ context).mT.unflatten(2, x.shape[2:])


class Block(nn.Module):
    """`convolutions` names the convolutions in the state dict, which the two blocks do differently."""

    def __init__(self, convolutions: str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for size in (1, 3):
            layers += [
                conv(2 * WIDTH, 2 * WIDTH, size),
                nn.LeakyReLU(0.2, inplace=True),
                nn.Dropout2d(DROPOUT),
            ]
        self.add_module(convolutions, nn.Sequential(*layers, conv(2 * WIDTH, WIDTH, 1)))
        self.norm = ChannelNorm(WIDTH)
        self.attn = Attention()
        self.drop = nn.Dropout2d(DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        convolutions, norm, attention, dropout = self.children()
        return x + convolutions(torch.cat([dropout(attention(norm(x))), x], 1))


@register_model("essaformer", title="ESSAformer", recipe=TCSSA_RECIPE)
class ESSAformer(nn.Module):
    def __init__(self, bands: int = 31) -> None:
        super().__init__()
        self.conv_first = conv(3, WIDTH)
        self.blockup = nn.ModuleDict({"convup": Block("convu"), "convdown": Block("convd")})
        self.conv_last = conv(WIDTH, bands)

    def forward(self, rgb: Tensor) -> Tensor:
        up, down = self.blockup.values()
        previous = self.conv_first(channels_last(rgb))
        x = up(previous)
        for block in (down, up, down, up):
            previous, x = x, block(x + previous)
        return self.conv_last(x)
