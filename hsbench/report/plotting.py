"""The look that all figures share, and the parts that several are made of."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from hsbench.errors import InputError
from hsbench.report.document import Picture
from hsbench.report.markup import printable
from hsbench.settings.showing import WIDTHS

PAGE_WIDTH, COLUMN_WIDTH = WIDTHS["page"], WIDTHS["column"]
PIXELS_PER_INCH = 200
INK, GREY = "#1b2129", "#6b7480"
# Okabe and Ito's colours, which colour-blind readers tell apart; their yellow is too pale for a line.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
MARKERS = "osD^vPX"
ERROR_COLOURS = "turbo"  # unlike a ramp from black, it tells small errors apart

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a name is a $
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8ebee",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.1,
    "image.interpolation": "nearest",
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


@contextmanager
def house_style() -> Iterator[None]:
    """Independent of the user's own matplotlib settings, and quiet about glyphs that the font lacks."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        yield


def picture_kind(out: Path) -> str:
    kind = out.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf"):
        raise InputError(f"{out} is not a picture's name; end it in .png or .pdf.")
    return kind


def save(
    figure: Figure, file: Path | IO[bytes], kind: str, stamp: str = "", dpi: int = PIXELS_PER_INCH
) -> None:
    """`stamp` is written in a strip added below the figure."""
    for image in (image for axes in figure.axes for image in axes.images):
        image.set_interpolation("none" if kind == "pdf" else "antialiased")  # a PDF holds every pixel
    text = figure.text(0.99, 0, stamp, ha="right", va="top", fontsize=6.5, color=VERMILION)
    area = Bbox.from_extents(0, -0.14, *figure.get_size_inches()) if stamp else None
    # Without a date, the same rows give the same bytes.
    metadata = {"CreationDate": None} if kind == "pdf" else None
    figure.savefig(file, format=kind, metadata=metadata, bbox_inches=area, dpi=dpi)
    text.remove()


def freeze_layout(figure: Figure) -> None:
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def finish(figure: Figure, name: str, caption: str, stamp: str = "") -> Picture:
    freeze_layout(figure)
    png, pdf = io.BytesIO(), io.BytesIO()
    save(figure, png, "png", stamp)
    save(figure, pdf, "pdf", stamp)
    return Picture(name, caption, png.getvalue(), pdf.getvalue(), figure.get_figwidth())


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), max(width, 6))


def line_style(index: int) -> dict[str, Any]:
    dash, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[dash % len(DASHES)], "lw": 0.9}


def add_legend(figure: Figure, lines: Sequence[Line2D], labels: Sequence[str]) -> None:
    """Below the axes, in as many columns as fit. The figure grows to hold it."""
    labels = [wrapped(label, 60) for label in labels]
    inches = 0.5 + 0.052 * max(len(line) for label in labels for line in label.split("\n"))
    columns = max(int(figure.get_figwidth() / inches), 1)
    legend = figure.legend(lines, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def plain_log_ticks(axis: Axis, suffix: str = "") -> None:
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{suffix}"))
    axis.set_minor_formatter(NullFormatter())


def band_name(band: int, wavelengths: np.ndarray | None) -> str:
    return f"band {band + 1}" if wavelengths is None else f"{round(wavelengths[band], 1):g} nm"


def spectral_axis(axes: Axes, bands: int, wavelengths: np.ndarray | None) -> np.ndarray:
    axes.set_xlabel("Band" if wavelengths is None else "Wavelength (nm)")
    return np.arange(1, bands + 1) if wavelengths is None else wavelengths
