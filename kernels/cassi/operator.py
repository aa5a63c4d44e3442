"""`Cassi`: the operator that users and models hold."""

from typing import Self

import torch
from torch import Tensor

from hsbench.kernels.cassi import reference


class Cassi:
    """Φ of a single-disperser CASSI camera: (Φx)[h, u] = Σ_c mask[c, h, u − step·c] · x[c, h, u − step·c]."""

    def __init__(self, mask: Tensor, bands: int = 28, step: int = 2) -> None:
        if mask.ndim == 2:
            mask = mask[None, None]
        self.mask = mask if mask.is_floating_point() else mask.float()  # (B or 1)×(C or 1)×H×W
        self.bands = bands
        self.step = step

    @classmethod
    def from_shifted(cls, shifted: Tensor, step: int = 2) -> Self:
        if shifted.ndim == 3:
            shifted = shifted[None]
        return cls(reference.unshear(shifted, step).contiguous(), shifted.shape[1], step)

    def to(self, *args: torch.device | torch.dtype | str, **options: object) -> Self:
        return type(self)(self.mask.to(*args, **options), self.bands, self.step)

    @property
    def shifted_mask(self) -> Tensor:
        """(B or 1)×C×H×W'."""
        return reference.shear(self.mask.expand(-1, self.bands, -1, -1), self.step).contiguous()

    @property
    def gram_diagonal(self) -> Tensor:
        """D, (B or 1)×H×W', in float32 or better."""
        return reference.gram_diagonal(self.mask, self.bands, self.step)

    @property
    def gram_divisor(self) -> Tensor:
        """D₁: `gram_diagonal` with its exact zeros replaced by 1."""
        return reference.as_divisor(self.gram_diagonal)

    def windows(self, y: Tensor) -> Tensor:
        return reference.windows(y, self.bands, self.step)

    def A(self, cube: Tensor) -> Tensor:
        return reference.forward(cube, self.mask, self.step)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return reference.adjoint(y, self.mask, self.bands, self.step)

    def gradient_step(self, z: Tensor, y: Tensor, rho: Tensor | float) -> Tensor:
        return reference.gradient_step(z, None, y, self.mask, _per_sample(rho), 0.0, self.step)

    def momentum_step(
        self, x: Tensor, previous: Tensor, y: Tensor, rho: Tensor | float, momentum: Tensor | float
    ) -> Tensor:
        return reference.gradient_step(
            x, previous, y, self.mask, _per_sample(rho), _per_sample(momentum), self.step
        )


def _per_sample(value: Tensor | float) -> Tensor | float:
    return value.reshape(-1, 1, 1, 1) if isinstance(value, Tensor) else value
