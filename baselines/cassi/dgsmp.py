"""DGSMP, the deep Gaussian scale mixture prior (Huang et al., CVPR 2021), as in the MST toolbox."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.baselines.blocks import bilinear_doubling, conv_pair
from hsbench.baselines.cassi.unfolding import MASK_BLIND
from hsbench.baselines.layers import channels_last, conv, pad_capture, require_bands
from hsbench.kernels import Cassi
from hsbench.kernels.operands import unit_length
from hsbench.models.registry import Recipe, register_model

RECIPE = Recipe(750_000, batch_size=2, patch_size=256, lr=1e-4, schedule="constant", loss="rmse", mosaic=True)
STAGES = 4
TAPS = 7
WIDTH = 32


class ResidualPair(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block1, self.block2 = (conv_pair(width, width)[:-1] for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.block1(x)
        return x + self.block2(x)


def _learned_mask(bands: int) -> nn.Sequential:
    """Stands in for the mask, in Φ or in Φᵀ."""
    inner = (ResidualPair(64) for _ in range(2))
    return nn.Sequential(conv(bands, 64), nn.LeakyReLU(), *inner, conv(64, bands), nn.LeakyReLU())


def _head(inputs: int, inner: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        conv(inputs, inner), nn.ReLU(), conv(inner, outputs), nn.ReLU(), conv(outputs, outputs, 1)
    )


class Encoder(nn.ModuleDict):
    def __init__(self) -> None:
        widths = ((WIDTH, 32), (32, 64), (64, 64), (64, 128), (128, 128))
        super().__init__({f"E{number}": conv_pair(*pair) for number, pair in enumerate(widths, 1)})

    def forward(self, x: Tensor) -> list[Tensor]:
        levels: list[Tensor] = []
        for layer in self.values():
            levels.append(layer(F.avg_pool2d(levels[-1], 2) if levels else x))
        return levels


class Decoder(nn.Module):
    """Gives the prior's weight, and the filters along columns, rows and bands."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.double_size = bilinear_doubling()
        self.D1, self.D2 = conv_pair(256, 128), conv_pair(192, 64)
        self.D3, self.D4 = conv_pair(128, 64), conv_pair(96, 32)
        self.w_generator = _head(32, 32, bands)
        self.filter_g_1, self.filter_g_2, self.filter_g_3 = (
            _head(96, TAPS * bands, TAPS * bands) for _ in range(3)
        )

    def forward(self, levels: list[Tensor], cube: Tensor) -> Tensor:
        """The prior's gradient: how far the cube lies from its filtered self, weighted."""
        x = levels[4]
        for layer, skip in zip((self.D1, self.D2, self.D3), levels[3:0:-1], strict=True):
            x = layer(torch.cat([skip, self.double_size(x)], 1))
        x = torch.cat([levels[0], self.double_size(x)], 1)
        half = TAPS // 2
        smooth = _filter(F.pad(cube, (half, half, 0, 0), "replicate"), self.filter_g_1(x), axis=3)
        smooth = _filter(F.pad(smooth, (0, 0, half, half), "replicate"), self.filter_g_2(x), axis=2)
        smooth = _filter(F.pad(smooth, (0, 0, 0, 0, half, half)), self.filter_g_3(x), axis=1)
        return self.w_generator(self.D4(x)) * (cube - smooth)


def _filter(padded: Tensor, filters: Tensor, axis: int) -> Tensor:
    """Each element has taps of its own, of unit length."""
    taps = unit_length(filters.unflatten(1, (TAPS, -1)), 1)
    return (taps * padded.unfold(axis, TAPS, 1).movedim(4, 1)).sum(1)


@register_model(
    "dgsmp", title="DGSMP", task="cassi", recipe=RECIPE, in_all=False, note=MASK_BLIND.format("DGSMP")
)
class DGSMP(nn.Module):
    """The stages share all weights but their step size and the layer that joins the stages' features."""

    def __init__(self, bands: int = 28) -> None:
        super().__init__()
        self.bands = bands
        self.A, self.AT, self.conv = _learned_mask(bands), _learned_mask(bands), conv(bands, WIDTH)
        self.Encoding, self.Decoding = Encoder(), Decoder(bands)
        for stage in range(STAGES):
            self.add_module(f"Den_con{stage + 1}", conv((stage + 1) * WIDTH, WIDTH, 1))
            self.register_parameter(f"delta_{stage}", nn.Parameter(0.1 + 0.01 * torch.randn(1)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, measurement: Tensor, operator: Cassi) -> Tensor:
        require_bands(operator, self.bands, "DGSMP")
        rows, columns = operator.mask.shape[2:]
        y, operator = pad_capture(measurement * (2 / self.bands), operator, 16)
        unmasked = Cassi(torch.ones_like(operator.mask[:1, :1]), self.bands, operator.step)
        x = channels_last(unmasked.windows(y))
        features = []
        for stage in range(STAGES):
            misfit = self.AT(channels_last(unmasked.windows(unmasked.A(self.A(x)) - y)))
            features.append(self.conv(x))
            levels = self.Encoding(getattr(self, f"Den_con{stage + 1}")(torch.cat(features, 1)))
            x = x - 2 * getattr(self, f"delta_{stage}") * (misfit + self.Decoding(levels, x))
        return x[..., :rows, :columns]
