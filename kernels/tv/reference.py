"""Total-variation denoising in plain PyTorch: argmin_u ½‖u − v‖² + weight·TV(u), for each band on its own.

Images are B×C×H×W and weights (B or 1)×1×1×1. The dual field p is 2×B×C×H×W: downwards, then rightwards.
It is scaled so that u = v − ∇ᵀp and |p| ≤ weight. Like ∇, it is 0 where it would point out of the image.
The solvers spend their time here, so the arithmetic is in place.
"""

import math

import torch
from torch import Tensor

CACHED_PIXELS = 2**18  # per thread; with their dual field and temporaries, they stay in a CPU's cache


def fista_momenta(count: int) -> list[float]:
    """(t_k − 1)/t_{k+1} for k = 1…count, where t₁ = 1 and t_{k+1} = (1 + √(1 + 4t_k²))/2."""
    t = [1.0]
    for _ in range(count):
        t.append((1 + math.sqrt(1 + 4 * t[-1] ** 2)) / 2)
    return [(t[k] - 1) / t[k + 1] for k in range(count)]


def empty_field(image: Tensor) -> Tensor:
    return image.new_empty(2, *image.shape, dtype=torch.promote_types(image.dtype, torch.float32))


def _gradient(u: Tensor) -> Tensor:
    """∇u by forward differences. Taken over the flattened image, each is one contiguous pass."""
    g = empty_field(u)
    pixels, columns = u.flatten().to(g.dtype), u.shape[3]
    torch.sub(pixels[columns:], pixels[:-columns], out=g[0].view(-1)[:-columns])
    torch.sub(pixels[1:], pixels[:-1], out=g[1].view(-1)[:-1])
    g[0, :, :, -1] = 0
    g[1, :, :, :, -1] = 0
    return g


def _primal(v: Tensor, p: Tensor) -> Tensor:
    """v − ∇ᵀp."""
    u = (p[0] + v).add_(p[1])
    u[:, :, 1:].sub_(p[0, :, :, :-1])
    u[..., 1:].sub_(p[1, ..., :-1])
    return u


def _length(field: Tensor) -> Tensor:
    return (field[0] * field[0]).addcmul_(field[1], field[1]).sqrt_()


def _band_groups(image: Tensor) -> list[slice]:
    """A CPU is quicker on a few bands at a time than on the whole cube."""
    if not image.is_cpu or torch.compiler.is_compiling():
        return [slice(None)]
    size = max(1, CACHED_PIXELS * torch.get_num_threads() // image[:, 0].numel())
    return [slice(first, first + size) for first in range(0, image.shape[1], size)]


def total_variation(image: Tensor) -> Tensor:
    """Σ|∇u| of each sample."""
    parts = [_length(_gradient(image[:, bands])).sum((1, 2, 3)) for bands in _band_groups(image)]
    return torch.stack(parts).sum(0)


def chambolle(image: Tensor, weight: Tensor, updates: int) -> Tensor:
    """From p = 0, repeat g = ∇(v − ∇ᵀp); p ← (p + g/4)/(1 + |g|/(4·weight))."""
    out = image.new_empty(image.shape)
    for bands in _band_groups(image):
        u = v = image[:, bands]
        p = empty_field(v).zero_()
        scale = 0.25 / weight.to(p.dtype)
        for _ in range(updates):
            g = _gradient(u)
            u = _primal(v, p.add_(g, alpha=0.25).div_(_length(g).mul_(scale).add_(1)))
        out[:, bands] = u
    return out


def fgp(image: Tensor, weight: Tensor, dual: Tensor | None, updates: int) -> tuple[Tensor, Tensor]:
    """From q = p, repeat s = q + ∇(v − ∇ᵀq)/8; p⁺ = s/max(1, |s|/weight); q = p⁺ + momentum·(p⁺ − p)."""
    out, dual_out = image.new_empty(image.shape), empty_field(image)
    for bands in _band_groups(image):
        v = image[:, bands]
        q = p = empty_field(v).zero_() if dual is None else dual[:, :, bands].to(dual_out.dtype)
        for momentum in fista_momenta(updates):
            s = torch.add(q, _gradient(_primal(v, q)), alpha=0.125)
            p, previous = s.div_(_length(s).div_(weight).clamp_min_(1)), p
            q = torch.lerp(p, previous, -momentum)
        out[:, bands], dual_out[:, :, bands] = _primal(v, p), p
    return out, dual_out
