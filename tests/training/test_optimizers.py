import pytest
import torch
from torch import nn

from hsbench import Recipe, create_model
from hsbench.training.optimizers import Muon, make_optimizers


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_follows_torchs_on_each_group(shape):
    ours = nn.Parameter(torch.randn(3 * shape[0], shape[1], 1, 1) / 10)
    start = ours.detach().clone()
    theirs = [nn.Parameter(part.clone()) for part in start.view(3, *shape)]
    optimizers = Muon([(ours, 3)], 0.1), torch.optim.Muon(theirs, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        ours.grad = torch.randn_like(ours)
        for part, gradient in zip(theirs, ours.grad.view(3, *shape), strict=True):
            part.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    difference = ours.flatten() - torch.stack(theirs).flatten()
    assert difference.norm() < 0.03 * (ours - start).norm()  # torch's iteration runs in bfloat16


def test_muon_is_accurate_where_singular_values_span_six_decades():
    gradient = (torch.randn(64, 64) * torch.logspace(0, -6, 64)) @ torch.randn(64, 400)
    weight = nn.Parameter(torch.zeros(64, 400))
    weight.grad = gradient
    Muon([(weight, 1)], lr=1 / (0.2 * 400**0.5)).step()
    left, values, right = torch.linalg.svd(gradient.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    wanted = -(left * values) @ right
    assert (weight - wanted).abs().max() < 1e-4 * wanted.abs().max()


def test_every_parameter_has_exactly_one_optimiser():
    model = create_model("tcssa", depth=1)
    muon, adam = make_optimizers(model, Recipe(optimizer="muon"))
    owned = [id(p) for optimizer in (muon, adam) for group in optimizer.param_groups for p in group["params"]]
    assert sorted(owned) == sorted(map(id, model.parameters()))
    assert {group["groups"] for group in muon.param_groups} == {1, 9}
