from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from hsbench.kernels import Cassi
from hsbench.kernels.branches import bias_relu, mix_branches, softmax_shrink
from hsbench.models.factory import create_model
from support.benchmarks import on_cpu, on_gpu
from support.literal_rdfnet import literal_rdfnet

MACS_PER_PIXEL = 3_500_480
LOSS_MACS_PER_PIXEL = 5 * 3 * 2 * 64 * 64 * 9  # a second synthesis in every phase and branch


class Loss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, y, operator, cube):
        return self.model.training_loss((y, operator), cube, F.mse_loss)


def scene(batch, rows, columns, device):
    cube = torch.rand(batch, 28, rows, columns, device=device)
    operator = Cassi(torch.rand(rows, columns, device=device))
    return operator.A(cube), operator, cube


@pytest.mark.parametrize(
    ("rows", "columns", "autocast"),
    [
        on_gpu(256, 256, torch.bfloat16),
        on_gpu(256, 256, None, extra=True),
        on_gpu(660, 660, torch.bfloat16, extra=True),
        on_cpu(48, 48, None),
    ],
    ids=str,
)
def test_inference(race, device, rows, columns, autocast):
    model, (y, operator, _) = create_model("rdfnet").to(device), scene(1, rows, columns, device)
    race(
        "RDFNet inference",
        f"1×28×{rows}×{columns}",
        model,
        y,
        operator,
        autocast=autocast,
        rivals={"branch loop": partial(literal_rdfnet, dict(model.named_parameters()))},
        macs=MACS_PER_PIXEL * rows * columns,
    )


@pytest.mark.parametrize(
    ("batch", "side", "autocast"), [on_gpu(4, 256, torch.bfloat16, extra=True), on_cpu(1, 24, None)], ids=str
)
def test_training(race, device, batch, side, autocast):
    model = create_model("rdfnet").to(device)
    race(
        "RDFNet loss",
        f"{batch}×28×{side}×{side}",
        Loss(model),
        *scene(batch, side, side, device),
        backward=True,
        autocast=autocast,
        rivals={"branch loop": partial(literal_rdfnet, dict(model.named_parameters()))},
        macs=3 * (MACS_PER_PIXEL + LOSS_MACS_PER_PIXEL) * batch * side**2,
    )


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "operator",
    [on_gpu(operator, extra=True) for operator in (softmax_shrink, mix_branches, bias_relu)],
    ids=lambda operator: operator.__name__,
)
def test_fused_pass(race, device, operator, backward):
    def image(channels):
        return torch.randn(1, 256, 256, channels, device=device, dtype=torch.bfloat16).movedim(-1, 1)

    def bias():
        return torch.randn(192, device=device, dtype=torch.bfloat16).float()

    rest = {softmax_shrink: (image(192), bias(), 3), mix_branches: (image(3),), bias_relu: ()}[operator]
    race(operator.__name__, "1×192×256×256", operator, image(192), bias(), *rest, backward=backward)
