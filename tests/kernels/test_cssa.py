"""cssa's kernels against float64. Triton's run natively on a GPU, else in the interpreter."""

from functools import partial

import pytest
import torch

from hsbench.bench.operands import cssa_operands
from hsbench.kernels import cssa, use_backend
from hsbench.kernels.cssa import triton_backward, triton_projection_gradients
from hsbench.kernels.cssa.binding import fused_cssa
from hsbench.kernels.cssa.triton_tiles import RECORD
from hsbench.kernels.cssa.windows import unfold_taps
from support import golden
from support.kernels import TOLERANCES, assert_matches_reference, nan_filled_buffers
from support.plain_cssa import GOLDEN_OPTIONS, golden_operands

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", GOLDEN_OPTIONS)
def test_expected_outputs(fast_backend, fast_device, name):
    with use_backend(fast_backend), nan_filled_buffers():
        out = cssa(*(tensor.to(fast_device) for tensor in golden_operands()), *GOLDEN_OPTIONS[name])
    assert golden.relative_error(out, golden.expected("cssa")[name]) < 2e-5


@pytest.mark.parametrize(
    ("shape", "dtype", "stride", "alpha_first"),
    [
        ((2, 2, 31, 6, 7), torch.float16, 2, False),
        ((1, 3, 5, 6, 8), torch.float16, 3, True),  # several steps a tap, several blocks of channels
        ((1, 1, 32, 1, 7), torch.float32, 2, True),  # no odd row of windows
        ((2, 1, 7, 5, 1), torch.float32, 3, False),
    ],
    ids=str,
)
def test_outputs_and_gradients(fast_backend, fast_device, shape, dtype, stride, alpha_first):
    function = partial(cssa, stride=stride, alpha_before_softmax=alpha_first)
    assert_matches_reference(function, *cssa_operands(*shape, dtype, fast_device), backend=fast_backend)


def test_seams_between_tiles_and_chunks(fast_backend, fast_device, monkeypatch):
    """294 windows: three tiles in the first pass, two chunks in the backward pass, tiles that span images."""
    monkeypatch.setattr(triton_backward, "CHUNK_RECORDS", 1)
    assert_matches_reference(
        cssa, *cssa_operands(3, 1, 31, 13, 27, torch.float16, fast_device), backend=fast_backend
    )


def test_weight_gradients_add_up_over_shares_and_runs(device, monkeypatch):
    monkeypatch.setattr(triton_projection_gradients, "WEIGHT_PROGRAMS", 18)
    x = torch.randn(1, 32, 46, 46, device=device).contiguous(memory_format=torch.channels_last)
    records = torch.randn(23 * 23, RECORD.value, device=device)
    sums = triton_projection_gradients.new_weight_gradients(x, 32, len(records))
    triton_projection_gradients.add_weight_gradients(sums, records, x, (46, 46, 23, 23, 0, 529, 529), 2, 32)
    grads, taps = records[:, : 27 * 32].view(-1, 9, 3, 32), unfold_taps(x, 2).flatten(1, 3)
    assert len(sums) == 2
    assert (
        golden.relative_error(sums.sum(0), torch.einsum("wtmo,twc->mtoc", grads.double(), taps.double()))
        < 1e-5
    )


def test_padded_channels_last_map_with_black_regions(fast_backend, fast_device):
    """The padding holds noise, and the norm's floor would underflow in float16."""
    x, *rest = cssa_operands(1, 1, 32, 8, 6, torch.float16, fast_device)
    x[..., :4, :] = 0
    assert_matches_reference(
        partial(cssa, head_size=31),
        x.contiguous(memory_format=torch.channels_last),
        *rest,
        backend=fast_backend,
    )


def test_strided_operands_and_logits_that_would_overflow(fast_backend, fast_device):
    x, wq, wk, wv, _ = cssa_operands(2, 1, 8, 9, 12, device=fast_device)
    alpha = torch.tensor([-100.0, 1.0], device=fast_device)[::2]
    function = partial(cssa, alpha_before_softmax=True, head_size=6)
    # A logit of 100 carries 100 times the rounding error of a cosine.
    assert_matches_reference(
        function,
        x.mT[:, :, 1::2, 2:],
        wq.mT,
        wk,
        wv[:1].expand(9, 8, 8),
        alpha,
        tolerance=1e-4,
        backend=fast_backend,
    )


def test_norms_below_their_floor(fast_backend, fast_device):
    x, wq, *rest = cssa_operands(1, 1, 4, 3, 3, device=fast_device)
    assert_matches_reference(cssa, x, wq * 2e-13, *rest, backend=fast_backend)


def test_autocast_takes_float32_operands_and_returns_their_gradients(fast_backend, fast_device):
    def under_autocast(*tensors):
        with torch.autocast(fast_device.type, torch.float16):
            out = cssa(*tensors)
        assert out.dtype == (torch.float16 if tensors[0].dtype == torch.float32 else torch.float64)
        return out

    tensors = cssa_operands(1, 1, 31, 5, 4, device=fast_device)
    assert_matches_reference(
        under_autocast, *tensors, tolerance=TOLERANCES[torch.float16], backend=fast_backend
    )


def test_opcheck(fast_backend, fast_device):
    tensors = [tensor.requires_grad_() for tensor in cssa_operands(1, 1, 3, 2, 3, torch.float16, fast_device)]
    torch.library.opcheck(fused_cssa.registered, (*tensors, 2, False, 3, fast_backend))


def test_compiles_as_one_graph(fast_backend, fast_device):
    x, *rest = cssa_operands(1, 1, 32, 2, 3, device=fast_device)
    compiled = torch.compile(cssa, fullgraph=True, backend="aot_eager")
    with use_backend(fast_backend):
        x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
        out = compiled(x, *rest)
    wanted = cssa(x.double(), *rest)
    assert out.stride() == x.stride()
    torch.testing.assert_close(out, wanted.float())
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x), torch.autograd.grad(wanted.sum(), x))


@needs_gpu
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    ("shape", "stride", "alpha_first"),
    [
        ((1, 1, 31, 482, 512), 2, False),
        ((3, 4, 31, 161, 190), 2, False),
        ((64, 2, 32, 33, 18), 2, True),
        ((1, 8, 31, 99, 200), 3, False),
        ((2, 5, 30, 70, 61), 3, True),
    ],
    ids=str,
)
def test_maps_that_fill_a_gpu(device, shape, stride, alpha_first, dtype):
    """Programs run side by side here, so a race would show as an error or as a changing result."""
    tensors = [tensor.requires_grad_() for tensor in cssa_operands(*shape, dtype, device)]
    function = partial(cssa, stride=stride, alpha_before_softmax=alpha_first)
    assert_matches_reference(function, *tensors)
    outs = [function(*tensors) for _ in range(2)]
    first, second = ((out, *torch.autograd.grad(out, tensors, out)) for out in outs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@needs_gpu
def test_more_than_2_to_the_31_elements(device):
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB of free GPU memory")
    image, *rest = cssa_operands(1, 1, 32, 1024, 1024, torch.bfloat16, device)

    def last_image(batch):
        x = image.expand(batch, -1, -1, -1).contiguous(memory_format=torch.channels_last).requires_grad_()
        out = cssa(x, *rest)
        return out[-1].clone(), torch.autograd.grad(out, x, x)[0][-1].clone()

    torch.testing.assert_close(last_image(65), last_image(1))
