"""One cube on one page: its colours, spectra, bands and, against a ground truth, its errors."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from hsbench.atomic import atomic_path
from hsbench.data.cube import Cube, format_shape
from hsbench.data.rendering import has_true_colour, render_srgb
from hsbench.errors import InputError
from hsbench.report import plotting
from hsbench.report.canvas import GAP, MARGIN, Canvas, Place, fitted_text, text_height
from hsbench.report.plotting import ERROR_COLOURS, GREY, PAGE_WIDTH, PIXELS_PER_INCH, band_name
from hsbench.report.sampling import Point, shrink, spread_bands, telling_points
from hsbench.settings.showing import Box

RENDERING_SIDE = 512  # the longer side, in pixels
MOST_RENDERED_VALUES = 2**25  # hundreds of bands get a smaller rendering
MOST_BANDS = 32
MOST_POINTS = 24  # line styles that differ
TOP_HEIGHT, TALLEST_TILE, LINE = 1.9, 2.4, 0.16  # inches


def draw_cube(
    cube: Cube, out: Path, *, truth: Cube | None = None, points: Sequence[Point] = (), title: str = ""
) -> None:
    """Write a PNG or PDF file. `points` are (row, column) from 0; by default, four unlike pixels."""
    kind = plotting.picture_kind(out)
    _check(cube, truth, points)
    bands, rows, columns = cube.data.shape
    points = list(points) or telling_points((truth or cube).data, 4)
    wavelengths = cube.wavelengths if cube.wavelengths is not None or not truth else truth.wavelengths
    shown = spread_bands(bands, MOST_BANDS)
    names = [band_name(band, wavelengths) for band in shown]
    heading = f"{bands} bands of {rows}×{columns} pixels" + f", {len(shown)} shown" * (len(shown) < bands)
    with plotting.house_style(), atomic_path(out) as scratch:
        canvas = Canvas(PAGE_WIDTH)
        heading = fitted_text(f"{title}: {heading}" if title else heading, 0.85 * PAGE_WIDTH)
        canvas.text(
            PAGE_WIDTH / 2,
            canvas.extend(text_height(heading) + 0.1) + 0.05,
            heading,
            va="top",
            fontweight="bold",
        )
        _draw_top(canvas, [cube, truth] if truth else [cube], wavelengths, points)
        _draw_mosaic(canvas, (cube.data[band] for band in shown), names, columns / rows, "gray", "Value")
        if truth:
            errors = (np.abs(cube.data[band] - truth.data[band]) for band in shown)
            _draw_mosaic(canvas, errors, names, columns / rows, ERROR_COLOURS, "Absolute error")
        plotting.save(canvas.finished(), scratch, kind)


def _check(cube: Cube, truth: Cube | None, points: Sequence[Point]) -> None:
    if truth and truth.data.shape != cube.data.shape:
        raise InputError(
            f"The cube is {format_shape(cube.data.shape)} but its ground truth is "
            f"{format_shape(truth.data.shape)}; error maps need the same bands, rows and columns."
        )
    if len(points) > MOST_POINTS:
        raise InputError(f"{len(points)} points are too many for one plot; give at most {MOST_POINTS}.")
    _, rows, columns = cube.data.shape
    for row, column in points:
        if not (0 <= row < rows and 0 <= column < columns):
            raise InputError(
                f"Point {row},{column} is outside the cube; give a row from 0 to {rows - 1} "
                f"and a column from 0 to {columns - 1}."
            )


def _draw_top(canvas: Canvas, cubes: list[Cube], wavelengths: np.ndarray | None, points: list[Point]) -> None:
    """The renderings on the left, and the spectra on the right."""
    bands, rows, columns = cubes[0].data.shape
    side = min(RENDERING_SIDE, math.isqrt(MOST_RENDERED_VALUES // bands))
    # Rendered as one image, so that both get one exposure.
    small = np.nan_to_num(np.concatenate([shrink(cube.data, side) for cube in cubes], axis=2))
    renderings = np.split(render_srgb(Cube(small, wavelengths), expose=True), len(cubes), axis=1)
    names = ["sRGB" if has_true_colour(wavelengths) else "False colour", "Ground truth"]
    top = canvas.extend(TOP_HEIGHT + LINE + GAP) + LINE
    for index, pixels in enumerate(renderings):
        place = Place(MARGIN + index * (TOP_HEIGHT + GAP), top, TOP_HEIGHT, TOP_HEIGHT).fitted(columns / rows)
        canvas.picture(pixels, place, title=names[index])
        for number, point in enumerate(points, 1):
            pixel = place.part(Box(*point, 1, 1), (rows, columns))
            across, down = pixel.left + pixel.width / 2, pixel.top + pixel.height / 2
            canvas.outline(Place(across - 0.03, down - 0.03, 0.06, 0.06), "white")
            canvas.tag(across + 0.1, down - 0.06, str(number), "white")

    left = MARGIN + len(cubes) * (TOP_HEIGHT + GAP) + 0.45
    axes = canvas.plot(Place(left, top, canvas.width - left - MARGIN, TOP_HEIGHT - 0.3))
    x = plotting.spectral_axis(axes, bands, wavelengths)
    order = np.argsort(x)
    keys: list[tuple[dict[str, Any] | None, str]] = []
    for index, (row, column) in enumerate(points):
        style = plotting.line_style(index)
        own, *true = (cube.data[order, row, column] for cube in cubes)
        axes.plot(x[order], own, marker="." if bands <= 12 else "", **style)
        keys.append((style, f"{index + 1}: row {row}, column {column}"))
        for spectrum in true:
            axes.plot(x[order], spectrum, color=style["color"], lw=2.6, alpha=0.3)
    canvas.legend(keys + [({"color": GREY, "lw": 2.6, "alpha": 0.4}, names[1])] * (len(cubes) - 1))


def _draw_mosaic(
    canvas: Canvas, planes: Iterable[np.ndarray], names: list[str], shape: float, colours: str, label: str
) -> None:
    """About twice as wide as it is high, with its rows evenly filled. `shape` is width over height."""
    across = min(math.ceil(math.sqrt(1.9 * len(names) / shape)), 11)
    across = math.ceil(len(names) / math.ceil(len(names) / across))
    pitch = (canvas.width - 2 * MARGIN + GAP) / across
    height = min((pitch - GAP) / shape, TALLEST_TILE)
    small = shrink(planes, math.ceil(PIXELS_PER_INCH * height * max(shape, 1)))
    scale = _colour_scale(small, colours)
    for index, (plane, name) in enumerate(zip(small, names, strict=True)):
        if index % across == 0:
            canvas.extend(LINE + height)
        place = Place(MARGIN + index % across * pitch, canvas.height - height, pitch - GAP, height)
        canvas.picture(scale.to_rgba(plane, bytes=True), place.fitted(shape), title=name)
    canvas.colour_bar(scale, label)


def _colour_scale(planes: np.ndarray, colours: str) -> ScalarMappable:
    """One scale for all planes. Neither stray pixels, a noisy band nor a no-data value blackens the rest."""
    planes = np.nan_to_num(planes, posinf=0, neginf=0)
    lows, highs = np.percentile(planes, [1, 99], axis=(1, 2))
    low, high = np.median(lows), np.percentile(highs, 90, method="higher")
    high = high if high > 0 else max(planes.max(), 1e-3)
    return ScalarMappable(Normalize(low if -high < low < 0 else 0, high), colours)
