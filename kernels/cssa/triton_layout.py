"""Copies into and out of the one layout that the kernels compute in: channels-last, 32 lanes a head."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hsbench.kernels.cssa.windows import TAPS

LANES = tl.constexpr(32)
PIXELS = tl.constexpr(128)  # copied by one program


@triton.jit(do_not_specialize=["lanes"])
def _copy_heads_kernel(
    strided: tl.tensor,
    packed: tl.tensor,
    area: tl.tensor,
    lanes: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    pixel_stride: tl.tensor,
    PACK: tl.constexpr,
) -> None:
    head, heads = tl.program_id(1), tl.num_programs(1)
    blocks = tl.cdiv(area, PIXELS)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = (tl.program_id(0) % blocks).to(tl.int64) * PIXELS + tl.arange(0, PIXELS)[:, None]
    lane = tl.arange(0, LANES)[None, :]
    strided += (
        image * image_stride + (head * lanes + lane).to(tl.int64) * channel_stride + pixel * pixel_stride
    )
    packed += ((image * area + pixel) * heads + head) * LANES + lane
    if PACK:
        tl.store(packed, tl.load(strided, (pixel < area) & (lane < lanes), 0.0), pixel < area)
    else:
        tl.store(strided, tl.load(packed, pixel < area), (pixel < area) & (lane < lanes))


def _copy_heads(strided: Tensor, packed: Tensor, pack: bool) -> None:
    batch, channels, area = strided.shape
    heads = packed.shape[1] // LANES.value
    grid = (batch * triton.cdiv(area, PIXELS.value), heads)
    _copy_heads_kernel[grid](strided, packed, area, channels // heads, *strided.stride(), pack)


def _is_packed(x: Tensor, heads: int) -> bool:
    return x.shape[1] == heads * LANES.value and x.is_contiguous(memory_format=torch.channels_last)


def _empty_packed(x: Tensor, heads: int) -> Tensor:
    shape = (x.shape[0], heads * LANES.value, *x.shape[2:])
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def pack(x: Tensor, heads: int) -> Tensor:
    """x in the kernels' layout, which costs nothing if it is there already."""
    if _is_packed(x, heads) and x.data_ptr() % 16 == 0:
        return x
    packed = _empty_packed(x, heads)
    _copy_heads(x.flatten(2), packed, pack=True)
    return packed


def unpack(packed: Tensor, channels: int, layout: torch.memory_format) -> Tensor:
    """The inverse of `pack`."""
    if packed.shape[1] == channels and layout == torch.channels_last:
        return packed
    shape = (packed.shape[0], channels, *packed.shape[2:])
    x = torch.empty(shape, dtype=packed.dtype, device=packed.device, memory_format=layout)
    _copy_heads(x.flatten(2), packed, pack=False)
    return x


@triton.jit(do_not_specialize=["lanes", "head_size"])
def _pack_weights_kernel(
    wq: tl.tensor, wk: tl.tensor, wv: tl.tensor, packed: tl.tensor, lanes: tl.tensor, head_size: tl.tensor
) -> None:
    tap, head, input_head, heads = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(1)
    row, column = tl.arange(0, LANES)[:, None], tl.arange(0, LANES)[None, :]
    real = (row < head_size) & (column < head_size)
    block = (tap * heads + head).to(tl.int64)
    source = ((block * lanes + row) * heads + input_head) * lanes + column
    packed += ((block * 3 * LANES + row) * heads + input_head) * LANES + column
    tl.store(packed, tl.load(wq + source, real, 0.0))
    tl.store(packed + heads * LANES * LANES, tl.load(wk + source, real, 0.0))
    tl.store(packed + 2 * heads * LANES * LANES, tl.load(wv + source, real, 0.0))


def pack_weights(weights: list[Tensor], heads: int, head_size: int, dtype: torch.dtype) -> Tensor:
    """Three 9×C×C weights as tap × head × (Q, K, V) × lane × packed input channel, zero where padded."""
    wq, wk, wv = (weight.contiguous() for weight in weights)
    packed = wq.new_empty((TAPS, heads, 3, LANES.value, heads * LANES.value), dtype=dtype)
    _pack_weights_kernel[TAPS, heads, heads](wq, wk, wv, packed, wq.shape[1] // heads, head_size)
    return packed
