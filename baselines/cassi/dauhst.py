"""DAUHST, the degradation-aware unfolding half-shuffle transformer (Cai et al., NeurIPS 2022).

The authors roll every band into the detector's frame and back at each stage. Here the estimate stays in the
denoiser's frame, where its first 256 columns are the scene and the projection is one Φ and one Φᵀ.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsbench.baselines.cassi.unfolding import beside_mask, roll_bands, scaled_windows
from hsbench.baselines.layers import (
    attention,
    channels_last,
    conv,
    init_linear_layers,
    require_bands,
)
from hsbench.baselines.transformer import LEVELS, PreNorm, UNet
from hsbench.errors import InputError
from hsbench.kernels import Cassi
from hsbench.models.registry import Recipe, register_model

RECIPE = Recipe(batch_size=5, patch_size=256, loss="rmse", mosaic=True)
SIZE = 256  # of the scene: the position tables hold one entry per pair of windows
HEAD_SIZE = 28  # also the denoiser's width, whatever the number of bands
WINDOW = 8

# Orders of the axes (batch, window row, row, window column, column, head, feature) that put the tokens
# after the head: the pixels of one window, or the same pixel of every window.
LOCAL = (0, 1, 3, 5, 2, 4, 6)
SHUFFLED = (0, 2, 4, 5, 1, 3, 6)


def _position_table(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(*shape, shape[-1])))


def _attend(query: Tensor, key: Tensor, value: Tensor, table: Tensor, order: tuple[int, ...]) -> Tensor:
    """Attention over batch × rows × columns × channels, among the tokens that `order` groups."""
    batch, rows, columns, _ = query.shape
    heads, tokens = table.shape[-3:-1]
    axes = (batch, rows // WINDOW, WINDOW, columns // WINDOW, WINDOW, heads, HEAD_SIZE)
    q, k, v = (x.view(axes).permute(order).reshape(-1, heads, tokens, HEAD_SIZE) for x in (query, key, value))
    attended = attention(q, k, v, scale=HEAD_SIZE**-0.5, bias=table.view(1, heads, tokens, tokens))
    return (
        attended.reshape([axes[axis] for axis in order]).movedim(tuple(range(7)), order).reshape(query.shape)
    )


class HalfShuffleAttention(nn.Module):
    """Half the heads attend within windows and half between them. A single head attends within."""

    def __init__(self, width: int, windows: int) -> None:
        super().__init__()
        self.heads = width // HEAD_SIZE
        if self.heads == 1:
            self.pos_emb = _position_table(1, 1, WINDOW**2)
        else:
            self.pos_emb1 = _position_table(1, 1, self.heads // 2, WINDOW**2)
            self.pos_emb2 = _position_table(1, 1, self.heads // 2, windows)
        self.to_q = nn.Linear(width, width, bias=False)
        self.to_kv = nn.Linear(width, 2 * width, bias=False)
        self.to_out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        query, (key, value) = self.to_q(pixels), self.to_kv(pixels).chunk(2, -1)
        if self.heads == 1:
            attended = _attend(query, key, value, self.pos_emb, LOCAL)
        else:
            q, k, v = (projection.chunk(2, -1) for projection in (query, key, value))
            local = _attend(q[0], k[0], v[0], self.pos_emb1, LOCAL)
            attended = torch.cat([local, _attend(q[1], k[1], v[1], self.pos_emb2, SHUFFLED)], -1)
        return self.to_out(attended).permute(0, 3, 1, 2)


class Denoiser(UNet):
    def __init__(self, bands: int, padded_columns: int) -> None:
        def attentions(width: int, level: int) -> list[nn.Module]:
            windows = SIZE * padded_columns // (WINDOW << level) ** 2
            return [PreNorm(width, HalfShuffleAttention(width, windows))]

        super().__init__(bands + 1, bands, HEAD_SIZE, attentions)
        self.padded_columns = padded_columns
        init_linear_layers(self)

    def forward(self, x: Tensor, noise_level: Tensor) -> Tensor:
        columns = x.shape[3]
        noisy = torch.cat([x, noise_level.view(-1, 1, 1, 1).expand_as(x[:, :1])], 1)
        padded = channels_last(F.pad(noisy, (0, self.padded_columns - columns, 0, 0), mode="reflect"))
        return x + self.correction(self.embedding(padded))[..., :columns]


class ParameterEstimator(nn.Module):
    """Each stage's damping α and noise level β, as batch × stages."""

    def __init__(self, bands: int, stages: int, width: int = 64) -> None:
        super().__init__()
        self.fution = conv(bands, width, 1)
        self.down_sample = nn.Conv2d(width, width, 3, stride=2, padding=1)
        self.mlp = nn.Sequential(
            conv(width, width, 1), nn.ReLU(), conv(width, width, 1), nn.ReLU(), conv(width, 2 * stages, 1)
        )

    def forward(self, start: Tensor) -> tuple[Tensor, ...]:
        pooled = F.adaptive_avg_pool2d(self.down_sample(self.fution(start).relu_()), 1)
        return (F.softplus(self.mlp(pooled).to(start.dtype)).flatten(1) + 1e-6).chunk(2, 1)


class DAUHST(nn.Module):
    """`step` is the largest dispersion step that the position tables make room for."""

    def __init__(self, bands: int, step: int, stages: int) -> None:
        super().__init__()
        self.bands = bands
        detector_columns = SIZE + step * (bands - 1)
        self.padded_columns = detector_columns + -detector_columns % (WINDOW << (LEVELS - 1))
        self.para_estimator = ParameterEstimator(bands, stages)
        self.fution = conv(2 * bands, bands, 1)
        self.denoisers = nn.ModuleList(Denoiser(bands, self.padded_columns) for _ in range(stages))

    def forward(self, measurement: Tensor, operator: Cassi) -> Tensor:
        self._check(measurement, operator)
        sheared = operator.shift(scaled_windows(measurement, operator))
        start = self.fution(beside_mask(sheared, operator.shifted_mask)).to(measurement.dtype)
        alphas, betas = self.para_estimator(start)

        columns, z = measurement.shape[2], roll_bands(start, -operator.step)
        divisor = operator.gram_divisor
        for denoiser, alpha, beta in zip(self.denoisers, alphas.unbind(1), betas.unbind(1), strict=True):
            residual = (measurement - operator.A(z[..., :SIZE])) / (alpha[:, None, None] + divisor)
            # The columns beyond the scene hold live values, which the projection leaves alone.
            z = denoiser(z + F.pad(operator.A_adjoint(residual).to(z.dtype), (0, columns - SIZE)), beta)
        return z[..., :SIZE]

    def _check(self, measurement: Tensor, operator: Cassi) -> None:
        require_bands(operator, self.bands, "DAUHST")
        rows, columns = operator.mask.shape[2:]
        if (rows, columns) != (SIZE, SIZE):
            raise InputError(
                f"DAUHST takes only {SIZE}×{SIZE} scenes, not {rows}×{columns}, because its position tables "
                "hold one weight per pair of windows; crop the scene or choose another model."
            )
        if not self.padded_columns / 2 < measurement.shape[2] <= self.padded_columns:
            raise InputError(
                f"This DAUHST's position tables do not fit a dispersion step of {operator.step}; "
                f"build it with `model_option=step={operator.step}`."
            )


_register = partial(register_model, task="cassi", recipe=RECIPE, smallest_size=SIZE, fixed_size=True)


@_register(title="DAUHST-2stg", in_all=False)
def dauhst_2stg(bands: int = 28, step: int = 2) -> DAUHST:
    return DAUHST(bands, step, stages=2)


@_register(title="DAUHST-3stg")
def dauhst_3stg(bands: int = 28, step: int = 2) -> DAUHST:
    return DAUHST(bands, step, stages=3)


@_register(title="DAUHST-5stg", in_all=False)
def dauhst_5stg(bands: int = 28, step: int = 2) -> DAUHST:
    return DAUHST(bands, step, stages=5)


@_register(title="DAUHST-9stg", in_all=False)
def dauhst_9stg(bands: int = 28, step: int = 2) -> DAUHST:
    return DAUHST(bands, step, stages=9)
