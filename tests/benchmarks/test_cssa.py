import pytest
import torch

from hsbench.kernels import cssa
from support.benchmarks import on_cpu, on_gpu
from support.plain_cssa import operands, unfold_to_fold, vectorised

PRECISIONS = {"bfloat16": torch.bfloat16, "tf32": torch.float32, "float32": torch.float32}
TARGETS = [  # batch, heads, channels a head, height, width
    (batch, heads, 31, side, side) for heads in (4, 1, 2) for batch, side in ((1, 512), (20, 128))
]
OTHER_SIZES = [(1, 4, 31, 482, 512), (1, 1, 31, 1024, 1392), (64, 2, 31, 128, 128), (1, 5, 30, 256, 256)]


def run(race, device, shape, precision, backward):
    batch, heads, lanes, height, width = shape
    x, *parameters = operands(*shape, PRECISIONS[precision], device)
    channels, windows = heads * lanes, batch * ((height + 1) // 2) * ((width + 1) // 2)
    if lanes == 32:  # as TCSSA keeps its maps
        x = x.contiguous(memory_format=torch.channels_last)
    race(
        "cssa",
        f"{batch}×{channels}×{height}×{width}{', channels-last' if lanes == 32 else ''}",
        cssa,
        x,
        *parameters,
        backward=backward,
        tf32=precision == "tf32",
        eager=vectorised,
        rivals={"unfold to fold": unfold_to_fold},
        macs=(3 if backward else 1) * windows * channels * (27 * channels + 18 * lanes),
    )


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "both"])
@pytest.mark.parametrize(
    ("shape", "precision"),
    [
        *(on_gpu(shape, "bfloat16") for shape in TARGETS),
        *(on_gpu(TARGETS[0], precision) for precision in ("tf32", "float32")),
        *(on_gpu(shape, "float32", extra=True) for shape in TARGETS[1:]),
        *(on_gpu(shape, "bfloat16", extra=True) for shape in [(1, 4, 32, 512, 512), *OTHER_SIZES]),
    ],
    ids=str,
)
def test_cssa(race, device, shape, precision, backward):
    run(race, device, shape, precision, backward)


@pytest.mark.parametrize(
    ("shape", "backward"), [on_cpu((1, 4, 31, 256, 256), False), on_cpu((8, 2, 31, 24, 24), True)], ids=str
)
def test_cssa_on_a_cpu(race, device, shape, backward):
    run(race, device, shape, "float32", backward)
