import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode

from hsbench.bench.rivals.rdfnet import literal_rdfnet
from hsbench.errors import InputError
from hsbench.kernels import Cassi, use_backend
from hsbench.kernels.backend import observe_kernels
from hsbench.models.factory import create_model
from hsbench.models.selection import load_model
from hsbench.models.weights import WeightsInfo, save_weights
from support import golden
from support.kernels import assert_matches_reference
from support.traffic import count_traffic


def scene(bands, rows, columns, batch=1, **options):
    cube = torch.rand(batch, bands, rows, columns, **options)
    operator = Cassi(torch.rand(rows, columns, **options), bands)
    return cube, operator.A(cube), operator


@pytest.mark.parametrize(
    ("name", "options"), [("rdfnet", {"penalty": "coded"}), ("rdfnet_released", {}), ("fista_net", {})]
)
def test_first_phase_output_and_loss_are_those_of_the_authors_code(name, options):
    model, expected = create_model(name, **options), golden.expected(name)
    model.load_state_dict(golden.state_dict(name, "cassi"))
    iterates = []
    for phase in model.phase_list:
        phase.register_forward_hook(lambda module, inputs, output: iterates.append(output))
    with torch.no_grad():
        loss = model.training_loss(
            (expected["measurement"], Cassi(expected["mask"])), expected["cube"], F.mse_loss
        )
    assert golden.relative_error(iterates[0], expected["phase1_x"]) < 2e-5
    assert golden.relative_error(iterates[-1], expected["output"]) < 2e-5
    assert loss.item() == pytest.approx(expected["loss"].item(), rel=2e-6)
    # Accuracy dwarfs the other terms, so hold them to the golden value on their own.
    accuracy = F.mse_loss(expected["output"].double(), expected["cube"].double()).item()
    assert loss.item() - accuracy == pytest.approx(expected["loss"].item() - accuracy, rel=2e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"branches": 1}, {"branches": 4}, {"regional": False}, {"adaptive": False}, {"phases": 3}],
    ids=str,
)
def test_ablations_and_the_papers_loss_match_the_literal_network(options):
    model = create_model("rdfnet", bands=5, **{"phases": 2} | options).double()
    for name, parameter in model.named_parameters():
        if parameter.ndim == 0 or "attention" in name:
            nn.init.uniform_(parameter, -0.5, 0.7)
    cube, y, operator = scene(5, 3, 7, batch=2, dtype=torch.float64)
    weights = dict(model.named_parameters())
    torch.testing.assert_close(model(y, operator), literal_rdfnet(weights, y, operator))

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    loss = model.training_loss((y, operator), cube, F.mse_loss)
    wanted = literal_rdfnet(weights, y, operator, cube)
    torch.testing.assert_close(loss, wanted)
    for pair in zip(torch.autograd.grad(loss, trained), torch.autograd.grad(wanted, trained), strict=True):
        assert golden.relative_error(*pair) < 1e-9


def test_options_change_the_layers():
    keys = create_model("rdfnet", branches=2, phases=3, regional=False, adaptive=False).state_dict()
    assert {key.split(".")[1] for key in keys} == {"0", "1", "2"}
    assert {tuple(key.split(".")[3:5]) for key in keys if "Dyblock" in key} == {
        (f"block{branch}", f"conv1{layer}") for branch in (1, 2) for layer in (1, 2, 3, 4)
    }


@pytest.mark.parametrize("options", [{"branches": 0}, {"phases": 0}, {"penalty": "l1"}], ids=str)
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))[:5]):
        create_model("rdfnet", **options)


@pytest.mark.parametrize("name", ["rdfnet", "rdfnet_released", "fista_net"])
def test_every_trainable_parameter_gets_a_gradient_even_from_one_pixel(name):
    """DistributedDataParallel stops at a parameter that gets none."""
    model, (cube, y, operator) = create_model(name, bands=150), scene(150, 1, 1)
    model.training_loss((y, operator), cube, F.mse_loss).backward()
    assert [key for key, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


def test_iterates_stay_in_float32_under_autocast():
    model, (cube, y, operator) = create_model("rdfnet", phases=2), scene(28, 4, 6)
    dtypes = {}
    last = model.phase_list[-1]
    last.register_forward_hook(
        lambda module, inputs, output: dtypes.update(r=inputs[0].dtype, x=output.dtype)
    )
    last.Dyblock.register_forward_hook(lambda module, inputs, output: dtypes.update(g=output.dtype))
    wanted = model(y, operator)
    with torch.autocast("cpu", torch.bfloat16):
        actual, loss = model(y, operator), model.training_loss((y, operator), cube, F.mse_loss)
    assert dtypes == {"r": torch.float32, "x": torch.float32, "g": torch.bfloat16}
    assert loss.dtype == torch.float32
    assert golden.relative_error(actual, wanted) < 4e-3


class Trained(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, cube, mask):
        operator = Cassi(mask)
        inputs = operator.A(cube), operator
        return self.model(*inputs), self.model.training_loss(inputs, cube, F.mse_loss)


def test_both_back_ends_give_the_same_output_and_gradients(device):
    model = create_model("rdfnet")
    model.load_state_dict(golden.state_dict("rdfnet", "cassi"))
    cube, mask = torch.rand(1, 28, 3, 5, device=device), torch.rand(3, 5, device=device)
    assert_matches_reference(Trained(model).to(device), cube, mask, gradients=[0], tolerance=2e-5)


def test_inference_is_six_passes_a_phase_over_channels_last_tensors(device):
    model, (_, y, operator) = create_model("rdfnet", phases=1).to(device), scene(28, 2, 3, device=device)
    passes = []

    def note(operator, backend, args):
        if "branches" in operator.name:
            images = [a for a in args if torch.is_tensor(a) and a.ndim == 4]
            assert all(image.is_contiguous(memory_format=torch.channels_last) for image in images)
            passes.append(operator.reference.__name__)

    with torch.no_grad(), use_backend("triton"), observe_kernels(note):
        model(y, operator)
    assert passes == ["bias_activation"] * 3 + ["softmax_shrink", "bias_activation", "mix_branches"]


def test_fusion_halves_the_launches_and_cuts_the_traffic():
    with FakeTensorMode(), torch.no_grad(), torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        model, (_, y, operator) = create_model("rdfnet"), scene(28, 256, 256)
        literal = count_traffic(partial(literal_rdfnet, model.state_dict(), y, operator), "reference")
        plain, fused = (count_traffic(partial(model, y, operator), name) for name in ("reference", "triton"))
    print(literal, plain, fused, sep="\n")  # as in docs/kernels.md
    assert fused.launches.total() < literal.launches.total() / 2
    assert fused.bytes.total() < 0.8 * min(literal.bytes.total(), plain.bytes.total())


def test_compiles_as_one_graph(device):
    model, (cube, y, operator) = create_model("rdfnet", phases=2).to(device), scene(28, 2, 3, device=device)
    arguments = (y, operator), cube, F.mse_loss
    with torch.no_grad(), use_backend("triton"):
        compiled = torch.compile(model.training_loss, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(*arguments), model.training_loss(*arguments))


@pytest.mark.parametrize(
    ("name", "bands"), [("rdfnet", 28), ("rdfnet", 40), ("rdfnet_released", 6), ("fista_net", 28)]
)
@torch.no_grad()
def test_each_phase_of_a_quick_start_keeps_smooth_spectra_and_damps_rough_ones(name, bands):
    model = create_model(name, bands)
    model.quick_start()
    angles = ((torch.arange(bands) + 0.5) * torch.pi / bands)[None, :, None, None].expand(1, -1, 6, 6)
    flat, rough = torch.ones_like(angles), torch.cos(5 * angles)
    for phase in model.phase_list:
        assert (phase(flat, None) - flat).norm() < 0.3 * flat.norm()
        assert phase(rough, None).norm() < 0.5 * rough.norm()


def test_the_widening_example_keeps_the_function(tmp_path):
    narrow, files = (
        create_model("rdfnet", 6, branches=1, phases=2),
        [tmp_path / f"{n}.safetensors" for n in "13"],
    )
    narrow.quick_start()
    save_weights(files[0], narrow.state_dict(), WeightsInfo("rdfnet", {"branches": 1, "phases": 2}, 6))
    runpy.run_path(str(Path(__file__).parents[2] / "examples/widen_rdfnet.py"))["widen"](*files)
    wide, operator = load_model(files[1]), Cassi(torch.rand(4, 16), 6)
    y = operator.A(torch.rand(1, 6, 4, 16))
    assert hasattr(wide.phase_list[0].Dyblock, "block3")
    torch.testing.assert_close(wide(y, operator), narrow(y, operator))
