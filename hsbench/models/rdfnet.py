"""RDFNet (Zhou, Xu, Dong and Li, IEEE TCI 2023): FISTA unrolled, with a regional dynamic proximal step."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.baselines.layers import cosines
from hsbench.errors import InputError
from hsbench.kernels import Cassi
from hsbench.kernels.branches import MOST_BRANCHES
from hsbench.models.rdfnet_blocks import WIDTH, Branch, DynamicBlock, ReleasedBlock, Terms, conv3x3
from hsbench.models.registry import Recipe, register_model

# 3,000 epochs of 1,000 crops.
RECIPE = Recipe(
    steps=750_000, batch_size=4, patch_size=256, lr=1e-4, schedule="constant", loss="mse", augment=False
)
PHASES = 5

# What each phase adds to the accuracy term.
PENALTIES: dict[str, Callable[[Terms], Tensor]] = {
    "paper": lambda terms: 0.01 * terms.symmetry.sum() + 0.001 * terms.coefficients.sum(),
    "coded": lambda terms: 0.001 * terms.symmetry.square().sum() + 0.001 * terms.features,
}


class Phase(nn.Module):
    """One iteration's step size, momentum and proximal step. Subclasses supply `transform`."""

    lambdaStep: Tensor | float
    t: Tensor | float

    def add_layers(self, bands: int, learned_steps: bool) -> None:
        self.lambdaStep, self.t = (nn.Parameter(torch.tensor(v)) if learned_steps else v for v in (0.5, 1.0))
        self.conv0, self.conv6 = conv3x3(bands, WIDTH), conv3x3(WIDTH, bands)

    def transform(self, f: Tensor, terms: list[Terms] | None) -> Tensor:
        raise NotImplementedError

    def start_as_smoothing(self) -> None:
        """Carry each cosine of the spectrum through the ReLUs as a pair of opposite channels, and damp it."""
        bands, pairs = self.conv0.in_channels, torch.cat([torch.eye(WIDTH // 2), -torch.eye(WIDTH // 2)])
        count = min(bands, WIDTH // 2)
        analysis = pairs[:, :count] @ F.normalize(cosines(bands, count), dim=0).T
        damping = 0.8 * (torch.arange(WIDTH) % (WIDTH // 2) / 6).clamp(max=1)  # none of the mean
        starts = [(self.conv0, analysis), (self.conv6, -analysis.T * damping)]
        for branch in (module for module in self.modules() if isinstance(module, Branch)):
            starts += [(layer, torch.eye(WIDTH)) for layer in (branch.conv11, branch.conv13)]
            starts += [(layer, 0.7 * pairs @ pairs.T) for layer in (branch.conv12, branch.conv14)]
        for layer, centre in starts:
            layer.weight.mul_(0.1 if layer is self.conv6 else 0.2)[:, :, 1, 1] += centre.to(layer.weight)
            cast(Tensor, layer.bias).zero_()

    def forward(self, r: Tensor, terms: list[Terms] | None) -> Tensor:
        device = r.device.type
        autocast = not r.is_meta and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocast else self.conv0.weight.dtype
        f = self.conv0(r.to(dtype, memory_format=torch.channels_last))  # cast and transposed in one pass
        return r + self.conv6(self.transform(f, terms))


class DynamicPhase(Phase):
    def __init__(self, bands: int, block: nn.Module, learned_steps: bool) -> None:
        super().__init__()
        self.Dyblock = block
        self.add_layers(bands, learned_steps)

    def transform(self, f: Tensor, terms: list[Terms] | None) -> Tensor:
        return self.Dyblock(f, terms)


class UnrolledFista(nn.Module):
    """Phases of a gradient step with momentum and a learned proximal step. Iterates stay in float32."""

    def __init__(self, phases: Sequence[Phase], penalty: str, usual_penalty: str = "paper") -> None:
        super().__init__()
        if penalty not in PENALTIES:
            raise InputError(f"penalty must be one of {', '.join(PENALTIES)}, not {penalty!r}.")
        self.phase_list = nn.ModuleList(phases)
        self.penalty = penalty
        self.loss_is_optional = penalty == usual_penalty  # the quick preset leaves it out, unless asked for
        if isinstance(phases[-1].t, Tensor):
            phases[-1].t.requires_grad_(False)  # no step follows it

    def forward(self, measurement: Tensor, operator: Cassi, terms: list[Terms] | None = None) -> Tensor:
        y = measurement.to(torch.promote_types(measurement.dtype, torch.float32))
        scale = 2 / operator.bands
        momentum: Tensor | float = 0.0
        x, previous = operator.A_adjoint(scale * y), None
        for phase in cast(Sequence[Phase], self.phase_list):
            rho = scale * phase.lambdaStep
            if previous is None:
                r = operator.gradient_step(x, y, rho)
            else:
                r = operator.momentum_step(x, previous, y, rho, momentum)
            x, previous, momentum = phase(r, terms), x, phase.t
        return x

    @torch.no_grad()
    def quick_start(self) -> None:
        """Start as gradient descent that smooths the spectra. The paper's weights pass hardly any signal."""
        for index, phase in enumerate(cast(Sequence[Phase], self.phase_list)):
            phase.start_as_smoothing()
            if isinstance(phase.t, Tensor) and isinstance(phase.lambdaStep, Tensor):
                phase.t.zero_()
                phase.lambdaStep.fill_(2.0 if index else 0.5)  # the first residual is far the largest

    def training_loss(
        self, inputs: tuple[Tensor, Cassi], target: Tensor, criterion: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Accuracy of the last phase, plus every phase's symmetry and sparsity terms."""
        terms: list[Terms] = []
        accuracy = criterion(self(*inputs, terms), target)
        return sum(map(PENALTIES[self.penalty], terms), start=accuracy)


@register_model(task="cassi", title="RDFNet", recipe=RECIPE, fused=True)
def rdfnet(
    bands: int = 28,
    branches: int = 3,
    phases: int = PHASES,
    regional: bool = True,
    adaptive: bool = True,
    penalty: str = "paper",
) -> UnrolledFista:
    """The network that the paper describes. `penalty="coded"` gives the loss of the authors' code."""
    if phases < 1 or not 1 <= branches <= MOST_BRANCHES:
        raise InputError(
            f"rdfnet needs at least 1 phase and 1 to {MOST_BRANCHES} branches, not {phases} and {branches}."
        )
    blocks = (DynamicBlock(branches, regional, adaptive) for _ in range(phases))
    return UnrolledFista([DynamicPhase(bands, block, learned_steps=True) for block in blocks], penalty)


@register_model(task="cassi", title="RDFNet (released)", recipe=RECIPE, in_all=False, fused=True)
def rdfnet_released(bands: int = 28, penalty: str = "coded") -> UnrolledFista:
    """The network that the authors released: one shared branch, and constant step sizes and momentum."""
    return UnrolledFista(
        [DynamicPhase(bands, ReleasedBlock(), learned_steps=False) for _ in range(PHASES)], penalty, "coded"
    )
