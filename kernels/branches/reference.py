"""The definitions in plain PyTorch. N branches of C channels form one B×(N·C)×H×W tensor."""

from torch import Tensor


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    return x + bias.to(x.dtype)[:, None, None]


def _by_branch(x: Tensor, branches: int) -> Tensor:
    """B×H×W×N×C, which is contiguous when x is channels-last."""
    return x.movedim(1, -1).unflatten(-1, (branches, -1))


def bias_activation(x: Tensor, bias: Tensor, absolute: bool) -> Tensor:
    biased = add_bias(x, bias)
    return biased.abs() if absolute else biased.relu_()


def softmax_shrink(u: Tensor, u_bias: Tensor, logits: Tensor, logit_bias: Tensor, branches: int) -> Tensor:
    fraction = _by_branch(add_bias(logits, logit_bias), branches).softmax(-1, dtype=u.dtype)
    # sign(u)·max(|u| − s·|u|, 0) is u·(1 − s), since 0 ≤ s ≤ 1.
    return add_bias(u, u_bias) * (1 - fraction.flatten(-2).movedim(-1, 1))


def mix_branches(g: Tensor, bias: Tensor, logits: Tensor) -> Tensor:
    weights = logits.movedim(1, -1).softmax(-1, dtype=g.dtype)
    weighted = _by_branch(add_bias(g, bias), logits.shape[1]) * weights[..., None]
    return weighted.sum(-2, dtype=g.dtype).movedim(-1, 1)
