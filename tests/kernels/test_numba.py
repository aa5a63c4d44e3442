"""The CPU kernels at sizes that span several tiles and threads, which Triton's interpreter cannot reach."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hsbench.bench.operands import block_operands, cssa_operands
from hsbench.kernels import cssa, use_backend
from hsbench.kernels.channel_norm import channel_norm
from hsbench.kernels.convolution import conv3x3
from hsbench.kernels.depthwise import depthwise_feed_forward, position_term
from hsbench.kernels.feed_forward import gated_feed_forward
from hsbench.kernels.lanes import channels_last
from hsbench.kernels.nn import Conv2d
from hsbench.kernels.numba_launch import kernel, launch
from hsbench.kernels.numba_math import gelu_and_slope
from hsbench.kernels.numba_vectors import LANES, Address, load, store
from hsbench.kernels.pointwise import correlate, project
from hsbench.kernels.position import norm_and_position
from support.kernels import assert_matches_reference

check = partial(assert_matches_reference, backend="numba")
sides = st.integers(1, 70)


@pytest.fixture(autouse=True, scope="module")
def _three_threads_and_small_maps():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hsbench.kernels.pointwise.FEWEST_PIXELS", 1)
        patch.setattr("hsbench.kernels.convolution.FEWEST_PIXELS", 1)
        yield
    torch.set_num_threads(before)


def random(*shape, spread=1.0):
    values = spread * torch.randn(shape)
    return channels_last(values) if len(shape) == 4 else values


def operands(operator, batch, channels, height, width):
    shape, hidden = (batch, channels, height, width), channels + 9
    if operator is cssa:
        return cssa_operands(batch, 2, min(channels, 32), height, width)
    if operator in (norm_and_position, gated_feed_forward):
        return block_operands(operator, shape, "cpu")
    rest = {
        channel_norm: [random(channels), random(channels)],
        project: [random(batch, hidden, channels), random(hidden)],
        correlate: [random(batch, hidden, height, width)],
        conv3x3: [random(hidden, channels, 3, 3), random(hidden)],
        position_term: [random(channels, 1, 3, 3, spread=0.4), random(channels, 1, 3, 3), random(*shape)],
        depthwise_feed_forward: [
            random(hidden, channels, spread=channels**-0.5),
            random(hidden, 1, 3, 3, spread=0.4),
            random(channels, hidden),
            random(*shape),
        ],
    }
    return [random(*shape), *rest[operator]]


def over(*operators):
    return pytest.mark.parametrize("operator", operators, ids=lambda operator: operator.__name__)


GENERAL = (cssa, channel_norm, position_term, depthwise_feed_forward, conv3x3, project, correlate)
each_operator = over(*GENERAL, norm_and_position, gated_feed_forward)


@over(channel_norm, position_term, depthwise_feed_forward, norm_and_position)
@given(st.integers(1, 2), st.integers(5, 70), sides, sides)
def test_any_shape_matches_float64(operator, batch, channels, height, width):
    torch.manual_seed(channels)
    check(operator, *operands(operator, batch, channels, height, width))


@given(st.integers(1, 3), st.integers(2, 32), st.integers(1, 30), st.integers(1, 30), st.data())
def test_cssa_of_any_shape_and_layout_matches_float64(heads, lanes, height, width, data):
    torch.manual_seed(lanes)
    x, *rest = cssa_operands(2, heads, lanes, height + 1, width + 1)
    options = data.draw(st.sampled_from([2, 3])), data.draw(st.booleans())
    check(cssa, channels_last(x) if data.draw(st.booleans()) else x, *rest, *options)


@given(st.integers(1, 3), st.integers(16, 70), st.integers(16, 70), st.integers(6, 27), st.integers(6, 27))
def test_convolutions_of_any_shape_match_float64(groups, inputs, outputs, height, width):
    torch.manual_seed(inputs)
    x = random(2, groups * inputs, height, width)
    check(conv3x3, x, torch.randn(groups * outputs, inputs, 3, 3), random(groups * outputs), groups)


@given(st.integers(1, 3), st.integers(2, 70), st.integers(1, 70), st.integers(23, 50))
def test_one_matrix_for_the_whole_batch(batch, inputs, outputs, side):
    check(project, random(batch, inputs, side, 23), random(outputs, inputs), random(outputs))


def test_a_map_correlated_with_itself():
    check(lambda x: correlate(x, x), random(2, 31, 40, 30))


@pytest.mark.parametrize(
    "options",
    [{"kernel_size": 1}, {"kernel_size": 1, "stride": 2}, {"kernel_size": 1, "groups": 2}, {"kernel_size": 3}]
    + [
        {"kernel_size": 3, "padding": 1} | more for more in ({}, {"dilation": 2}, {"padding_mode": "reflect"})
    ],
    ids=str,
)
def test_the_module_is_pytorchs_at_any_geometry(options):
    layer, x = Conv2d(32, 32, **options), random(1, 32, 24, 24)
    torch.testing.assert_close(layer(x), torch.nn.Conv2d.forward(layer, x))


def test_a_convolution_that_does_not_fit_gets_pytorchs_message():
    with pytest.raises(RuntimeError, match="to have 33 channels"):
        conv3x3(random(1, 32, 32, 32), random(32, 33, 3, 3))


@over(cssa, channel_norm, position_term, depthwise_feed_forward)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_operands(operator, dtype):
    check(operator, *(x.to(dtype) for x in operands(operator, 1, 28, 5, 7)))


def results(operator, tensors):
    tensors = [x.detach().requires_grad_() for x in tensors]
    outputs = tree_leaves(operator(*tensors))
    return outputs, torch.autograd.grad(outputs, tensors, [out.detach().sin() for out in outputs])


@each_operator
def test_results_repeat_exactly_and_outputs_ignore_the_thread_count(operator):
    tensors = operands(operator, 2, 40, 45, 67)
    check(operator, *tensors)
    first, second = results(operator, tensors), results(operator, tensors)
    torch.set_num_threads(1)
    alone = results(operator, tensors)
    torch.set_num_threads(3)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first[0], alone[0], rtol=0, atol=0)


@each_operator
def test_nan_is_not_hidden(operator):
    x, *rest = operands(operator, 1, 16, 24, 24)
    x[0, 3, 5, 5] = torch.nan
    assert all(out[0, 3, 5].isnan().any() for out in tree_leaves(operator(x, *rest)))


@over(*GENERAL)
def test_second_derivatives(operator):
    def penalty(x, *rest):
        (slope,) = torch.autograd.grad(operator(x, *rest).square().mean(), rest[0], create_graph=True)
        return slope

    check(penalty, *operands(operator, 1, 16, 23, 23))


@over(*GENERAL[1:])
def test_compiles_as_one_graph(operator):
    tensors = operands(operator, 1, 16, 23, 23)
    compiled = torch.compile(operator, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(compiled, tensors), results(operator, tensors))


@pytest.mark.parametrize(
    "name", ["channel_norm", "position_term", "depthwise_feed_forward", "conv3x3", "project", "correlate"]
)
def test_opcheck(name):
    tensors = [x.requires_grad_() for x in operands(globals()[name], 1, 3, 2, 5)]
    arguments = (*tensors, 1) if name == "conv3x3" else tensors
    torch.library.opcheck(getattr(torch.ops.hsbench, name), (*arguments, "numba"))


def gelu_kernel(share, x, values, slopes):
    for at in range(share.start * LANES, share.stop * LANES, LANES):
        value, slope = gelu_and_slope(load(x + at))
        store(values + at, value)
        store(slopes + at, slope)


def test_eager_calls_leave_the_compiler_unloaded_and_dispatch_modes_still_see_operators():
    program = """
import sys, torch
from hsbench.kernels import Cassi, use_backend
with use_backend("numba"):
    Cassi(torch.rand(2, 3), 2).A(torch.rand(1, 2, 2, 3, requires_grad=True)).sum().backward()
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **kwargs or {})

    with use_backend("numba"), Watching():
        channel_norm(*operands(channel_norm, 1, 8, 4, 4))
    assert torch.ops.hsbench.channel_norm.default in seen


def test_a_lazily_negated_view_is_read_with_its_sign():
    x, *rest = operands(cssa, 1, 8, 6, 6)
    torch.testing.assert_close(cssa(torch._neg_view(x), *rest), cssa(-x, *rest))


def test_gelu_is_the_erf_form_to_float32_precision():
    x = torch.cat([torch.linspace(-12, 12, 4091), torch.tensor([0, -1e4, 1e4, 1e-20, -1e-20])])
    value, slope = torch.empty_like(x), torch.empty_like(x)
    launch(kernel(gelu_kernel), len(x) // LANES, *map(Address, (x, value, slope)))
    exact = F.gelu(exact_x := x.double().requires_grad_())
    assert ((value - exact).abs() <= 1e-6 * x.abs()).all()
    assert (slope - torch.autograd.grad(exact.sum(), exact_x)[0]).abs().max() < 1e-6


def note_first_job(share, firsts, extra):
    for job in range(share.start, share.stop):
        firsts[job] = share.start + np.empty(extra).size


def test_each_of_torchs_threads_takes_a_run_of_jobs_and_errors_come_back():
    compiled = kernel(note_first_job)
    for dtype in (np.int64, np.float32):  # each compiles apart
        launch(compiled, 9, firsts := np.zeros(9, dtype), 0)
        assert firsts.tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6]
    with pytest.raises(MemoryError):
        launch(compiled, 9, firsts, 2**55)


def test_a_forked_data_loader_can_run_kernels():
    tensors = operands(channel_norm, 1, 8, 40, 40)
    with use_backend("numba"):
        wanted = channel_norm(*tensors)
        loader = torch.utils.data.DataLoader(
            [0],
            num_workers=1,
            collate_fn=lambda _: channel_norm(*tensors),
            timeout=120,
            multiprocessing_context="fork",
        )
        assert torch.equal(next(iter(loader)), wanted)


def test_compiled_code_is_cached_outside_the_install(tmp_path):
    program = """
import torch
from hsbench.kernels.channel_norm import numba_kernels
numba_kernels.channel_norm(torch.ones(1, 2, 1, 1), torch.ones(2), torch.ones(2))
statistics = numba_kernels._forward.stats
print(len(statistics.cache_hits), statistics.cache_path)
"""
    environment = os.environ | {"HSBENCH_CACHE": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    for hits in "01":
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        assert printed.startswith(f"{hits} {tmp_path}")
