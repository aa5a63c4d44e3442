"""A figure of a fixed width that grows downwards, with everything placed in inches from its top left."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from hsbench.report.markup import printable
from hsbench.report.plotting import wrapped
from hsbench.settings.showing import Box

TYPE_SIZE = 7  # points, in print
GAP, MARGIN = 0.03, 0.15  # inches: between pictures, and at the left for the names of rows
ZOOM_COLOUR = "white"
_LINE = 1.2 * TYPE_SIZE / 72  # inches


class Place(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    def moved(self, across: float, down: float) -> "Place":
        return self._replace(left=self.left + across, top=self.top + down)

    def fitted(self, shape: float) -> "Place":
        """The largest place in its middle that is `shape` times as wide as high."""
        height = min(self.height, self.width / shape)
        spare = (self.width - height * shape) / 2, (self.height - height) / 2
        return Place(self.left, self.top, height * shape, height).moved(*spare)

    def part(self, box: Box, size: tuple[int, int]) -> "Place":
        """Where a box lies, if a picture of `size` (rows, columns) fills this place."""
        down, across = self.height / size[0], self.width / size[1]
        left, top = self.left + box.column * across, self.top + box.row * down
        return Place(left, top, box.width * across, box.height * down)


def text_width(text: str) -> float:
    font = FontProperties(size=TYPE_SIZE)
    return max(text_to_path.get_text_width_height_descent(t, font, False)[0] for t in text.split("\n")) / 72


def text_height(text: str) -> float:
    return _LINE * (text.count("\n") + 1)


def fitted_text(text: str, inches: float) -> str:
    """Broken into lines no wider than this."""
    text = printable(text)
    tries = (wrapped(text, length) for length in range(min(len(text), int(40 * inches)), 6, -1))
    return next((each for each in tries if text_width(each) <= inches), wrapped(text, 6))


class Canvas:
    """All pictures share one Axes: an Axes apiece would take seconds."""

    def __init__(self, width: float) -> None:
        self.width, self.height = width, 0.0
        self.figure = Figure((width, 1))
        self._axes = self.figure.add_axes((0, 0, 1, 1), autoscale_on=False)
        self._axes.set_axis_off()
        self._plots: dict[Axes, Place] = {}

    def extend(self, inches: float) -> float:
        """Adds a strip at the bottom, and returns where it starts."""
        self.height += inches
        return self.height - inches

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        self._axes.text(x, y, text, **{"ha": "center", "va": "center", "fontsize": TYPE_SIZE, **style})

    def tag(self, x: float, y: float, text: str, colour: str) -> None:
        """Legible on any picture."""
        edge = withStroke(linewidth=1.3, foreground="black")
        self.text(x, y, text, color=colour, fontweight="bold", path_effects=[edge])

    def picture(self, pixels: np.ndarray, place: Place, framed: bool = False, title: str = "") -> None:
        """`framed` puts it above outlines, as an inset."""
        extent = (place.left, place.right, place.top + place.height, place.top)
        self._axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none", zorder=2 * framed)
        if title:
            self.text(place.left + place.width / 2, place.top - 0.025, title, va="bottom")
        if framed:
            self._axes.add_artist(Rectangle(place[:2], *place[2:], fill=False, ec="white", lw=0.5, zorder=3))

    def outline(self, place: Place, colour: str) -> None:
        for ink, width in (((0, 0, 0, 0.6), 1.1), (colour, 0.55)):
            self._axes.add_artist(Rectangle(place[:2], *place[2:], fill=False, ec=ink, lw=width))

    def plot(self, place: Place) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1))
        axes.tick_params(labelsize=TYPE_SIZE - 0.5, length=2, width=0.5, pad=1.5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set_fontsize(TYPE_SIZE)
            axis.labelpad = 2
        self._plots[axes] = place
        return axes

    def colour_bar(self, scale: ScalarMappable, label: str) -> None:
        top, length = self.extend(0.26) + 0.04, min(self.width - 1.3, 2.6)
        left = (self.width - length + 0.8) / 2
        self.text(left - 0.15, top + 0.035, label, ha="right")
        axes = self.plot(Place(left, top, length, 0.07))
        bar = self.figure.colorbar(scale, cax=axes, orientation="horizontal", extend="max")
        bar.locator, bar.formatter = MaxNLocator(4, steps=[1, 2, 5, 10]), StrMethodFormatter("{x:g}")
        bar.outline.set_visible(False)

    def legend(self, entries: Sequence[tuple[dict[str, Any] | None, str]]) -> None:
        """Each entry is a line's style, if it has a line, and its label. In as few even rows as fit."""
        key, space = 0.22, 0.12  # inches for a sample of the line, and between columns
        labels = [fitted_text(label, self.width - key - space) for _, label in entries]
        needed = [
            key * bool(style) + text_width(label) + space
            for (style, _), label in zip(entries, labels, strict=True)
        ]
        for rows in range(1, len(entries) + 1):
            across = math.ceil(len(entries) / rows)
            widths = [max(needed[column::across]) for column in range(across)]
            if sum(widths) <= self.width:
                break
        lefts = np.cumsum([(self.width + space - sum(widths)) / 2, *widths])
        self.extend(0.04)
        for first in range(0, len(entries), across):
            height = max(map(text_height, labels[first : first + across])) + 0.01
            y = self.extend(height) + height / 2
            for x, (style, _), label in zip(lefts[:-1], entries[first:], labels[first:], strict=False):
                if style:
                    self._axes.add_artist(Line2D([x, x + key - 0.05], [y, y], **style))
                self.text(x + key * bool(style), y, label, ha="left", va="center_baseline")
        self.extend(0.03)

    def finished(self) -> Figure:
        self.figure.set_figheight(self.height)
        self._axes.set(xlim=(0, self.width), ylim=(self.height, 0))
        for axes, (left, top, width, height) in self._plots.items():
            bottom = self.height - top - height
            axes.set_position(
                (left / self.width, bottom / self.height, width / self.width, height / self.height)
            )
        return self.figure
