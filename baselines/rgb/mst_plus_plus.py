"""MST++, the multi-stage spectral-wise transformer (Cai et al., CVPR Workshops 2022)."""

from torch import Tensor, nn

from hsbench.baselines.blocks import mirror_to_multiple
from hsbench.baselines.layers import conv, init_linear_layers
from hsbench.baselines.transformer import SpectralAttention, UNet
from hsbench.models.registry import register_model

WIDTH = 31  # of the blocks, whatever the number of bands
STAGES = 3


class Stage(UNet):
    def __init__(self, bands: int, width: int = WIDTH) -> None:
        super().__init__(bands, bands, width, lambda width, level: [SpectralAttention(width, 1 << level)])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.correction(self.embedding(x))


@register_model("mst_plus_plus", title="MST++", fused=True)
class MSTPlusPlus(nn.Module):
    def __init__(self, bands: int = 31) -> None:
        super().__init__()
        self.conv_in = conv(3, bands, bias=False)
        self.body = nn.Sequential(*(Stage(bands) for _ in range(STAGES)))
        self.conv_out = conv(bands, bands, bias=False)
        init_linear_layers(self)

    def forward(self, rgb: Tensor) -> Tensor:
        # 4 would do for the U, but padded pixels join the attention's sums, so 8 is part of the model.
        x = self.conv_in(mirror_to_multiple(rgb, 8))
        return (x + self.conv_out(self.body(x)))[..., : rgb.shape[2], : rgb.shape[3]]
