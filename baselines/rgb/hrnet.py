"""HRNet, the hierarchical regression network (Zhao et al., CVPR Workshops 2020), as in the model zoo."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.baselines.blocks import mirror_to_multiple
from hsbench.baselines.layers import channels_last, conv
from hsbench.models.registry import Recipe, register_model

RESIDUAL_SCALE = 0.1


class Unit(nn.Module):
    """Every convolution is followed by a leaky ReLU, the network's last one too."""

    def __init__(self, inputs: int, outputs: int, size: int = 3) -> None:
        super().__init__()
        self.conv2d = conv(inputs, outputs, size)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(self.conv2d(x), 0.2)


class DenseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        growth = width // 2
        self.conv1, self.conv2, self.conv3, self.conv4 = (Unit(width + i * growth, growth) for i in range(4))
        self.conv5 = Unit(3 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        features = x
        for unit in (self.conv1, self.conv2, self.conv3, self.conv4):
            features = torch.cat([features, unit(features)], 1)
        return x.add(self.conv5(features), alpha=RESIDUAL_SCALE)


class GlobalBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = Unit(width, width), Unit(width, width)
        # The authors' code computes this gate and discards it. Its weights stay, so that theirs load.
        narrow = width // 4
        sizes = {"0": (width, narrow), "2": (narrow, narrow), "4": (narrow, width)}
        self.fc = nn.ModuleDict({name: nn.Linear(*size, bias=False) for name, size in sizes.items()})

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.conv2(self.conv1(x)), alpha=RESIDUAL_SCALE)


@register_model("hrnet", title="HRNet", recipe=Recipe(lr=1e-4))
class HRNet(nn.Module):
    """Four levels, at 1/8 (top), 1/4 (mid), 1/2 (bot) and the whole (main) of the image's size."""

    def __init__(self, bands: int = 31) -> None:
        super().__init__()
        self.top1 = Unit(192, 512)
        self.top21, self.top22, self.top3 = DenseBlock(512), GlobalBlock(512), Unit(512, 512, 1)

        self.mid1, self.mid2 = Unit(48, 256), Unit(384, 256)
        self.mid31, self.mid32, self.mid4 = DenseBlock(256), GlobalBlock(256), Unit(256, 256)

        self.bot1, self.bot2 = Unit(12, 128), Unit(192, 128)
        self.bot31, self.bot32 = DenseBlock(128), DenseBlock(128)
        self.bot33, self.bot4 = GlobalBlock(128), Unit(128, 128)

        self.main1, self.main2 = Unit(3, 64), Unit(96, 64)
        self.main31, self.main32, self.main33, self.main34 = (DenseBlock(64) for _ in range(4))
        self.main35, self.main4 = GlobalBlock(64), Unit(64, bands)

    def forward(self, rgb: Tensor) -> Tensor:
        image = mirror_to_multiple(rgb, 8)

        def shrunk(factor: int) -> Tensor:
            return channels_last(F.pixel_unshuffle(image, factor))

        def joined(features: Tensor, coarser: Tensor) -> Tensor:
            return torch.cat([features, channels_last(F.pixel_shuffle(coarser, 2))], 1)

        x = self.top3(self.top22(self.top21(self.top1(shrunk(8)))))
        x = self.mid2(joined(self.mid1(shrunk(4)), x))
        x = self.mid4(self.mid32(self.mid31(x)))
        x = self.bot2(joined(self.bot1(shrunk(2)), x))
        x = self.bot4(self.bot33(self.bot32(self.bot31(x))))
        x = self.main2(joined(self.main1(image), x))
        x = self.main4(self.main35(self.main34(self.main33(self.main32(self.main31(x))))))
        return x[..., : rgb.shape[2], : rgb.shape[3]]
