"""What the forward and backward kernels share: finding windows, projecting them, and the softmax.

A program takes a tile of consecutive windows and one head. The projections are matrix products over
windows, one for each tap, while the attention is a small product over taps, one for each window. The
program turns from one to the other through records that it alone writes and reads:

    records   for each window, tap × (Q, K, V) × lane and one spare row of lanes, in the input's dtype
    scales    window × (Q, K) × lane: the inverse norms over the taps, in float32
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hsbench.kernels import operands
from hsbench.kernels.cssa.triton_layout import LANES
from hsbench.kernels.tuning import Settings

TILE = tl.constexpr(64)  # windows; the height of a Hopper matrix instruction
GROUP = tl.constexpr(4)  # windows attended at once, one by each warp
TAP_RECORD = tl.constexpr(3 * LANES.value)
SPARE_ROW = tl.constexpr(9 * TAP_RECORD.value)
RECORD = tl.constexpr(SPARE_ROW.value + LANES.value)
SCALES = tl.constexpr(2 * LANES.value)
NORM_FLOOR = tl.constexpr(operands.NORM_FLOOR)
LOG2_E = tl.constexpr(operands.LOG2_E)
HEADROOM = tl.constexpr(7)  # 32·e < 2⁷
PADDING = tl.constexpr(2.0**-HEADROOM.value)


def dot_precision(dtype: torch.dtype) -> str:
    """Float32 follows torch's setting. Three TF32 products are as good as one in full precision."""
    exact = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return "tf32x3" if exact else "tf32"


def channel_block(channels: int, most: int) -> int:
    """The largest power of two up to `most` that divides `channels`."""
    return min(channels & -channels, most)


def tile_settings(x: Tensor, stride: int, alpha_before_softmax: bool) -> Settings:
    """Constants of the two kernels that project and attend, for a packed input."""
    return {
        "CHANNELS": x.shape[1],
        "STEP": channel_block(x.shape[1], 16 if x.dtype == torch.float32 else 64),
        "STRIDE": stride,
        "ALPHA_FIRST": alpha_before_softmax,
        "PRECISION": dot_precision(x.dtype),
        "num_warps": GROUP.value,
    }


def tile_candidates(x: Tensor) -> list[Settings]:
    """With three stages of float32, only one program fits in the shared memory of an RTX multiprocessor."""
    return [{"num_stages": stages} for stages in ((2, 3) if x.dtype == torch.float32 else (3, 2))]


def new_records(x: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    windows = tiles * TILE.value
    return x.new_empty(windows, RECORD.value), x.new_empty(windows, SCALES.value, dtype=torch.float32)


@triton.jit
def locate(
    window: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    first_y: tl.tensor,
    Y_STEP: tl.constexpr,
    X_STEP: tl.constexpr,
) -> tl.tuple:
    """The index among all pixels, the row and the column of each window's centre."""
    row = (window.to(tl.uint32) // columns.to(tl.uint32)).to(tl.int32)
    image = (row.to(tl.uint32) // rows.to(tl.uint32)).to(tl.int32)
    y = first_y + (row - image * rows) * Y_STEP
    x = (window - row * columns) * X_STEP
    return (image.to(tl.int64) * height + y) * width + x, y, x


@triton.jit
def tap_offset(centre: tl.tuple, tap: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """How many pixels a tap lies after its window's centre, and whether it lies in the image."""
    _, y, x = centre
    dy, dx = tap // 3 - 1, tap % 3 - 1
    inside = ((y + dy).to(tl.uint32) < height) & ((x + dx).to(tl.uint32) < width)
    return (dy * width + dx).to(tl.int64), inside


@triton.jit
def _accumulate(total: tl.tensor, term: tl.tensor, first: tl.tensor, STEPS: tl.constexpr) -> tl.tensor:
    """A sum that restarts at channel 0. Clearing a dot's own accumulator serialises Hopper's products."""
    return term if STEPS == 1 else tl.fma(total, tl.where(first == 0, 0.0, 1.0), term)


@triton.jit
def project(
    x: tl.tensor,
    weights: tl.tensor,
    records: tl.tensor,
    scales: tl.tensor,
    head: tl.tensor,
    centre: tl.tuple,
    exists: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Write the records and scales of one tile and head. `centre` and `exists` are columns of TILE."""
    STEPS: tl.constexpr = CHANNELS // STEP
    slot, lane, channel = tl.arange(0, TILE)[:, None], tl.arange(0, LANES)[None, :], tl.arange(0, STEP)
    weights += head * TAP_RECORD * CHANNELS + lane * CHANNELS + channel[:, None]
    x += centre[0] * CHANNELS + channel[None, :]
    records += slot * RECORD + lane
    zero = tl.zeros((TILE, LANES), tl.float32)
    q, k, v, q_squares, k_squares = zero, zero, zero, zero, zero
    for i in range(9 * STEPS):  # one flat loop, so that loads run ahead across taps
        tap, first = i // STEPS, i % STEPS * STEP
        offset, inside = tap_offset(centre, tap, height, width)
        p = tl.load(x + (offset * CHANNELS + first), exists & inside, 0.0)
        w = weights + (tap * 3 * CHANNELS * CHANNELS + first)
        q = _accumulate(q, tl.dot(p, tl.load(w), input_precision=PRECISION), first, STEPS)
        k = _accumulate(k, tl.dot(p, tl.load(w + LANES * CHANNELS), input_precision=PRECISION), first, STEPS)
        v = _accumulate(
            v, tl.dot(p, tl.load(w + 2 * LANES * CHANNELS), input_precision=PRECISION), first, STEPS
        )
        if i % STEPS == STEPS - 1:
            q_squares += q * q
            k_squares += k * k
            tl.store(records + tap * TAP_RECORD, q)
            tl.store(records + tap * TAP_RECORD + LANES, k)
            tl.store(records + tap * TAP_RECORD + 2 * LANES, v)
    scales += slot * SCALES + lane
    tl.store(scales, tl.rsqrt(tl.maximum(q_squares, NORM_FLOOR * NORM_FLOOR)))
    tl.store(scales + LANES, tl.rsqrt(tl.maximum(k_squares, NORM_FLOOR * NORM_FLOOR)))
    tl.debug_barrier()  # other threads read what this one wrote


@triton.jit
def load_taps(records: tl.tensor, slot: tl.tensor, TRANSPOSED: tl.constexpr = False) -> tl.tensor:
    """Q, K or V as window × 16 taps × lane, or its transpose, with zeros past the ninth tap."""
    tap, lane = tl.arange(0, 16), tl.arange(0, LANES)
    if TRANSPOSED:
        tap, lane = tap[None, None, :], lane[None, :, None]
    else:
        tap, lane = tap[None, :, None], lane[None, None, :]
    return tl.load(records + slot[:, None, None] * RECORD + tap * TAP_RECORD + lane, tap < 9, 0.0)


@triton.jit
def load_scales(scales: tl.tensor, slot: tl.tensor) -> tl.tensor:
    return tl.load(scales + slot[:, None] * SCALES + tl.arange(0, LANES)[None, :])


@triton.jit
def softmax_numerators(
    records: tl.tensor,
    scales: tl.tensor,
    slot: tl.tensor,
    alpha: tl.tensor,
    head_size: tl.tensor,
    ALPHA_FIRST: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Window × a × b, each row summing to less than 1, so that no product with it overflows float16.

    Cosines need no maximum and no mask: a padded lane b then has the logit 0, and the numerator PADDING.
    """
    products = tl.dot(
        load_taps(records + LANES, slot, True), load_taps(records, slot), input_precision=PRECISION
    )
    k_scale = load_scales(scales + LANES, slot) * (alpha * LOG2_E if ALPHA_FIRST else LOG2_E)
    logits = products * load_scales(scales, slot)[:, None, :] * k_scale[:, :, None]
    if ALPHA_FIRST:
        logits = tl.where(tl.arange(0, LANES)[None, None, :] < head_size, logits, -float("inf"))
        logits -= tl.max(logits, 2)[:, :, None]
    return tl.exp2(logits - HEADROOM)
