"""The attention as one sum over pixels and one C×C product for each image. Plain PyTorch, for every device.

With G = XᵀX, the products of K's and Q's channels are Wk·G·Wqᵀ, so neither is formed. The softmax gives a
block-diagonal A, and the result is V·(Wo·A)ᵀ.
"""

import torch
from torch import Tensor

from hsbench.kernels.operands import NORM_FLOOR, widen
from hsbench.kernels.pointwise import correlate, project
from hsbench.kernels.pointwise.reference import as_pixels
from hsbench.kernels.spectral_attention import reference
from hsbench.kernels.spectral_attention.reference import by_head

FEWEST_PIXELS_A_CHANNEL = 3  # with fewer, projecting the pixels is less work than projecting G


def _exact(x: Tensor) -> Tensor:
    """A Gram matrix squares its rounding errors, so its products may not be rounded to TF32."""
    tf32 = x.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return x.double() if tf32 else widen(x)


def _mixing_matrix(
    products: Tensor, row_squares: Tensor, column_squares: Tensor, temperature: Tensor, wo: Tensor
) -> Tensor:
    """Wo·A, B×C×C, from each head's products of channels, B×heads×d×d, and squared norms, B×heads×d."""
    rows, columns = (squares.clamp_min(NORM_FLOOR**2).rsqrt() for squares in (row_squares, column_squares))
    weights = (products * (rows * temperature[:, None])[..., None] * columns[..., None, :]).softmax(-1)
    return (by_head(wo.to(weights.dtype)[None], temperature.shape[0]) @ weights).transpose(1, 2).flatten(2)


def mix_channels(
    rows: Tensor,
    columns: Tensor,
    value: Tensor,
    temperature: Tensor,
    wo: Tensor,
    bias: Tensor | None,
    backend: str,
) -> Tensor:
    heads = temperature.shape[0]
    if value.shape[2] * value.shape[3] * heads < value.shape[1]:  # A is more work to fold than to apply
        return reference.mix_channels(rows, columns, value, temperature, wo, bias)
    with torch.autocast(value.device.type, enabled=False):
        a, b = (widen(as_pixels(x)) for x in (rows, columns))
        a_squares, b_squares = ((x * x).sum(1).unflatten(1, (heads, -1)) for x in (a, b))
        matrix = _mixing_matrix(
            by_head(a, heads).mT @ by_head(b, heads), a_squares, b_squares, temperature, wo
        )
    return project(value, matrix.to(value.dtype), bias)


def spectral_attention(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    temperature: Tensor,
    wo: Tensor,
    bias: Tensor | None,
    gate: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    pixels, heads = x.shape[2] * x.shape[3], temperature.shape[0]
    value = project(x, wv)
    gated = value if gate is None else value * gate
    if pixels < FEWEST_PIXELS_A_CHANNEL * x.shape[1]:
        key, query = (project(x, weight) for weight in (wk, wq))
        return mix_channels(key, query, gated, temperature, wo, bias, backend), value

    with torch.autocast(x.device.type, enabled=False):
        # An offset common to all pixels would drown the rest of G in float32, so it is projected apart.
        means = as_pixels(_exact(x)).sum(1) / pixels
        centred, offset = x - means.detach()[..., None, None], means * pixels**0.5
        # Zero in value, this stands in for the mean that was detached, and saves its gradient three passes.
        drift = offset - offset.detach()
        gram = correlate(centred, centred) - drift[:, :, None] * drift[:, None]
        del centred
        both = torch.cat([wk, wq]).to(gram.dtype)
        k, q = both.unflatten(0, (2, heads, -1))
        k_gram, q_gram = by_head(gram @ both.T, 2 * heads).mT.chunk(2, 1)  # each B×heads×d×C
        k_offset, q_offset = (offset @ both.T).view(-1, 2, heads, k.shape[1]).unbind(1)
        matrix = _mixing_matrix(
            k_gram @ q.mT + k_offset[..., None] * q_offset[..., None, :],
            (k_gram * k).sum(3) + k_offset.square(),
            (q_gram * q).sum(3) + q_offset.square(),
            temperature,
            wo,
        )
    return project(gated, matrix.to(gated.dtype), bias), value
