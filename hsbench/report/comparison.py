"""The figure that papers print: methods as columns beside the truth, under the input and patches' spectra."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure

from hsbench.data.rendering import has_true_colour
from hsbench.report.canvas import Canvas
from hsbench.report.groups import Entry, Group
from hsbench.report.plotting import ERROR_COLOURS, band_name, line_style
from hsbench.report.previews import Preview
from hsbench.report.spectra import TRUTH, Method, draw_spectra
from hsbench.report.tiles import Column, TileGrid

Rows = Literal["bands", "errors", "colours"]

GAMMA = 0.7  # lifts the shadows of a band, alike for all methods
# nm, and the colour of such light, lightened where a print would be too dark to read
_TINTS = {
    380: (0.65, 0.3, 1),
    440: (0.35, 0.4, 1),
    470: (0.2, 0.6, 1),
    490: (0.1, 0.9, 1),
    510: (0.1, 1, 0.45),
    545: (0.45, 1, 0.1),
    578: (1, 1, 0.1),
    600: (1, 0.62, 0.1),
    630: (1, 0.28, 0.12),
    750: (1, 0.2, 0.2),
}


def methods_of(group: Group, previews: Sequence[tuple[Entry, Preview]]) -> list[Method]:
    """A model keeps its line in all of a group's figures."""
    return [Method(entry, preview, line_style(group.entries.index(entry))) for entry, preview in previews]


def comparison_figure(
    methods: Sequence[Method], width: float, rows: Rows | None, with_spectra: bool = True
) -> tuple[Figure, str]:
    """The figure and its caption. All previews are of the same scene and framing."""
    canvas, first = Canvas(width), methods[0].preview
    sentences = [f"Scene {first.scene}."]
    if with_spectra:
        draw_spectra(canvas, methods)
        about = "and their correlations" if first.truth else f"marked on {methods[-1].entry.label}'s cube"
        sentences.append(f"Mean spectra of the lettered patches, {about}.")
    if rows:
        names = [""] if rows == "colours" else [band_name(b, first.wavelengths) for b in first.framing.bands]
        columns = _columns(methods, rows)
        TileGrid.fitting(first, len(columns), len(names), width).draw(canvas, columns, names)
        if rows == "errors" and (scale := columns[0].scales[0]):
            canvas.colour_bar(scale, "Absolute error")
        sentences.append(_about(rows, first))
    return canvas.finished(), " ".join(sentences)


def _about(rows: Rows, preview: Preview) -> str:
    what = {
        "bands": "Each band is tinted by its wavelength, and has one scale for all methods.",
        "errors": "Absolute errors, all on one scale, which the best methods set.",
        "colours": "In sRGB under D65." if has_true_colour(preview.wavelengths) else "In false colour.",
    }[rows]
    zoom = " The white box is enlarged." * bool(preview.framing.zoom)
    return what + zoom + " PSNR is of the whole cube." * bool(preview.truth)


def error_limit(errors: Sequence[np.ndarray]) -> float:
    """The top of the scale: the two best methods both show their structure, and worse ones saturate."""
    highs = sorted(high for each in errors if (high := _high(each, 99)) > 0) or [1.0]
    return min(highs[:2][-1], 1.5 * highs[0])


def _high(values: np.ndarray, percentile: float) -> float:
    sample = values[..., :: max(values.shape[-1] // 256, 1)]
    return float(np.percentile(np.nan_to_num(sample, posinf=0), percentile))


def _band_scales(methods: Sequence[Method]) -> list[ScalarMappable]:
    """Set by the truth, or without one by the middle method."""
    first = methods[0].preview
    looks = [first.truth] if first.truth else [method.preview.own for method in methods]
    scales = []
    for level, band in enumerate(first.framing.bands):
        high = np.median([_high(look.planes[level], 99.95) for look in looks])
        tint = [1.0] * 3
        if first.wavelengths is not None and min(_TINTS) <= (nm := first.wavelengths[band]) <= max(_TINTS):
            tint = [np.interp(nm, list(_TINTS), channel) for channel in zip(*_TINTS.values(), strict=True)]
        # Highlights go on towards white, which keeps their detail.
        stops: list[Any] = [(0, "black"), (0.75, tint), (1, np.add(tint, 1) / 2)]
        colours = LinearSegmentedColormap.from_list("tint", stops)
        scales.append(ScalarMappable(PowerNorm(GAMMA, 0, high if high > 0 else 1, clip=True), colours))
    return scales


def _columns(methods: Sequence[Method], rows: Rows) -> list[Column]:
    truth = methods[0].preview.truth
    if rows == "colours":
        columns = [Column(m.entry.label, _psnr(m), [m.preview.own.rendering], [None]) for m in methods]
        return columns + ([Column(TRUTH, "", [truth.rendering], [None])] if truth else [])
    tints = _band_scales(methods) if len(methods[0].preview.own.planes) else []
    if rows == "bands":
        columns = [Column(m.entry.label, _psnr(m), list(m.preview.own.planes), tints) for m in methods]
    else:
        scale = ScalarMappable(Normalize(0, error_limit([m.preview.errors for m in methods])), ERROR_COLOURS)
        scales = [scale] * len(methods[0].preview.errors)
        columns = [Column(m.entry.label, _psnr(m), list(m.preview.errors), scales) for m in methods]
    return columns + ([Column(TRUTH, "", list(truth.planes), tints)] if truth and tints else [])


def _psnr(method: Method) -> str:
    psnr = method.entry.row.scene_score(method.preview.scene, "psnr")
    return "" if psnr is None else f"{psnr:.2f} dB"
