"""What the check files cannot show: initial weights, recipes, and behaviour at the numerical edges."""

import pytest
import torch
from torch.nn import functional as F

import hsbench
from hsbench.baselines.rgb.hsacs import edge_strength
from hsbench.cost.memory import peak_memory_mb
from hsbench.models.registry import model_spec
from support import golden


def test_awan_never_stores_its_attention_matrix(device):
    layer = hsbench.create_model("awan").tail_nonlocal.to(device)
    cube = torch.rand(1, 31, 128, 128, device=device)
    one_quadrant_of_logits_mb = 4 * (64 * 64) ** 2 / 1e6
    with torch.no_grad():
        assert peak_memory_mb(lambda: layer(cube), device) < one_quadrant_of_logits_mb / 2


def test_awan_starts_with_an_idle_non_local_layer():
    cube = torch.rand(1, 31, 5, 7)
    assert torch.equal(hsbench.create_model("awan").tail_nonlocal(cube), cube)


@pytest.mark.parametrize(
    ("name", "key", "deviation"),
    [
        ("fmnet_released", "cdic.base.1.input.weight", (2 / (49 * 64)) ** 0.5),
        ("mst_plus_plus", "body.2.bottleneck.blocks.0.0.proj.weight", 0.02),
        ("dauhst_2stg", "denoisers.1.bottleneck.blocks.0.0.fn.to_kv.weight", 0.02),
        ("dauhst_2stg", "denoisers.1.bottleneck.blocks.0.0.fn.pos_emb2", 0.8796),  # normal, cut at ±2
    ],
)
def test_initial_weights(name, key, deviation):
    assert hsbench.create_model(name).state_dict()[key].std().item() == pytest.approx(deviation, rel=0.03)


def test_hsacs_keeps_its_authors_order_of_tensors():
    with torch.device("meta"):
        assert list(hsbench.create_model("hsacs").state_dict()) == list(golden.key_shapes("hsacs"))


def test_edge_strength_is_sobel_where_float16_would_overflow():
    planes = (1000 * torch.rand(2, 3, 6, 7)).half()
    sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
    responses = F.conv2d(planes.float().view(6, 1, 6, 7), torch.stack([sobel, sobel.T])[:, None], padding=1)
    energy = responses.square().sum(1).view_as(planes)
    torch.testing.assert_close(edge_strength(planes), (energy / energy.max()).half())
    assert not edge_strength(0 * planes).any()


@pytest.mark.parametrize("name", ["fmnet", "hsacs", "essaformer"])
def test_rivals_without_a_known_recipe_follow_the_tcssa_paper(name):
    assert model_spec(name).recipe == model_spec("tcssa").recipe
