from functools import cache

import pytest
import torch

from hsbench.kernels import Cassi
from support.benchmarks import on_cpu, on_gpu
from support.plain_cassi import adjoint_by_bands, forward_by_bands, forward_by_padding, windows

MOST_SPARSE_ENTRIES = 2**28

shapes = pytest.mark.parametrize(
    ("shape", "dtype", "backward"),
    [
        on_gpu((1, 28, 256, 256), torch.float32, False),
        on_gpu((1, 28, 2704, 3376), torch.float32, False),
        on_gpu((4, 28, 256, 256), torch.float32, True),
        on_gpu((1, 28, 660, 660), torch.float32, False, extra=True),
        on_gpu((1, 28, 482, 512), torch.float32, False, extra=True),
        on_gpu((1, 28, 1024, 1392), torch.float32, False, extra=True),
        on_gpu((64, 28, 256, 256), torch.bfloat16, False, extra=True),
        on_gpu((1, 150, 512, 512), torch.float32, False, extra=True),
        on_gpu((9, 28, 2704, 3376), torch.bfloat16, False, extra=True),  # more than 2³¹ elements
        on_cpu((1, 28, 256, 256), torch.float32, False),
    ],
    ids=str,
)


def scene(shape, dtype, device):
    cube = torch.rand(shape, device=device, dtype=dtype)
    operator = Cassi(torch.rand(shape[2:], device=device, dtype=dtype), shape[1])
    return cube, torch.rand_like(operator.A(cube)), operator


def strided_forward():
    """One product into a sheared view, and one sum. The buffer is kept, so its zeros are written once."""
    zeros = cache(torch.zeros)

    def forward(cube, operator):
        if cube.requires_grad:  # which `out=` rules out; rivals run on the reference back end
            return operator.A(cube)
        width = cube.shape[3] + operator.step * (operator.bands - 1)
        sheared = zeros(*cube.shape[:3], width, dtype=cube.dtype, device=cube.device)
        sample, band, row, _ = sheared.stride()
        torch.mul(
            cube, operator.mask, out=sheared.as_strided(cube.shape, (sample, band + operator.step, row, 1))
        )
        return sheared.sum(1)

    return forward


def adjoint(y, operator):
    return operator.mask * windows(y, operator)


def step_with(forward, adjoint=None):
    def step(x, previous, y, rho, momentum, operator):
        z = torch.lerp(x, previous, -momentum)
        error = rho * (y - forward(z, operator))
        if adjoint:
            return z + adjoint(error, operator)
        return torch.addcmul(z, operator.mask, windows(error, operator))

    return step


def sparse_rival(cube, y, operator, backward, transposed):
    """Φ or Φᵀ as CuPy's CSR matrix, where CuPy is installed and can run the case."""
    if backward or not cube.is_cuda or cube.dtype != torch.float32 or cube.numel() > MOST_SPARSE_ENTRIES:
        return {}
    try:
        import cupy
        from cupyx.scipy.sparse import csr_matrix
    except ModuleNotFoundError:
        return {}
    pixels = windows(torch.arange(y.numel(), dtype=torch.int32, device=y.device).view_as(y), operator)
    starts = torch.arange(cube.numel() + 1, dtype=torch.int32, device=y.device)  # one entry in each row of Φᵀ
    parts = tuple(
        cupy.from_dlpack(part.flatten()) for part in (operator.mask.expand_as(cube), pixels, starts)
    )
    matrix = csr_matrix(parts, shape=(cube.numel(), y.numel()))
    matrix, shape = (matrix, cube.shape) if transposed else (matrix.T.tocsr(), y.shape)
    vector = cupy.from_dlpack((y if transposed else cube).flatten())
    return {"CuPy sparse": lambda *_: (matrix @ vector).reshape(shape)}


@shapes
def test_forward(race, device, shape, dtype, backward):
    cube, y, operator = scene(shape, dtype, device)
    race(
        "CASSI Φ",
        "×".join(map(str, shape)),
        lambda cube, operator: operator.A(cube),
        cube,
        operator,
        backward=backward,
        eager=strided_forward(),
        compiled=lambda compile: compile(forward_by_padding),
        rivals={"band loop": forward_by_bands},
        outsiders=sparse_rival(cube, y, operator, backward, transposed=False),
    )


@shapes
def test_adjoint(race, device, shape, dtype, backward):
    cube, y, operator = scene(shape, dtype, device)
    race(
        "CASSI Φᵀ",
        "×".join(map(str, shape)),
        lambda y, operator: operator.A_adjoint(y),
        y,
        operator,
        backward=backward,
        eager=adjoint,
        rivals={"band loop": adjoint_by_bands},
        outsiders=sparse_rival(cube, y, operator, backward, transposed=True),
    )


@shapes
def test_gradient_step_with_momentum(race, device, shape, dtype, backward):
    x, y, operator = scene(shape, dtype, device)
    rho, momentum = torch.tensor([0.03, 0.5], device=device, dtype=dtype)
    race(
        "CASSI step with momentum",
        "×".join(map(str, shape)),
        lambda x, previous, y, rho, momentum, operator: operator.momentum_step(x, previous, y, rho, momentum),
        *(x, torch.rand_like(x), y, rho, momentum, operator),
        backward=backward and [0, 1, 3, 4],
        eager=step_with(strided_forward()),
        compiled=lambda compile: compile(step_with(forward_by_padding)),
        rivals={"band loop": step_with(forward_by_bands, adjoint_by_bands)},
    )
