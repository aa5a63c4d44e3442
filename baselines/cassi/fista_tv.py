"""FISTA-TV (Beck and Teboulle, IEEE TIP 2009): minimises ½‖y − Φx‖² + weight·TV(x)."""

import torch
from torch import Tensor

from hsbench.baselines.cassi.solver import Solver, least_norm_start
from hsbench.kernels import Cassi
from hsbench.kernels.tv import fgp, fista_momenta
from hsbench.models.registry import register_model


class FistaTV(Solver):
    """Each denoising starts from the dual field of the last."""

    momenta: Tensor

    def __init__(self, iterations: int, weight: float, updates: int) -> None:
        super().__init__(iterations, weight, updates)
        # As numbers, each new value would make torch.compile compile the step again.
        momenta = torch.tensor([0.0, *fista_momenta(iterations - 1)])
        self.register_buffer("momenta", momenta, persistent=False)

    def solve(self, y: Tensor, operator: Cassi) -> Tensor:
        x, rho = least_norm_start(y, operator)
        previous, dual, weight = x, None, self.weight * rho
        for iteration in self.rounds():
            descended = operator.momentum_step(x, previous, y, rho, self.momenta[iteration])
            previous = x
            x, dual = fgp(descended, weight, self.updates, dual)
        return x


@register_model(task="cassi", title="FISTA-TV", fused=True)
def fista_tv(bands: int = 28, iterations: int = 200, weight: float = 0.03, updates: int = 3) -> FistaTV:
    """Tuned for PSNR on 24×256 strips of eight CAVE training scenes, under the standard simulation mask."""
    return FistaTV(iterations, weight, updates)
