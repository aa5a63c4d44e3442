"""The little of one reconstruction that the figures need, small enough to keep for every model."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from hsbench.atomic import atomic_path
from hsbench.data.cube import Cube
from hsbench.data.rendering import render_srgb
from hsbench.report.sampling import Point, shrink, spread_bands, telling_points

FORMAT_VERSION = 1
RENDERING_SIDE, MAP_SIDE = 320, 192  # the longer side, in pixels
BANDS_SHOWN = 4
POINTS_MARKED = 3


@dataclass
class Preview:
    scene: str
    size: tuple[int, int]  # rows, columns of the reconstruction
    wavelengths: np.ndarray | None
    bands: list[int]
    maps: np.ndarray  # absolute errors in those bands; without ground truth, the bands themselves
    rendering: np.ndarray
    points: list[Point]
    spectra: np.ndarray  # points × bands
    true_rendering: np.ndarray | None
    true_spectra: np.ndarray | None


def save_preview(
    path: Path,
    scene: str,
    prediction: np.ndarray,
    target: np.ndarray | None,
    wavelengths: Sequence[float] | np.ndarray | None,
) -> None:
    """Both cubes are bands × rows × columns. `target` is None for a real capture."""
    size = prediction.shape[1:]
    bands = spread_bands(len(prediction), BANDS_SHOWN)
    # The points must not depend on the model.
    points = telling_points(np.zeros((1, *size)) if target is None else target, POINTS_MARKED)
    rows, columns = np.transpose(points)

    planes = prediction[bands] if target is None else np.abs(prediction[bands] - target[bands])
    maps = np.nan_to_num(shrink(planes, MAP_SIDE), nan=1, posinf=1).clip(0)
    peak = maps.max() or 1
    stored = {
        "format_version": FORMAT_VERSION,
        "scene": scene,
        "size": size,
        "bands": bands,
        "points": points,
        "peak": peak,
        "maps": np.round(255 * np.sqrt(maps / peak)).astype(np.uint8),  # the root spares small errors
    }
    if wavelengths is not None:
        stored["wavelengths"] = wavelengths
    for prefix, cube in (("", prediction), ("true_", target)):
        if cube is not None:
            stored[f"{prefix}spectra"] = cube[:, rows, columns].T.astype(np.float32)
            stored[f"{prefix}rendering"] = _jpeg(cube, wavelengths)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **stored)


def load_preview(path: Path) -> Preview | None:
    """None if the file is missing, damaged or of another version: the report then goes without it."""
    try:
        with path.open("rb") as file:
            stored = dict(np.load(file))
        if stored["format_version"] != FORMAT_VERSION:
            return None
        has_truth = "true_spectra" in stored
        return Preview(
            scene=str(stored["scene"]),
            size=tuple(stored["size"].tolist()),
            wavelengths=stored.get("wavelengths"),
            bands=stored["bands"].tolist(),
            maps=stored["peak"] * (stored["maps"] / np.float32(255)) ** 2,
            rendering=_pixels(stored["rendering"]),
            points=[(row, column) for row, column in stored["points"].tolist()],
            spectra=stored["spectra"],
            true_rendering=_pixels(stored["true_rendering"]) if has_truth else None,
            true_spectra=stored.get("true_spectra"),
        )
    except (OSError, EOFError, ValueError, KeyError, BadZipFile, zlib.error):
        return None


def _jpeg(cube: np.ndarray, wavelengths: Sequence[float] | np.ndarray | None) -> np.ndarray:
    # Clipped, so that a model that overshoots is shown at the same exposure as the others.
    small = np.nan_to_num(shrink(cube, RENDERING_SIDE)).clip(0, 1)
    pixels = np.round(255 * render_srgb(Cube(small, wavelengths))).astype(np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "JPEG", quality=92)
    return np.frombuffer(encoded.getvalue(), np.uint8)


def _pixels(jpeg: np.ndarray) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(jpeg.tobytes())))
