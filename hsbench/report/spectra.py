"""The upper part of a comparison: the input with its regions marked, and the patches' mean spectra."""

import math
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hsbench.report.canvas import (
    GAP,
    MARGIN,
    ZOOM_COLOUR,
    Canvas,
    Place,
)
from hsbench.report.groups import Entry
from hsbench.report.plotting import INK, spectral_axis
from hsbench.report.previews import Preview

TRUTH, TRUTH_STYLE = "Ground truth", {"lw": 1.6, "color": INK}
PATCH_COLOUR = "#ffe14d"


class Method(NamedTuple):
    entry: Entry
    preview: Preview
    style: dict[str, Any]  # of its lines


def correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Pearson's; NaN for a flat spectrum."""
    ours, theirs = (each - each.mean() for each in np.array([ours, theirs], np.float64))
    spread = math.sqrt((ours @ ours) * (theirs @ theirs))
    return ours @ theirs / spread if spread > 0 else math.nan


def draw_spectra(canvas: Canvas, methods: Sequence[Method]) -> None:
    """Pictures on the left and spectra on the right: each in a row on a page, and in a stack in a column."""
    first = methods[0].preview
    pictures, count = _inputs(methods), len(first.framing.patches)
    shapes = [pixels.shape[1] / len(pixels) for _, pixels in pictures]
    heading, ticks, labels = 0.14, 0.29, 0.42  # room above a picture, below a plot, and to its left
    if is_wide := canvas.width >= 1.4 * (len(pictures) + count):
        height = min(1.15, 0.4 * canvas.width / sum(shapes))
        lefts = np.cumsum([MARGIN, *(max(height * shape, 0.7) + 2 * GAP for shape in shapes)])
        places = [Place(x, heading, end - x - 2 * GAP, height) for x, end in pairwise(lefts)]
        total, pitch = 1.15 + heading, (canvas.width - lefts[-1] - 0.17) / count
        plots = [
            Place(lefts[-1] + labels + i * pitch, 0.06, pitch - labels + 0.06, total - ticks - 0.06)
            for i in range(count)
        ]
    else:
        total = max(0.66 * count + ticks, 0.9 * len(pictures), 1.3)
        side = (0.42 - 0.07 * len(pictures)) * canvas.width
        pitch = total / len(pictures)
        places = [
            Place(MARGIN, heading + i * pitch, side, pitch - heading - GAP) for i in range(len(pictures))
        ]
        left, pitch = MARGIN + side + labels + GAP, (total - ticks) / count
        plots = [Place(left, 0.06 + i * pitch, canvas.width - left - 0.1, pitch - 0.06) for i in range(count)]
    canvas.extend(total)

    places = [place.fitted(shape) for place, shape in zip(places, shapes, strict=True)]
    for (title, pixels), place in zip(pictures, places, strict=True):
        canvas.picture(pixels, place, title=title)
    _mark_regions(canvas, places[0], first)
    for index, place in enumerate(plots):
        axes = canvas.plot(place)
        _plot_spectra(axes, methods, index)
        if not is_wide and index < count - 1:
            axes.set(xlabel="", xticklabels=[])
        if not (is_wide and index):
            axes.set_ylabel("Intensity")
    _draw_legend(canvas, methods)


def _inputs(methods: Sequence[Method]) -> list[tuple[str, np.ndarray]]:
    """The first is in the scene's frame, so that regions can be marked on it."""
    first = methods[0].preview
    given = next((m.preview.input for m in methods if m.preview.input is not None), None)
    if given is not None and given.ndim == 3:
        return [("Input RGB", given)]
    scene = (
        (TRUTH, first.truth.rendering)
        if first.truth
        else ("Reconstruction", methods[-1].preview.own.rendering)
    )
    return [scene] + ([] if given is None else [("Measurement", np.stack([given] * 3, -1))])


def _mark_regions(canvas: Canvas, picture: Place, preview: Preview) -> None:
    if zoom := preview.framing.zoom:
        canvas.outline(picture.part(zoom, preview.size), ZOOM_COLOUR)
    for letter, patch in zip(ascii_lowercase, preview.framing.patches, strict=False):
        box = picture.part(patch, preview.size)
        canvas.outline(box, PATCH_COLOUR)
        x = box.right + 0.055 if box.right + 0.11 < picture.right else box.left - 0.055
        y = np.clip(box.top + box.height / 2, picture.top + 0.06, picture.top + picture.height - 0.06)
        canvas.tag(x, y, letter, PATCH_COLOUR)


def _plot_spectra(axes: Axes, methods: Sequence[Method], patch: int) -> None:
    first = methods[0].preview
    x = spectral_axis(axes, first.own.spectra.shape[1], first.wavelengths)
    order = np.argsort(x)
    lines = [(method.preview.own.spectra[patch], method.style) for method in methods]
    if first.truth:
        lines.insert(0, (first.truth.spectra[patch], TRUTH_STYLE))
    for spectrum, style in lines:
        axes.plot(x[order], spectrum[order], **style)
    if first.truth and (peak := first.truth.spectra[patch].max()) > 0:  # one wild method flattens no others
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, min(first.truth.spectra[patch].min(), 0) - 0.3 * peak), min(high, 2 * peak))
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")
    # The letter goes in the upper corner that the curves leave more room in.
    curve = lines[0][0][order]
    ends = max(len(curve) // 5, 1)
    across = 0.06 if curve[:ends].max() <= curve[-ends:].max() else 0.94
    letter = ascii_lowercase[patch]
    axes.text(across, 0.98, letter, transform=axes.transAxes, ha="center", va="top", fontweight="bold")


def _draw_legend(canvas: Canvas, methods: Sequence[Method]) -> None:
    truth = methods[0].preview.truth
    entries: list[tuple[dict[str, Any] | None, str]] = []
    for entry, preview, style in methods:
        values = map(correlation, preview.own.spectra, truth.spectra) if truth else ()
        numbers = ", ".join(f"{v:.4f}".replace("-", "−") if math.isfinite(v) else "–" for v in values)
        entries.append((style, f"{entry.label}: {numbers}" if truth else entry.label))
    if truth:
        letters = ", ".join(ascii_lowercase[: len(truth.spectra)])
        entries += [(TRUTH_STYLE, TRUTH), (None, f"(correlations in {letters})")]
    canvas.legend(entries)
