"""How many pixels a model can take at once within a memory limit."""

import math
from functools import partial

import psutil
import torch

from hsbench.cost.memory import peak_memory_mb
from hsbench.errors import InputError
from hsbench.prediction.tiling import SMALLEST_TILE, Reconstruct, spans

DEFAULT_HOST_GB = 8.0
_USABLE_SHARE = 0.75  # the rest is for the allocator's slack and libraries' own buffers
_ALWAYS_FITS = 256 * 256
_PROBE_PIXELS = 96 * 96


def plan_tiles(
    reconstruct: Reconstruct,
    shape: tuple[int, int, int],
    whole_rows: bool,
    device: torch.device,
    limit_gb: float | None,
) -> tuple[list[slice], list[slice]]:
    """Spans of rows and of columns for a cube of this shape: one of each if the image fits."""
    bands, rows, columns = shape
    whole = [slice(0, rows)], [slice(0, columns)]
    if rows * columns <= _ALWAYS_FITS:
        return whole
    free = _free_bytes(device, limit_gb)
    per_pixel = _bytes_per_pixel(
        reconstruct, (rows, columns), whole_rows, device, _USABLE_SHARE * free / (rows * columns)
    )
    if per_pixel * rows * columns <= _USABLE_SHARE * free:
        return whole
    if device.type == "cpu":
        free -= 4 * bands * rows * columns  # the blended cube
    pixels = int(max(_USABLE_SHARE * free, 0) / per_pixel)
    tile_columns = columns if whole_rows else min(columns, max(math.isqrt(pixels), pixels // rows, 1))
    tile_rows = pixels // tile_columns
    if tile_rows < min(rows, SMALLEST_TILE) or tile_columns < min(columns, SMALLEST_TILE):
        raise InputError(
            f"a cube of {bands}x{rows}x{columns} does not fit in memory even in tiles; "
            "raise `max_memory`, or make the image smaller."
        )
    return spans(rows, tile_rows), spans(columns, tile_columns)


def _bytes_per_pixel(
    reconstruct: Reconstruct, size: tuple[int, int], whole_rows: bool, device: torch.device, enough: float
) -> float:
    """Measured on two small windows, whose difference leaves out what does not grow with the image.

    Any bound below `enough` will do.
    """
    columns = size[1] if whole_rows else min(size[1], max(96, _PROBE_PIXELS // size[0]))
    heights = [min(size[0], factor * max(8, _PROBE_PIXELS // columns)) for factor in (1, 3)]

    def peak(height: int) -> float:
        return 1e6 * peak_memory_mb(partial(reconstruct, slice(0, height), slice(0, columns)), device)

    # This first use takes memory to check the kernels too.
    if (bound := peak(heights[0]) / (heights[0] * columns)) <= enough:
        return bound
    small, large = map(peak, heights)
    # A fixed cost can set both peaks and hide the growing one, so never assume less than half the mean.
    slope = (large - small) / max(heights[1] - heights[0], 1)
    return max(slope, large / heights[1] / 2, 1) / columns


def _free_bytes(device: torch.device, limit_gb: float | None) -> float:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return min(torch.cuda.mem_get_info(device)[0], (limit_gb or math.inf) * 1e9)
    within_limit = (limit_gb or DEFAULT_HOST_GB) * 1e9 - psutil.Process().memory_info().rss
    return min(within_limit, psutil.virtual_memory().available)
