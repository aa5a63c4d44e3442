"""AWAN, the adaptive weighted attention network (Li et al., CVPR Workshops 2020), as in the model zoo."""

import torch
from torch import Tensor, nn

from hsbench.baselines.blocks import chain
from hsbench.baselines.layers import attention, channels_last, conv
from hsbench.baselines.rgb.srgb import NOTE, linear_light
from hsbench.errors import InputError
from hsbench.kernels.cassi.reference import widen
from hsbench.models.registry import Recipe, register_model

WIDTH = 96
BLOCKS = 8
SMALLEST_SIZE = 3


def _reflecting_conv(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect", bias=False)
    return chain(conv2d=layer)


class ChannelAttention(nn.Module):
    """Squeeze and excitation, with a learned weighting of the pixels in place of their mean."""

    def __init__(self) -> None:
        super().__init__()
        narrow = WIDTH // 16
        self.conv = conv(WIDTH, 1, 1, bias=False)
        self.fc = nn.Sequential(
            nn.Linear(WIDTH, narrow, bias=False),
            nn.PReLU(),
            nn.Linear(narrow, WIDTH, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        weights = widen(self.conv(x)).flatten(2).softmax(2)  # about 1/pixels, which float16 cannot hold
        pooled = (x.flatten(2) * weights).sum(2).to(x.dtype)
        return x * self.fc(pooled)[..., None, None]


class Block(nn.Module):
    """Updates two streams: the features and a second residual."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.relu1 = _reflecting_conv(WIDTH, WIDTH), nn.PReLU()
        self.conv2, self.relu2 = _reflecting_conv(WIDTH, WIDTH), nn.PReLU()
        self.up_conv, self.up_relu = _reflecting_conv(WIDTH, WIDTH, 5), nn.PReLU()
        self.se = ChannelAttention()
        self.down_conv, self.down_relu = _reflecting_conv(WIDTH, WIDTH), nn.PReLU()

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        inner = self.relu2(x + self.conv2(self.relu1(self.conv1(x))))
        residual = self.up_relu(residual + self.up_conv(inner))
        return self.down_relu(x + self.down_conv(self.se(residual))), residual


class NonLocal(nn.Module):
    """Attention between all pixels, by the covariance of their embeddings."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.features = max(bands // 8, 3)
        self.g = conv(bands, self.features, 1, bias=False)
        self.W = conv(self.features, bands, 1, bias=False)
        self.theta = conv(bands, self.features, 1, bias=False)
        nn.init.zeros_(self.W.weight)

    def forward(self, x: Tensor) -> Tensor:
        key, value = (layer(x).flatten(2).mT[:, None].contiguous() for layer in (self.theta, self.g))
        average = attention(key - key.mean(-1, keepdim=True), key, value, scale=1 / self.features)
        return x + self.W(average[:, 0].mT.unflatten(2, x.shape[2:]))


class QuadrantNonLocal(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.non_local = NonLocal(bands)

    def forward(self, x: Tensor) -> Tensor:
        row, column = x.shape[2] // 2, x.shape[3] // 2
        halves = [
            torch.cat([self.non_local(half[..., :column]), self.non_local(half[..., column:])], 3)
            for half in (x[:, :, :row], x[:, :, row:])
        ]
        return torch.cat(halves, 2)


@register_model(
    "awan", title="AWAN", recipe=Recipe(lr=1e-4), smallest_size=SMALLEST_SIZE, note=NOTE.format("AWAN")
)
class AWAN(nn.Module):
    def __init__(self, bands: int = 31, decode_srgb: bool = False) -> None:
        super().__init__()
        self.decode_srgb = decode_srgb
        self.input_conv2D, self.input_prelu2D = _reflecting_conv(3, WIDTH), nn.PReLU()
        self.head_conv2D = _reflecting_conv(WIDTH, WIDTH)
        self.backbone = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.tail_conv2D = _reflecting_conv(WIDTH, WIDTH)
        self.output_prelu2D, self.output_conv2D = nn.PReLU(), _reflecting_conv(WIDTH, bands)
        self.tail_nonlocal = QuadrantNonLocal(bands)

    def forward(self, rgb: Tensor) -> Tensor:
        if min(rgb.shape[2:]) < SMALLEST_SIZE:
            raise InputError(
                f"AWAN pads by reflection, so it needs {SMALLEST_SIZE}×{SMALLEST_SIZE} pixels or more."
            )
        rgb = linear_light(rgb) if self.decode_srgb else rgb
        x = residual = head = self.head_conv2D(self.input_prelu2D(self.input_conv2D(channels_last(rgb))))
        for block in self.backbone:
            x, residual = block(x, residual)
        return self.tail_nonlocal(self.output_conv2D(self.output_prelu2D(head + self.tail_conv2D(x))))
