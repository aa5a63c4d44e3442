"""Which bands, pixels and resolution of a cube are worth showing."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

Point = tuple[int, int]  # row, column

CANDIDATES_PER_SIDE = 24


def shrink(planes: Iterable[np.ndarray], side: int) -> np.ndarray:
    """Area averages of each plane, with at most `side` pixels along the longer side."""
    shrunk = []
    for plane in planes:
        scale = min(side / max(plane.shape), 1)
        rows, columns = (max(round(length * scale), 1) for length in plane.shape)
        image = Image.fromarray(np.asarray(plane, np.float32))
        shrunk.append(np.asarray(image.resize((columns, rows), Image.Resampling.BOX)))
    return np.stack(shrunk)


def spread_bands(bands: int, count: int) -> list[int]:
    """The middles of `count` equal parts of the spectrum, or every band if there are no more."""
    count = min(count, bands)
    return [(2 * part + 1) * bands // (2 * count) for part in range(count)]


def telling_points(cube: np.ndarray, count: int) -> list[Point]:
    """Bright pixels, off any edge, that differ from each other in their spectra and lie apart."""
    size = np.array(cube.shape[1:])
    places = np.linspace(0.12, 0.88, CANDIDATES_PER_SIDE)
    grid = np.stack(np.meshgrid(places, places), -1).reshape(-1, 2)
    points = np.unique((grid * size).astype(int), axis=0)

    def spectra_at(offset: Point) -> np.ndarray:
        rows, columns = (points + offset).clip(0, size - 1).T
        return np.nan_to_num(cube[:, rows, columns].T.astype(np.float64))

    spectra = spectra_at((0, 0))
    brightness = np.linalg.norm(spectra, axis=1) + 1e-9
    steps = [np.linalg.norm(spectra - spectra_at(o), axis=1) for o in ((2, 0), (-2, 0), (0, 2), (0, -2))]
    merit = np.sqrt(brightness) / (1 + 5 * np.max(steps, axis=0) / brightness)
    shapes = spectra / brightness[:, None]

    chosen: list[Point] = []
    novelty = np.ones(len(points))
    for _ in range(min(count, len(points))):
        best = np.argmax(merit * novelty)
        chosen.append((int(points[best, 0]), int(points[best, 1])))
        apart = np.linalg.norm((points - points[best]) / size, axis=1)
        unlike = np.linalg.norm(shapes - shapes[best], axis=1)
        novelty = np.minimum(novelty, (unlike + 0.02 * apart) * np.minimum(4 * apart, 1) ** 2)
    return chosen
