import warnings
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import register_flop_formula

from hsbench.cost.madds import count_madds, count_parameters
from hsbench.errors import InputError


class Network(nn.Module):
    """A function of the input and one weight."""

    def __init__(self, function, *weight_shape):
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.rand(weight_shape))

    def forward(self, x):
        return self.function(x, self.weight)


class HiddenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        return x @ weight


def unfolded_convolution(x, weight):
    return (F.unfold(x, 3)[:, None] * weight.view(1, 4, 27, 1)).sum(2)


def attention(x, weight):
    return F.scaled_dot_product_attention(x, weight, weight)


# name: model, input shape, MAdds by hand
CASES = {
    "convolution": (nn.Conv2d(3, 4, 3, padding=1), (2, 3, 5, 7), 2 * 35 * 4 * 27),
    "same padding": (nn.Conv2d(3, 4, 3, padding="same"), (2, 3, 5, 7), 2 * 35 * 4 * 27),
    "grouped": (nn.Conv2d(4, 6, 3, stride=2, groups=2), (1, 4, 5, 7), 6 * 6 * 18),
    "transposed": (nn.ConvTranspose2d(4, 3, 2, stride=2), (2, 4, 5, 7), 2 * 35 * 4 * 12),
    "volume": (nn.Conv3d(2, 3, 3), (1, 2, 4, 5, 3), 6 * 3 * 54),
    "linear": (nn.Linear(7, 4), (2, 5, 7), 10 * 28),
    "broadcast left": (Network(lambda x, w: w @ x, 4, 5), (3, 5, 7), 3 * 4 * 5 * 7),
    "matmul with a vector": (Network(torch.matmul, 7), (3, 5, 7), 105),
    "mv": (Network(torch.mv, 7), (5, 7), 35),
    "dot": (Network(torch.dot, 7), (7,), 7),
    "addmv": (Network(lambda x, w: torch.addmv(x[:, 0], x, w), 7), (5, 7), 35),
    "baddbmm": (Network(lambda x, w: torch.baddbmm(x[..., :1], x, w), 3, 7, 2), (3, 5, 7), 210),
    "einsum": (Network(lambda x, w: torch.einsum("...i,oi->...o", x, w), 37, 41), (7, 11, 41), 116_809),
    "attention": (Network(attention, 2, 3, 9, 8), (2, 3, 5, 8), 2 * 6 * 5 * 9 * 8),
    "padded attention": (
        Network(lambda x, w: attention(F.pad(x, (0, 5)), F.pad(w, (0, 5))), 2, 3, 9, 3),
        (2, 3, 5, 3),
        2 * 6 * 5 * 9 * 3,
    ),
    "attention without heads": (Network(attention, 2, 9, 8), (2, 5, 8), 2 * 2 * 5 * 9 * 8),
    "tensordot": (Network(lambda x, w: torch.tensordot(x, w, 2), 5, 7, 2), (3, 5, 7), 210),
    "in place": (Network(lambda x, w: x[:, :2].clone().addmm_(x, w), 7, 2), (5, 7), 70),
    "autograd function": (Network(HiddenProduct.apply, 7, 2), (5, 7), 70),
    "unfold, multiply, sum": (Network(unfolded_convolution, 4, 3, 3, 3), (2, 3, 5, 7), 2 * 15 * 4 * 27),
    "fft": (Network(lambda x, w: torch.fft.irfft2(torch.fft.rfft2(x) * w), 1), (3, 4, 8), 2 * 96 * 5),
    "lstm": (nn.LSTM(7, 4), (5, 2, 7), 10 * 16 * (7 + 4)),
    "layer norm": (nn.LayerNorm(7), (5, 7), 5 * 35),
    "group norm": (nn.GroupNorm(2, 4), (3, 4, 5), 5 * 60),
    "batch norm": (nn.BatchNorm2d(4), (3, 4, 5, 2), 2 * 120),
    "instance norm": (nn.InstanceNorm2d(4, affine=True), (3, 4, 5, 2), 5 * 120),
    "norm without weights": (Network(lambda x, w: F.layer_norm(x, (7,)), 1), (5, 7), 4 * 35),
    "nearest": (Network(lambda x, w: F.interpolate(x, scale_factor=2), 1), (1, 3, 4, 5), 240),
    "bilinear": (Network(lambda x, w: F.interpolate(x, (6, 7), mode="bilinear"), 1), (1, 3, 4, 5), 4 * 126),
    "sampling": (Network(partial(F.grid_sample, align_corners=True), 1, 6, 7, 2), (1, 3, 4, 5), 4 * 126),
    "pooling": (Network(lambda x, w: F.adaptive_avg_pool2d(x, 2), 1), (1, 3, 4, 5), 60),
    "pooling to a point": (Network(lambda x, w: nn.AdaptiveAvgPool2d(1)(x), 1), (1, 3, 4, 5), 60),
    "transformer layer": (
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        (1, 5, 8),
        5 * (4 * 64 + 2 * 128) + 2 * 25 * 8 + 2 * 5 * 40,
    ),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", CASES)
def test_count_equals_the_count_by_hand(name, mode, capfd):
    model, shape, expected = CASES[name]
    with warnings.catch_warnings(action="error"), mode():
        total = count_madds(model, (torch.rand(shape),)).total
    assert (type(total), total) == (int, expected)
    assert capfd.readouterr() == ("", "")


@given(st.tuples(*[st.integers(1, 4)] * 5))
def test_products_count_every_broadcast_axis(sizes):
    left_batch, right_batch, rows, inner, columns = sizes
    model = Network(torch.matmul, right_batch, inner, columns)
    total = count_madds(model, (torch.rand(left_batch, 1, rows, inner),)).total
    assert total == left_batch * right_batch * rows * inner * columns


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(context):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Network(lambda x, w: x @ x @ w, 5, 5))
    with context():
        assert count_madds(model, (torch.rand(1, 3, 5, 5),)).total == 300 + 2 * 500


def test_light_operations_are_listed():
    model = nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.LayerNorm(3), nn.Flatten(), nn.Softmax(1))
    assert count_madds(model, (torch.rand(2, 4, 3),)).uncounted == ("gelu", "softmax")


def test_a_compiled_model_is_counted():
    assert count_madds(torch.compile(nn.Linear(7, 2)), (torch.rand(4, 7),)).total == 56


def test_a_heavy_operation_is_never_skipped():
    with pytest.raises(InputError, match=r"Bilinear runs aten::_trilinear.*register_flop_formula"):
        count_madds(nn.Bilinear(3, 3, 2), (torch.rand(4, 3), torch.rand(4, 3)))


def test_a_custom_operator_counts_once_it_has_a_formula():
    @torch.library.custom_op("hsbench_test::mix", mutates_args=())
    def mix(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return x @ weight

    model, inputs = Network(mix, 7, 2), (torch.rand(5, 7),)
    with pytest.raises(InputError, match="hsbench_test::mix"):
        count_madds(model, inputs)
    register_flop_formula(torch.ops.hsbench_test.mix)(lambda x, w, out_shape: 2 * x[0] * x[1] * w[1])
    assert count_madds(model, inputs).total == 70


def test_a_solver_counts_its_element_wise_multiplications():
    class Solver(nn.Module):
        def forward(self, x, iterations):
            for _ in range(iterations):
                x = torch.add(x * x / 2, x, alpha=0.1).sqrt() + 1
            return x

    assert count_madds(Solver(), (torch.rand(5, 7), 10)) == (10 * 3 * 35, ("add", "sqrt"))


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout().eval())
    count_madds(model, (torch.rand(2, 3, 4, 4),))
    assert [module.training for module in model.modules()] == [True, True, False]
    assert model[0].num_batches_tracked == 0


def test_shared_parameters_count_once_and_frozen_ones_count():
    layer = nn.Linear(3, 3)
    assert count_parameters(nn.Sequential(layer, layer, nn.Linear(3, 1).requires_grad_(False))) == 12 + 4
