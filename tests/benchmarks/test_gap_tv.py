import pytest
import torch

from hsbench.baselines.cassi.gap_tv import gap_tv
from hsbench.kernels import Cassi
from hsbench.kernels.tv import chambolle, fgp
from support.benchmarks import on_cpu, on_gpu
from support.plain_cassi import NumpyCassi, gap_tv_iteration, numpy_gap_tv


def looped(iteration, iterations):
    def solve(y, operator):
        x, accumulator = operator.A_adjoint(y), torch.zeros_like(y)
        divisor = operator.gram_divisor
        for _ in range(iterations):
            x, accumulator = iteration(x, accumulator, y, divisor, operator)
        return x

    return solve


def eager_iteration(x, accumulator, y, divisor, operator):
    """Our reference, which works in place, with the divisor computed only once."""
    projected = operator.A(x)
    accumulator = accumulator + y - projected
    x = torch.addcmul(x, operator.mask, operator.windows((accumulator - projected) / divisor))
    return chambolle(x, 0.3, 4), accumulator


@pytest.mark.parametrize(
    ("rows", "columns", "iterations"),
    [on_gpu(256, 256, 100), on_gpu(660, 660, 100), on_gpu(482, 512, 100, extra=True), on_cpu(256, 256, 10)],
)
def test_gap_tv(race, device, rows, columns, iterations):
    cube, mask = torch.rand(1, 28, rows, columns, device=device), torch.rand(rows, columns, device=device)
    operator = Cassi(0.1 + mask)
    y = operator.A(cube)

    def with_numpy(*_):
        return numpy_gap_tv(y[0].numpy(), NumpyCassi(operator.mask[0, 0].numpy(), 28, 2), iterations)[None]

    race(
        f"GAP-TV, {iterations} iterations",
        f"1×28×{rows}×{columns}",
        gap_tv(iterations=iterations),
        y,
        operator,
        eager=looped(eager_iteration, iterations) if y.is_cuda else None,
        compiled=lambda compile: looped(compile(gap_tv_iteration), iterations),
        outsiders=None if y.is_cuda else {"NumPy and scikit-image": with_numpy},
        traffic=4 * iterations * cube.nbytes,  # the projection and the denoiser each read and write the cube
    )


@pytest.mark.parametrize("method", [on_gpu("Chambolle", extra=True), on_gpu("FGP", extra=True)])
def test_denoiser(race, device, method):
    image = torch.rand(1, 28, 660, 660, device=device)
    weight = torch.tensor(0.1, device=device)
    arguments = (chambolle, image, weight, 4)
    if method == "FGP":
        arguments = (fgp, image, weight, 3, fgp(image, weight, 3)[1])
    race(f"TV denoiser, {method}", "1×28×660×660", *arguments)
