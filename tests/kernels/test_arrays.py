import numpy as np
import pytest
import torch
from scipy.sparse.linalg import lsqr

from hsbench.kernels import Cassi, cssa
from hsbench.kernels.arrays import accepts_arrays
from hsbench.kernels.tv import chambolle


@pytest.fixture
def cupy():
    if not torch.cuda.is_available():
        pytest.skip("CuPy needs a CUDA device")
    return pytest.importorskip("cupy", reason="needs CuPy: pip install 'hsbench[cupy]'")


@pytest.fixture(params=["numpy", "cupy"])
def library(request):
    return np if request.param == "numpy" else request.getfixturevalue("cupy")


def test_nothing_is_copied_in_or_out(library):
    array = library.zeros((4, 6), "float32")
    view, label = accepts_arrays(lambda tensor, label: (tensor.T, label))(tensor=array[:, ::2], label="kept")
    view += 1
    assert (type(view), label) == (library.ndarray, "kept")
    assert array[0].tolist() == [1, 0] * 3


def test_operators_return_the_kind_that_they_were_given(library):
    def results(mask, cube):
        operator = Cassi(mask, bands=3)
        y = operator.A(cube)
        return [
            *(y, operator.A_adjoint(y), operator.windows(y), operator.gradient_step(cube, 2 * y, rho=0.1)),
            *(
                operator.momentum_step(cube, 2 * cube, y, cube[:, 0, 0, 0], 0.5),
                *operator.gap_step(cube, y, y),
            ),
            *(Cassi.from_shifted(cube, step=1).A(cube[..., :3]), chambolle(cube, 0.1, 2)),
        ]

    tensors = torch.rand(4, 5), torch.rand(2, 3, 4, 5)
    arrays = [library.asarray(tensor.numpy()) for tensor in tensors]
    for actual, wanted in zip(results(*arrays), results(*tensors), strict=True):
        assert type(actual) is library.ndarray
        torch.testing.assert_close(torch.from_dlpack(actual).cpu(), wanted)


def test_cssa_takes_arrays(library):
    tensors = torch.randn(1, 4, 3, 5), *torch.randn(3, 9, 4, 4), torch.ones(2)
    out = cssa(*(library.asarray(tensor.numpy()) for tensor in tensors))
    assert type(out) is library.ndarray
    torch.testing.assert_close(torch.from_dlpack(out).cpu(), cssa(*tensors))


def test_flipped_and_read_only_arrays():
    mask = np.arange(6.0).reshape(2, 3)
    ones = np.broadcast_to(1.0, (1, 1, 2, 3))
    np.testing.assert_array_equal(Cassi(mask[::-1], 1).A(ones)[0], mask[::-1])


def test_a_learned_mask_serves_arrays():
    assert Cassi(torch.ones(2, 3, requires_grad=True), 1).A(np.ones((1, 1, 2, 3))).sum() == 6


def test_work_is_queued_on_cupys_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert accepts_arrays(lambda _: torch.cuda.current_stream().cuda_stream)(cupy.ones(1)) == stream.ptr
        operator, cube = Cassi(cupy.ones((512, 512), "float32")), cupy.zeros((1, 28, 512, 512), "float32")
        for _ in range(200):  # still running when the operator is called
            cube += 1
        assert float(operator.A(cube).max()) == 200 * 28


def test_linear_operator_and_its_transpose(library):
    operator = Cassi(library.asarray(np.random.default_rng(0).random((2, 1, 2, 4), "float32")), 3, 1)
    linear = operator.as_linear_operator()
    assert linear.shape == (2 * 2 * 6, 2 * 3 * 2 * 4)
    matrix = linear @ library.eye(48, dtype="float32")
    assert library.allclose(linear.H @ library.eye(24, dtype="float32"), matrix.T)
    assert library.allclose((matrix**2).sum(1), library.from_dlpack(operator.gram_diagonal).ravel())


def test_scipy_solves_for_the_smallest_cube():
    operator = Cassi(torch.rand(3, 5, dtype=torch.float64) + 0.5, 4)
    y = torch.rand(1, 3, 11, dtype=torch.float64)
    solution = lsqr(operator.as_linear_operator(), y.numpy().ravel(), atol=1e-12, btol=1e-12)[0]
    np.testing.assert_allclose(solution, operator.A_adjoint(y / operator.gram_divisor).numpy().ravel(), 1e-8)
