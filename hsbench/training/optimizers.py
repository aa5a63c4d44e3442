"""The optimisers that `--optimizer` chooses from."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hsbench.models.registry import Recipe

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.1
_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one rate serves both


def make_optimizers(model: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Each trained parameter belongs to one of them."""
    own = getattr(model, "make_optimizer", None)
    if own is not None:
        return [own(recipe.lr)]
    matrices = _matrices(model) if recipe.optimizer == "muon" else {}
    rest = [p for p in model.parameters() if p.requires_grad and p not in matrices]
    optimizers: list[torch.optim.Optimizer] = [Muon(matrices.items(), recipe.lr)] if matrices else []
    if rest:
        fused = all(parameter.is_floating_point() for parameter in rest)
        optimizers.append(torch.optim.Adam(rest, recipe.lr, recipe.betas, fused=fused))
    return optimizers


def _matrices(model: nn.Module) -> dict[Tensor, int]:
    """Weights and their numbers of groups. RGB stems and depthwise filters are too narrow for Muon."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    wide = [layer for layer in layers if layer.weight.requires_grad and min(layer.weight.shape[:2]) > 3]
    return {layer.weight: getattr(layer, "groups", 1) for layer in wide if layer.weight.is_leaf}


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is made orthogonal (Jordan et al., 2024).

    torch's own takes two-dimensional parameters only. Here each group of a convolution is one matrix.
    """

    def __init__(self, matrices: Iterable[tuple[Tensor, int]], lr: float) -> None:
        super().__init__([{"params": [weight], "groups": groups} for weight, groups in matrices], {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            (weight,) = group["params"]
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            update = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            update = _orthogonalise(update.reshape(group["groups"], -1, weight[0].numel()))
            rate = group["lr"] * _ADAM_UPDATE_RMS * math.sqrt(max(update.shape[1:]))
            weight.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(update.reshape(weight.shape), alpha=rate)


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton–Schulz steps, which bring the singular values of each matrix near 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT).mT  # the smaller Gram matrix
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
