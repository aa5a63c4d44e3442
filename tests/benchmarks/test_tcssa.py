import pytest
import torch
from torch import nn

from hsbench.kernels.feed_forward import gated_feed_forward
from hsbench.kernels.position import norm_and_position
from hsbench.models.factory import create_model
from support.benchmarks import on_cpu, on_gpu
from support.tcssa_operands import operands

MACS_PER_PIXEL = (8_998_409_215 + 779_378_688) / 128**2  # at 31 bands
MACS_PER_PIXEL_AND_BAND = 9 * (3 + 31 + 31)


class Loss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, rgb, cube):
        return nn.functional.l1_loss(self.model(rgb).float(), cube)


def macs(batch, bands, rows, columns):
    return batch * rows * columns * (MACS_PER_PIXEL + (bands - 31) * MACS_PER_PIXEL_AND_BAND)


@pytest.mark.parametrize(
    ("shape", "autocast", "tf32", "cuda_graphs"),
    [
        on_gpu((1, 31, 512, 512), torch.bfloat16, False, True),
        on_gpu((1, 31, 512, 512), torch.bfloat16, False, False, extra=True),
        on_gpu((1, 31, 512, 512), None, True, True, extra=True),
        on_gpu((1, 31, 512, 512), None, False, True, extra=True),
        on_gpu((1, 31, 482, 512), torch.bfloat16, False, True, extra=True),
        on_gpu((1, 31, 1024, 1392), torch.bfloat16, False, True, extra=True),
        on_gpu((64, 31, 128, 128), torch.bfloat16, False, True, extra=True),
        on_gpu((1, 150, 256, 256), torch.bfloat16, False, True, extra=True),
        on_cpu((1, 31, 64, 64), None, False, False),
    ],
    ids=str,
)
def test_inference(race, device, shape, autocast, tf32, cuda_graphs):
    batch, bands, rows, columns = shape
    race(
        "TCSSA inference" if cuda_graphs or device.type == "cpu" else "TCSSA inference, launched from Python",
        "×".join(map(str, shape)),
        create_model("tcssa", bands=bands).to(device),
        torch.rand(batch, 3, rows, columns, device=device),
        autocast=autocast,
        tf32=tf32,
        cuda_graphs=cuda_graphs,
        macs=macs(*shape),
    )


@pytest.mark.parametrize(
    ("batch", "side", "autocast"),
    [
        on_gpu(20, 128, torch.bfloat16),
        on_gpu(1, 128, torch.bfloat16, extra=True),
        on_gpu(20, 128, None, extra=True),
        on_cpu(8, 24, None),
    ],
    ids=str,
)
def test_training(race, device, batch, side, autocast):
    race(
        "TCSSA loss",
        f"{batch}×31×{side}×{side}",
        Loss(create_model("tcssa").to(device)),
        torch.rand(batch, 3, side, side, device=device),
        torch.rand(batch, 31, side, side, device=device),
        backward=True,
        autocast=autocast,
        tf32=autocast is None and device.type == "cuda",
        macs=3 * macs(batch, 31, side, side),
    )


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("channels", [32, 128])
@pytest.mark.parametrize(
    "operator",
    [on_gpu(operator, extra=True) for operator in (norm_and_position, gated_feed_forward)],
    ids=lambda operator: operator.__name__,
)
def test_block_operator(race, device, operator, channels, backward):
    """Every lane is real here, which gives the rivals aligned maps and no padding to strip."""
    args = operands(operator, (1, channels, 512, 512), device, torch.bfloat16)
    race(operator.__name__, f"1×{channels}×512×512", operator, *args, backward=backward)
