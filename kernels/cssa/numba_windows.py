"""Copying a tile of consecutive windows out of a map and adding one into it.

A pass takes every second row of windows, so that no two of its rows share a pixel. Threads take whole rows.
Where a map keeps each channel in a plane, the tile's pixels are first transposed into a channels-last strip.
"""

from typing import NamedTuple

import numpy as np

from hsbench.kernels.cssa.windows import TAPS
from hsbench.kernels.numba_launch import piece
from hsbench.kernels.numba_math import transpose
from hsbench.kernels.numba_vectors import Pointer, broadcast, load, load_first, store, store_first

TILE = 36  # windows; their taps and projections stay in a core's own cache


class Pass(NamedTuple):
    batch: int
    height: int
    width: int
    stride: int
    first_row: int  # of windows: 0 or 1
    rows: int  # of windows, in one image
    columns: int


class Heads(NamedTuple):
    number: int
    lanes: int  # channels of a head in the map
    size: int  # those of them that are real
    alpha_first: bool


class Map(NamedTuple):
    """B×C×H×W, in which either the channels or the columns are adjacent."""

    values: Pointer
    channels: int
    image_stride: int
    channel_stride: int
    row_stride: int
    column_stride: int


@piece
def _walk(
    places: np.ndarray, strip: Pointer, x: Map, where: Pass, first: int, count: int, outwards: bool
) -> None:
    """Fill `places`, and copy planes to the strip or back, for each run of windows that lie in one row."""
    done = 0
    while done < count:
        line, column = divmod(first + done, where.columns)
        image, row = divmod(line, where.rows)
        run, corner = min(count - done, where.columns - column), column * where.stride - 1
        left, right = max(corner, 0), min(corner + (run - 1) * where.stride + 3, where.width)
        for down in range(3):
            y = (where.first_row + 2 * row) * where.stride + down - 1
            has_row, step = 0 <= y < where.height, x.column_stride
            start = image * x.image_stride + y * x.row_stride + left * step
            if x.channel_stride != 1 and has_row:
                planes, start, step = x.values + start, 3 * (down * TILE + done) * x.channels, x.channels
                if outwards:
                    transpose(planes, x.channel_stride, strip + start, step, right - left, x.channels)
                else:
                    transpose(strip + start, step, planes, x.channel_stride, x.channels, right - left)
            for across in range(3):
                for window in range(run):
                    at = corner + window * where.stride + across
                    inside = has_row and left <= at < right
                    places[3 * down + across, done + window] = start + (at - left) * step if inside else -1
        done += run


@piece
def open_tile(places: np.ndarray, strip: Pointer, x: Map, where: Pass, first: int, count: int) -> Pointer:
    """Channels-last pixels. places[tap, window] becomes a tap's offset in them, or −1 outside the image."""
    _walk(places, strip, x, where, first, count, False)
    return x.values if x.channel_stride == 1 else strip


@piece
def close_tile(places: np.ndarray, strip: Pointer, x: Map, where: Pass, first: int, count: int) -> None:
    """Keep the changes to an open tile."""
    if x.channel_stride != 1:
        _walk(places, strip, x, where, first, count, True)


@piece
def gather(taps: Pointer, pitch: int, pixels: Pointer, places: np.ndarray, count: int, heads: Heads) -> None:
    """Fill tap × TILE × `pitch` with the real channels, side by side. What follows them is arbitrary."""
    for tap in range(TAPS):
        for window in range(count):
            target, place = taps + (tap * TILE + window) * pitch, places[tap, window]
            for head in range(heads.number):
                source = pixels + (place + head * heads.lanes)
                store(
                    target + head * heads.size, load_first(source, heads.size) if place >= 0 else broadcast(0)
                )


@piece
def fold(
    pixels: Pointer,
    lanes: int,
    places: np.ndarray,
    count: int,
    taps: Pointer,
    tap_pitch: int,
    window_pitch: int,
) -> None:
    """Add one head's vectors, which are zero in the padding, into their pixels."""
    # A pixel is one window's left tap and the previous one's right tap. Left taps go last, so that the order
    # of its sum does not depend on where a tile ends.
    for tap in range(TAPS - 1, -1, -1):
        for window in range(count):
            if places[tap, window] >= 0:
                target, source = (
                    pixels + places[tap, window],
                    taps + (tap * tap_pitch + window * window_pitch),
                )
                store_first(target, load_first(target, lanes) + load(source), lanes)
