"""The 3×3 convolution that keeps an image's size, where most networks spend most of their arithmetic."""

from torch import Tensor

from hsbench.kernels.backend import Operator
from hsbench.kernels.convolution import binding, reference
from hsbench.kernels.lanes import is_large_float32_map

# Below these, transforming the weights and the tiles costs more than it saves.
FEWEST_CHANNELS = 16
FEWEST_PIXELS = 2048
SHORTEST_SIDE = 6

_OPERATOR = Operator("conv3x3", reference.conv3x3, numba=binding.conv3x3)


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None, groups: int = 1) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1, groups=groups)`.

    The CPU kernels take channels-last float32 maps that are large enough to gain. All else goes to PyTorch.
    """
    form = _OPERATOR if _gains(x, weight, bias, groups) else reference.conv3x3
    return form(x, weight, bias, groups)


def _gains(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> bool:
    """False too for arguments that do not fit each other, which PyTorch then explains."""
    if not is_large_float32_map(x, weight, bias, pixels=FEWEST_PIXELS):
        return False
    (_, inputs, rows, columns), outputs = x.shape, weight.shape[0]
    return (
        inputs % groups == outputs % groups == 0
        and weight.shape[1:] == (inputs // groups, 3, 3)
        and (bias is None or bias.shape == (outputs,))
        and min(inputs, outputs) >= FEWEST_CHANNELS * groups
        and min(rows, columns) >= SHORTEST_SIDE
    )
