"""Names beside the points of a scatter plot, clear of each other and of the markers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from hsbench.report.plotting import GREY

FONT_SIZE = 6.5
# Distances from a marker's edge, in points, and directions; earlier ones are preferred.
DISTANCES = (1.5, 7, 13, 20, 28, 38, 50, 65, 82, 100, 125)
ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 68, 112, 292, 248])


def label_points(
    axes: Axes, places: np.ndarray, radii: np.ndarray, labels: Sequence[str], lines: Sequence[np.ndarray] = ()
) -> None:
    """`places` and the `lines` to avoid are n × 2 in data units, `radii` in points. Lay out first."""
    per_pixel = 72 / axes.figure.dpi
    centres = axes.transData.transform(places) * per_pixel
    frame = axes.get_window_extent().extents * per_pixel
    directions = np.tile(np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1), (len(DISTANCES), 1))
    distances = np.repeat(DISTANCES, len(ANGLES))

    # Boxes are left, bottom, right, top.
    taken = np.hstack([centres - 0.9 * radii[:, None], centres + 0.9 * radii[:, None]])
    strokes = np.empty((0, 2))
    for line in lines:
        corners = axes.transData.transform(line) * per_pixel
        strokes = np.vstack([strokes, np.linspace(corners[:-1], corners[1:], 60).reshape(-1, 2)])

    apart = np.linalg.norm(centres[:, None] - centres, axis=2)
    crowding = (apart < 30).sum(1)
    touches = (apart < radii[:, None] + radii).sum(1) > 1  # then only a line to its centre tells which it is
    for index in np.argsort(-crowding, kind="stable"):
        centre = centres[index]
        text = axes.text(0, 0, labels[index], fontsize=FONT_SIZE, ha="center", va="center", zorder=5)
        half = text.get_window_extent().size * per_pixel / 2 + (1, 0.4)
        tips = centre + directions * (radii[index] + distances)[:, None]
        middles = tips + (2.5 * directions).clip(-1, 1) * half
        boxes = np.hstack([middles - half, middles + half])
        leaders = np.linspace(centre + directions * radii[index] * ~touches[index], tips, 16, axis=1)

        others = np.delete(taken, index, axis=0)
        # A name next to another point than its own would be misread.
        strangers = np.delete(taken[: len(centres)], index, axis=0) + np.array([-3, -3, 3, 3])
        crossings = _overlaps(np.tile(leaders.reshape(-1, 2), 2), others)
        cost = (
            distances
            + 15 * touches[index] * (distances == DISTANCES[0])
            + 0.1 * np.tile(np.arange(len(ANGLES)), len(DISTANCES))
            + 1e4 * _overlaps(boxes, others).sum(1)
            + 1e4 * ((boxes[:, :2] < frame[:2]) | (boxes[:, 2:] > frame[2:])).any(1)
            + 12 * _overlaps(boxes, strangers).any(1)
            + 25 * _overlaps(boxes, np.tile(strokes, 2)).any(1)
            + 25 * crossings.reshape(len(boxes), len(leaders[0]), -1).any(1).sum(1)
        )
        best = np.argmin(cost)
        to_data = axes.transData.inverted().transform
        text.set_position(to_data(middles[best] / per_pixel))
        taken = np.vstack([taken, boxes[best]])
        if touches[index] or distances[best] > DISTANCES[0]:
            axes.plot(
                *to_data(leaders[best] / per_pixel).T,
                color=GREY,
                lw=0.5,
                zorder=4,
                scalex=False,
                scaley=False,
            )
            strokes = np.vstack([strokes, leaders[best]])


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """boxes × others"""
    ours, theirs = boxes[:, None], others[None]
    return ((ours[..., :2] < theirs[..., 2:]) & (ours[..., 2:] > theirs[..., :2])).all(2)
