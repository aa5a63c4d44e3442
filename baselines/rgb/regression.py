"""The floor of the rgb task: each pixel's spectrum as a cubic polynomial of its R, G and B."""

from collections.abc import Iterable
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

from hsbench.errors import InputError
from hsbench.models.registry import register_model

DEGREE = 3
# Each monomial as the channels that it multiplies: (), (0,), ..., (0, 1), ..., (2, 2, 2).
MONOMIALS = [m for degree in range(DEGREE + 1) for m in combinations_with_replacement(range(3), degree)]
PIXELS_PER_UPDATE = 1 << 15


def monomials(rgb: Tensor) -> Tensor:
    """batch × 3 × pixels → batch × 20 × pixels"""
    terms: dict[tuple[int, ...], Tensor] = {(): torch.ones_like(rgb[:, 0])}
    for channels in MONOMIALS[1:]:
        terms[channels] = terms[channels[:-1]] * rgb[:, channels[-1]]
    return torch.stack(list(terms.values()), dim=1)


@register_model("regression", title="Cubic regression", floor=True)
class Regression(nn.Module):
    def __init__(self, bands: int = 31) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(bands, len(MONOMIALS)), requires_grad=False)

    def forward(self, rgb: Tensor) -> Tensor:
        # Large coefficients of both signs cancel, which half precision cannot follow.
        dtype = torch.promote_types(self.coefficients.dtype, torch.float32)
        with torch.autocast(rgb.device.type, enabled=False):
            spectra = self.coefficients.to(dtype) @ monomials(rgb.flatten(2).to(dtype))
        return spectra.unflatten(2, rgb.shape[2:])

    @torch.no_grad()
    def fit(self, pairs: Iterable[tuple[tuple[Tensor, ...], Tensor]]) -> None:
        """Least squares over every pixel of every `((rgb,), cube)`, one pair in memory at a time."""
        bands, terms = self.coefficients.shape
        gram = torch.zeros(terms, terms, dtype=torch.float64)
        moments = torch.zeros(bands, terms, dtype=torch.float64)
        for (rgb,), cube in pairs:
            colours, spectra = (x.flatten(2).split(PIXELS_PER_UPDATE, dim=2) for x in (rgb, cube))
            for colour, spectrum in zip(colours, spectra, strict=True):
                design = monomials(colour.double())
                gram += (design @ design.mT).sum(0).cpu()
                moments += (spectrum.double() @ design.mT).sum(0).cpu()
        if not gram.any():
            raise InputError("The regression has no scenes to fit; give at least one training scene.")
        # Grey or flat images leave the system rank-deficient: take the solution of least norm.
        self.coefficients.copy_(moments @ torch.linalg.pinv(gram, rtol=1e-12, hermitian=True))
