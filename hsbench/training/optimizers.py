"""The optimisers that `optimizer` chooses from."""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hsbench.training.recipe import Recipe

_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one rate serves both


def make_optimizers(model: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Each trained parameter belongs to one of them."""
    own = getattr(model, "make_optimizer", None)
    if own is not None:
        return [own(recipe.lr)]
    matrices = _matrices(model) if recipe.optimizer == "muon" else {}
    optimizers: list[torch.optim.Optimizer] = []
    if matrices:
        optimizers.append(Muon(matrices.items(), recipe.lr, recipe.muon_momentum, recipe.muon_decay))
    rest = [p for p in model.parameters() if p.requires_grad and p not in matrices]
    by_rate = defaultdict(list)
    for parameter in rest:
        by_rate[recipe.lr * (1 if parameter.ndim else recipe.scalar_rate)].append(parameter)
    if rest:
        groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
        fused = all(parameter.is_floating_point() for parameter in rest)
        optimizers.append(torch.optim.Adam(groups, recipe.lr, recipe.betas, fused=fused))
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

    def __init__(
        self, matrices: Iterable[tuple[Tensor, int]], lr: float, momentum: float = 0.95, decay: float = 0.1
    ) -> None:
        super().__init__([{"params": [weight], "groups": groups} for weight, groups in matrices], {"lr": lr})
        self.momentum, self.decay = momentum, decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        alike = defaultdict(list)  # layers of one shape share their matrix products
        for group in self.param_groups:
            (weight,) = group["params"]
            if weight.grad is not None:
                alike[weight.shape, weight.device, group["groups"], group["lr"]].append(weight)
        for (shape, _, groups, lr), weights in alike.items():
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
            # Channels last, as fast convolutions keep their weights. The order of columns changes nothing.
            ahead = torch.stack(
                [g.lerp(m, self.momentum).movedim(1, -1) for g, m in zip(gradients, momenta, strict=True)]
            )
            updates = _orthogonalise(ahead.reshape(len(weights) * groups, shape[0] // groups, -1))
            rate = lr * _ADAM_UPDATE_RMS * math.sqrt(max(updates.shape[1:]))
            torch._foreach_mul_(weights, 1 - lr * self.decay)
            torch._foreach_add_(weights, updates.reshape(ahead.shape).movedim(-1, 2).unbind(), alpha=-rate)


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton–Schulz steps, which bring the singular values of each matrix near 1.

    A step is X ← p(XXᵀ)X. For a wide X, it is cheaper to follow the small matrix XXᵀ for a few steps and
    then multiply X once. Each step magnifies its rounding twelvefold, so it is formed anew after two.
    """
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT).mT
    exact = x.double() if x.is_cuda else x.float()  # a GPU's float32 products may be TF32
    exact = exact / exact.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for steps in (2, 3):
        gram = exact @ exact.mT
        product = factor = _polynomial(gram)
        for _ in range(steps - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            product = factor @ product
        exact = product @ exact
    return exact.to(x.dtype)


def _polynomial(gram: Tensor) -> Tensor:
    result = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
    result.diagonal(dim1=1, dim2=2).add_(3.4445)
    return result
