"""Several updates of the TV dual in one launch.

An update reaches one pixel further in each direction. So a warp loads a square tile with a halo, runs the
updates in registers, and stores the middle. Each thread holds one column: vertical neighbours are other
registers and horizontal ones a shuffle away. Programs only read what they share, so they cannot race.

Tiles are indexed [column j, row i], and a field is a pair of tiles: downwards, rightwards.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hsbench.kernels.tv.reference import empty_field, fista_momenta

TILE = 32  # a warp's width
MOST_UPDATES = 5  # in one launch: beyond that, the halo costs more than a pass over memory


@triton.jit
def _roll_down(tile: tl.tensor) -> tl.tensor:
    """tile[j, i − 1], by halving: the even rows become the odd ones, and the odd ones roll in turn."""
    if tile.shape[1] > 1:
        even, odd = tl.split(tl.reshape(tile, [tile.shape[0], tile.shape[1] // 2, 2]))
        tile = tl.interleave(_roll_down(odd), even)
    return tile


@triton.jit
def _roll_up(tile: tl.tensor) -> tl.tensor:
    if tile.shape[1] > 1:
        even, odd = tl.split(tl.reshape(tile, [tile.shape[0], tile.shape[1] // 2, 2]))
        tile = tl.interleave(odd, _roll_up(even))
    return tile


@triton.jit
def _neighbour(tile: tl.tensor, OFFSET: tl.constexpr) -> tl.tensor:
    """tile[j + OFFSET, i], wrapping round."""
    lane = (tl.arange(0, tile.shape[0]) + OFFSET) & (tile.shape[0] - 1)
    return tl.gather(tile, tl.broadcast_to(lane[:, None], tile.shape), 0)


@triton.jit
def _primal(v: tl.tensor, p: tl.tensor) -> tl.tensor:
    """v − ∇ᵀp."""
    down, right = p
    return v + (down - _roll_down(down)) + (right - _neighbour(right, -1))


@triton.jit
def _ascent(u: tl.tensor, has_below: tl.tensor, has_right: tl.tensor, RATE: tl.constexpr) -> tl.tensor:
    """RATE·∇u, and 0 across the image's edge. A factor for each row would take a register for each."""
    down = tl.where(has_below, _roll_up(u) - u, 0.0) * RATE
    return down, (_neighbour(u, 1) - u) * tl.where(has_right, RATE, 0.0)


@triton.jit
def _chambolle_update(p: tl.tensor, g: tl.tensor, weight: tl.tensor) -> tl.tensor:
    divisor = 1 + tl.sqrt(g[0] * g[0] + g[1] * g[1]) * (1 / weight)
    scale = tl.rsqrt(divisor * divisor)  # two instructions, where a division takes six
    return (p[0] + g[0]) * scale, (p[1] + g[1]) * scale


@triton.jit
def _fgp_update(
    p: tl.tensor, q: tl.tensor, g: tl.tensor, weight: tl.tensor, momentum: tl.tensor
) -> tl.tensor:
    down, right = q[0] + g[0], q[1] + g[1]
    scale = tl.minimum(1.0, weight * tl.rsqrt(down * down + right * right + 1e-37))  # never 1/0
    down, right = down * scale, right * scale
    return (down, right), (down + momentum * (down - p[0]), right + momentum * (right - p[1]))


@triton.jit
def _load_field(field: tl.tensor, size: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    field += at[0]
    return tl.load(field + at[1], inside, other=0), tl.load(field + size + at[1], inside, other=0)


@triton.jit
def _store_field(field: tl.tensor, size: tl.tensor, at: tl.tensor, p: tl.tensor, kept: tl.tensor) -> None:
    field += at[0]
    tl.store(field + at[1], p[0], kept)
    tl.store(field + size + at[1], p[1], kept)


# Left to see that rows are aligned, the compiler widens the loads and gives up one column a thread.
@triton.jit(do_not_specialize=["weight_stride", "size", "bands", "rows", "columns"])
def _tv_kernel(
    image: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    p_in: tl.tensor,
    q_in: tl.tensor,
    out: tl.tensor,
    p_out: tl.tensor,
    q_out: tl.tensor,
    momenta: tl.tensor,
    size: tl.tensor,
    bands: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    UPDATES: tl.constexpr,
    HALO: tl.constexpr,
    KEPT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """FGP where there are `momenta`, else Chambolle. Of p, q and the image, it stores those given a place."""
    tiles_across, tiles_down = tl.cdiv(columns, KEPT), tl.cdiv(rows, KEPT)
    program = tl.program_id(0)
    plane = program // tiles_across // tiles_down
    j, i = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    column = program % tiles_across * KEPT - HALO + j
    top = program // tiles_across % tiles_down * KEPT - HALO
    row = top + i
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    at = ((plane.to(tl.int64) * rows + top) * columns + column, i * columns)

    v = tl.load(image + at[0] + at[1], inside, other=0).to(tl.float32)
    weight = tl.load(weights + plane // bands * weight_stride).to(tl.float32)
    p = (tl.zeros_like(v), tl.zeros_like(v)) if p_in is None else _load_field(p_in, size, at, inside)
    q = p if q_in is None else _load_field(q_in, size, at, inside)
    rate: tl.constexpr = 0.25 if momenta is None else 0.125
    has_below = row.to(tl.uint32) < (rows - 1).to(tl.uint32)  # unsigned, so false above the image too
    has_right = (column >= 0) & (column < columns - 1)
    for update in tl.static_range(UPDATES):
        g = _ascent(v if p_in is None and update == 0 else _primal(v, q), has_below, has_right, rate)
        if momenta is None:
            p = _chambolle_update(p, g, weight)
            q = p
        else:
            p, q = _fgp_update(p, q, g, weight, momenta[update])

    kept = (i >= HALO) & (i < HALO + KEPT) & (i < rows - top)
    kept &= (j >= HALO) & (j < HALO + KEPT) & (column < columns)
    # The same places, counted from the tile's end, so that the loads' offsets are not kept in registers.
    at = (at[0] + TILE * columns, (i - TILE) * columns)
    if out is not None:
        tl.store(out + at[0] + at[1], _primal(v, p), kept)
    if p_out is not None:
        _store_field(p_out, size, at, p, kept)
    if q_out is not None:
        _store_field(q_out, size, at, q, kept)


def denoise(
    image: Tensor, weight: Tensor, p: Tensor | None, out: Tensor, dual_out: Tensor | None, updates: int
) -> None:
    """FGP where there is a `dual_out`, else Chambolle, in as few launches as MOST_UPDATES allows."""
    batch, bands, rows, columns = image.shape
    accelerated = dual_out is not None
    momenta = tuple(fista_momenta(updates))
    image, weight, p = image.contiguous(), weight.contiguous(), None if p is None else p.contiguous()
    weight_stride = int(len(weight) > 1)
    launches = -(-updates // MOST_UPDATES)
    q = None
    for launch in range(launches):
        first, end = updates * launch // launches, updates * (launch + 1) // launches
        last = end == updates
        # Neighbouring programs read this launch's fields, so the next ones need buffers of their own.
        p_out = dual_out if last else empty_field(image)
        q_out = empty_field(image) if accelerated and not last else None
        count = end - first
        halo = count + (
            p is not None
        )  # above and to the left, where ∇ᵀ looks; `count` below and to the right
        kept = TILE - halo - count
        with torch.cuda.device_of(image):
            _tv_kernel[(batch * bands * -(-rows // kept) * -(-columns // kept),)](
                *(image, weight, weight_stride, p, q, out if last else None, p_out, q_out),
                momenta[first:end] if accelerated else None,
                *(image.numel(), bands, rows, columns, count, halo, kept, TILE),
                num_warps=1,
            )
        p, q = p_out, q_out
