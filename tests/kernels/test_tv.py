import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hsbench.kernels import use_backend
from hsbench.kernels.tv import chambolle, fgp, fista_momenta, reference, total_variation
from support.kernels import assert_matches_reference
from support.plain_cassi import scikit_image_tv


def scikit_image(image, weight, updates):
    cubes = [scikit_image_tv(cube, weight, updates) for cube in image.numpy()]
    return torch.from_numpy(np.stack(cubes))


@given(st.integers(1, 6), st.integers(1, 6), st.floats(0.01, 2), st.integers(1, 7))
def test_chambolle_is_scikit_images(rows, columns, weight, updates):
    image = torch.rand(2, 3, rows, columns, dtype=torch.float64)
    torch.testing.assert_close(chambolle(image, weight, updates), scikit_image(image, weight, updates))


def test_fgp_reaches_scikit_images_limit_and_resumes_from_its_dual():
    image = torch.rand(1, 1, 6, 7, dtype=torch.float64)
    denoised, dual = fgp(image, 0.1, 300)
    assert (denoised - scikit_image(image, 0.1, 2000)).abs().max() < 1e-4
    assert (fgp(image, 0.1, 1, dual)[0] - denoised).abs().max() < 1e-4
    assert (fgp(image, 0.1, 1)[0] - denoised).abs().max() > 1e-2


def test_fgp_follows_its_equations():
    image, weight = torch.rand(1, 1, 4, 5, dtype=torch.float64), 0.07
    down, right = (np.diff(np.eye(n), axis=0, append=np.eye(n)[-1:]) for n in (4, 5))
    gradient = np.vstack([np.kron(down, np.eye(5)), np.kron(np.eye(4), right)])
    v, p, q, t = image.numpy().ravel(), np.zeros(40), np.zeros(40), 1
    for _ in range(6):
        s = (q + gradient @ (v - weight * gradient.T @ q) / (8 * weight)).reshape(2, 20)
        projected, next_t = (s / np.maximum(1, np.hypot(*s))).ravel(), (1 + np.sqrt(1 + 4 * t * t)) / 2
        p, q, t = projected, projected + (t - 1) / next_t * (projected - p), next_t
    np.testing.assert_allclose(fgp(image, weight, 6)[0].numpy().ravel(), v - weight * gradient.T @ p)


def test_momenta():
    assert fista_momenta(3) == pytest.approx([0, 0.281754, 0.434043], abs=1e-6)


def test_total_variation():
    image = torch.tensor([[[[0.0, 3], [4, 3]]], [[[1, 1], [1, 1]]]])
    assert total_variation(image).tolist() == [5 + 1, 0]


def test_a_cpu_gives_the_same_result_band_by_band(monkeypatch):
    image, weights = torch.rand(2, 5, 4, 6), torch.tensor([0.05, 0.2])

    def results():
        dual = fgp(image, weights, 2)[1]
        return chambolle(image, weights, 3), *fgp(image, weights, 3, dual), total_variation(image)

    whole = results()
    monkeypatch.setattr(reference, "CACHED_PIXELS", 1)
    torch.testing.assert_close(results(), whole)
    torch.testing.assert_close(whole[0][1:], chambolle(image[1:], 0.2, 3))


def resumed_fgp(image, weight, updates):
    return fgp(image.flip(3), weight, updates, fgp(image, weight, 1)[1])


@pytest.mark.parametrize("denoise", [chambolle, resumed_fgp])
@pytest.mark.parametrize(
    ("shape", "updates"),
    [((1, 1, 1, 1), 1), ((1, 1, 33, 31), 4), ((1, 1, 3, 45), 5), ((1, 1, 26, 3), 11)],  # seams; launches
)
def test_kernel_matches_reference(device, denoise, shape, updates):
    image = torch.rand(shape, device=device)
    image[..., :2, 2:9] = 0  # flat, where |∇u| is exactly 0
    assert_matches_reference(denoise, image, 0.15, updates, gradients=False)


@pytest.mark.parametrize("denoise", [chambolle, fgp])
def test_kernel_on_strided_halves_with_a_weight_for_each_sample(device, denoise):
    image = torch.rand(2, 5, 3, 2, device=device).half().permute(0, 3, 2, 1)
    weights = torch.tensor([0.02, 0, 0.5], device=device)[::2]
    assert_matches_reference(denoise, image, weights, 2, gradients=False)


def test_opcheck_and_compiling(device):
    image, weight = torch.rand(1, 1, 3, 4, device=device), torch.full((1, 1, 1, 1), 0.1, device=device)
    torch.library.opcheck(torch.ops.hsbench.tv_chambolle, (image, weight, 1))
    torch.library.opcheck(torch.ops.hsbench.tv_fgp, (image, weight, fgp(image, weight, 1)[1], 1))

    def both(image):
        return fgp(chambolle(image, 0.1, 1), 0.1, 1)

    wanted = both(image)
    for backend in ("reference", "triton"):
        with use_backend(backend):
            torch.testing.assert_close(
                torch.compile(both, fullgraph=True, backend="aot_eager")(image), wanted
            )


IMAGE = torch.zeros(1, 2, 3, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chambolle(IMAGE[0], 0.1, 1), "batch × bands"),
        (lambda: chambolle(IMAGE.int(), 0.1, 1), "floating-point"),
        (lambda: chambolle(IMAGE, 0, 1), "above 0"),
        (lambda: chambolle(IMAGE, 0.1, 0), "updates must be"),
        (lambda: chambolle(IMAGE.clone().requires_grad_(), 0.1, 1), "no gradient"),
        (lambda: fgp(IMAGE, torch.ones(2), 1), "each of the 1 samples"),
        (lambda: fgp(IMAGE, 0.1, 1, IMAGE), "dual field"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
