"""Layers that several networks share."""

from torch import Tensor, nn


class ChannelNorm(nn.LayerNorm):
    """Layer norm over each pixel's channels, for batch × channels × rows × columns. Returns channels-last."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
