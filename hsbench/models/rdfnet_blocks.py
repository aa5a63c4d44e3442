"""RDFNet's learned proximal step. Attribute names are those of the authors' state dicts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsbench.kernels.branches import bias_abs, bias_relu, mix_branches, softmax_shrink
from hsbench.kernels.branches.reference import add_bias

WIDTH = 64
FIXED_THRESHOLD = 0.01


class Terms(NamedTuple):
    """What one phase gives to the loss, in float32 or better."""

    symmetry: Tensor  # per branch: mean((G(u) − f)²)
    coefficients: Tensor  # per branch: mean |u|
    features: Tensor  # mean |f|


def conv3x3(inputs: int = WIDTH, outputs: int = WIDTH) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Branch(nn.Module):
    """The weights of one analysis, threshold and synthesis. `transform` runs all branches together."""

    def __init__(self, adaptive: bool) -> None:
        super().__init__()
        if adaptive:
            self.shrinkage = nn.ModuleDict({"fc": nn.Sequential(conv3x3(), nn.ReLU(), conv3x3())})
        self.conv11, self.conv12, self.conv13, self.conv14 = (conv3x3() for _ in range(4))
        self.layer_names = ["conv11", "conv12", "conv13", "conv14"]
        if adaptive:
            self.layer_names += ["shrinkage.fc.0", "shrinkage.fc.2"]


class RegionLogits(nn.Module):
    """One logit per pixel and branch, from the 5×5 mean around the pixel."""

    def __init__(self, branches: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(WIDTH, WIDTH, 1, bias=False)
        self.fc2 = nn.Conv2d(WIDTH, branches, 1)

    def forward(self, f: Tensor) -> Tensor:
        # Not the pool's own padding: on CUDA its channels-last gradient is wrong (pytorch/pytorch#188344).
        pooled = F.avg_pool2d(F.pad(f, (2, 2, 2, 2)), 5, stride=1)
        return self.fc2(self.fc1(pooled).relu_())


def _stacked(branches: Sequence[Branch], dtype: torch.dtype) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Each layer's weights and biases, branch after branch, gathered in three launches for all layers."""
    names = branches[0].layer_names
    weights, biases = (
        torch.cat([branch.get_parameter(f"{name}.{kind}") for name in names for branch in branches])
        for kind in ("weight", "bias")
    )
    return weights.to(dtype, memory_format=torch.channels_last).chunk(len(names)), biases.chunk(len(names))


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    """One wide convolution of the shared features, or a grouped one of the branches'. No bias."""
    return F.conv2d(x, weight, padding=1, groups=x.shape[1] // WIDTH)


def _branch_means(x: Tensor) -> Tensor:
    return x.mean((0, 2, 3)).view(-1, WIDTH).mean(1)


def transform(
    branches: Sequence[Branch], f: Tensor, logits: Tensor | None, terms: list[Terms] | None
) -> Tensor:
    """Analyse, shrink and synthesise f in every branch, and mix them by `logits` (None for one branch).

    The loss's extra convolutions run only if there is a list of `terms` to append to.
    """
    (w11, w12, w13, w14, *threshold_weights), (b11, b12, b13, b14, *threshold_biases) = _stacked(
        branches, f.dtype
    )

    def synthesise(coefficients: Tensor) -> Tensor:
        return _convolve(bias_relu(_convolve(coefficients, w13), b13), w14)

    u = _convolve(bias_relu(_convolve(f, w11), b11), w12)
    if terms is not None:
        exact = torch.promote_types(f.dtype, torch.float32)
        coefficients, features = add_bias(u, b12), f.to(exact)
        restored = add_bias(synthesise(coefficients).to(exact), b14)
        symmetry = _branch_means((restored - torch.cat([features] * len(branches), 1)).square())
        terms.append(Terms(symmetry, _branch_means(coefficients.abs().to(exact)), features.abs().mean()))
    if threshold_weights:
        hidden = bias_relu(_convolve(bias_abs(u, b12), threshold_weights[0]), threshold_biases[0])
        v = softmax_shrink(
            u, b12, _convolve(hidden, threshold_weights[1]), threshold_biases[1], len(branches)
        )
    else:
        v = F.softshrink(add_bias(u, b12), FIXED_THRESHOLD)
    return add_bias(synthesise(v), b14) if logits is None else mix_branches(synthesise(v), b14, logits)


class DynamicBlock(nn.Module):
    """The paper's block: independent branches, weighted by region or else equally."""

    def __init__(self, branches: int, regional: bool, adaptive: bool) -> None:
        super().__init__()
        self.attention = RegionLogits(branches) if regional and branches > 1 else None
        for number in range(1, branches + 1):
            self.add_module(f"block{number}", Branch(adaptive))

    def forward(self, f: Tensor, terms: list[Terms] | None) -> Tensor:
        branches = [child for child in self.children() if isinstance(child, Branch)]
        logits = None
        if self.attention is not None:
            logits = self.attention(f)
        elif len(branches) > 1:
            logits = torch.zeros_like(f[:, :1]).expand(-1, len(branches), -1, -1)
        return transform(branches, f, logits, terms)


class ReleasedBlock(nn.Module):
    """The released code mixes three runs of one branch with weights that sum to 1, which equals one run."""

    RUNS = 3

    def __init__(self) -> None:
        super().__init__()
        self.attention = RegionLogits(self.RUNS).requires_grad_(False)  # only so that state dicts load
        self.block = Branch(adaptive=True)

    def forward(self, f: Tensor, terms: list[Terms] | None) -> Tensor:
        g = transform([self.block], f, None, terms)
        if terms is not None:
            symmetry, coefficients, features = terms.pop()
            terms.append(Terms(symmetry.expand(self.RUNS), coefficients.expand(self.RUNS), features))
        return g
