"""MST, the mask-guided spectral-wise transformer (Cai et al., CVPR 2022)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.baselines.cassi.unfolding import scaled_windows
from hsbench.baselines.layers import channels_last, conv, pad_capture, require_bands, shift_left
from hsbench.baselines.transformer import LEVELS, SpectralAttention, UNet, halving
from hsbench.kernels import Cassi
from hsbench.models.registry import Recipe, register_model

RECIPE = Recipe(batch_size=5, patch_size=256, schedule="halving", loss="rmse", mosaic=True)


class MaskGate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(width, width, 1), conv(width, width, 1)
        self.depth_conv = conv(width, width, 5, groups=width)

    def forward(self, shifted_mask: Tensor) -> Tensor:
        mask = self.conv1(shifted_mask)
        return mask.addcmul(mask, self.depth_conv(self.conv2(mask)).sigmoid())


class MaskGuidedAttention(SpectralAttention):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.mm = MaskGate(width)

    def forward(self, x: Tensor, shifted_mask: Tensor, offsets: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, gate=shift_left(self.mm(shifted_mask), offsets, x.shape[3]))


class MST(UNet):
    """The gate pairs each channel with a band, so the width is the number of bands."""

    def __init__(self, bands: int, depths: tuple[int, ...]) -> None:
        def attentions(width: int, level: int) -> list[nn.Module]:
            return [MaskGuidedAttention(width, 1 << level) for _ in range(depths[level])]

        super().__init__(bands, bands, bands, attentions)
        self.bands = bands
        for level, layers in enumerate(self.encoder_layers):
            layers.append(halving(bands << level))  # for the mask

    def forward(self, measurement: Tensor, operator: Cassi) -> Tensor:
        require_bands(operator, self.bands, "MST")
        rows, columns = operator.mask.shape[2:]
        measurement, operator = pad_capture(measurement, operator, 1 << (LEVELS - 1))
        start = scaled_windows(measurement, operator)
        masks = [channels_last(operator.shifted_mask.to(start.dtype))]
        for *_, halve_mask in self.encoder_layers:
            masks.append(halve_mask(masks[-1]))
        guides = [(mask, _offsets(mask, level, operator)) for level, mask in enumerate(masks)]
        correction = self.correction(F.leaky_relu_(self.embedding(channels_last(start)), 0.1), guides)
        return (start + correction)[..., :rows, :columns]


def _offsets(shifted_mask: Tensor, level: int, operator: Cassi) -> Tensor:
    """How far each channel of a level's mask lies to the right of the scene.

    The authors infer a level's scale from its height. That gives these offsets for 256×256 scenes only; at
    any other size their gate would miss the mask.
    """
    columns = int(operator.mask.shape[3]) >> level
    channels = torch.arange(shifted_mask.shape[1], device=shifted_mask.device)
    return (operator.step * channels // 4**level).clamp(max=shifted_mask.shape[3] - columns)


_register = partial(register_model, task="cassi", recipe=RECIPE, fused=True)


@_register(title="MST-S")
def mst_s(bands: int = 28) -> MST:
    return MST(bands, depths=(2, 2, 2))


@_register(title="MST-M", in_all=False)
def mst_m(bands: int = 28) -> MST:
    return MST(bands, depths=(2, 4, 4))


@_register(title="MST-L", in_all=False)
def mst_l(bands: int = 28) -> MST:
    return MST(bands, depths=(4, 7, 5))
