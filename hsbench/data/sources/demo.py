"""Generated scenes: shaded, textured objects on a table, coloured with measured reflectances."""

import warnings
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import numpy as np

from hsbench.data.cube import Cube
from hsbench.data.sources import Collection, Source
from hsbench.data.wavelengths import VISIBLE_31

_SEED = 31
_SIZE = 256  # the side of the standard CASSI mask
_SIDES = ("train",) * 6 + ("test",) * 2
_OBJECTS = 11
_ROWS, _COLUMNS = np.mgrid[:_SIZE, :_SIZE].astype(np.float32)


def find() -> Collection:
    sources = [
        Source(f"demo_{number}", files=(Path(__file__),), read=partial(generate, number), side=side)
        for number, side in enumerate(_SIDES, start=1)
    ]
    note = "The demo scenes are generated, not captured: their scores say nothing about real data."
    return Collection("demo", sources, standard_cassi=True, generated=True, notes=[note])


def generate(number: int) -> Cube:
    random = np.random.default_rng([_SEED, number])
    horizon = random.uniform(0.3, 0.45) * _SIZE
    wall = _surface(random, _ROWS, _COLUMNS) * (0.25 + 0.2 * _ROWS / horizon)
    table = _surface(random, 2 * _ROWS, _COLUMNS) * (0.3 + 0.35 * _ROWS / _SIZE)
    scene = np.where(horizon > _ROWS, wall, table)

    light = np.array([-0.55, random.uniform(-0.6, 0.6), 0.65])  # towards the lamp: down, right, out
    light /= np.linalg.norm(light)
    for row in np.sort(random.uniform(0.8 * horizon, 0.92 * _SIZE, _OBJECTS)):  # far to near
        _add_object(scene, random, (row, random.uniform(0.05, 0.95) * _SIZE), light)

    scene *= 1 - 0.6 * ((_ROWS / _SIZE - 0.5) ** 2 + (_COLUMNS / _SIZE - 0.5) ** 2)  # vignetting
    scene += 0.002 * random.standard_normal(scene.shape, dtype=np.float32)
    return Cube(scene.clip(0, 1), VISIBLE_31)


def _add_object(
    scene: np.ndarray, random: np.random.Generator, centre: tuple[float, float], light: np.ndarray
) -> None:
    """Paint a ball, or a block with rounded edges, and its shadow."""
    radius = random.uniform(0.06, 0.11) * _SIZE * (0.7 + centre[0] / _SIZE)
    power, width = (2, 1.0) if random.random() < 0.55 else (8, random.uniform(0.55, 1.2))
    down, right = (_ROWS - centre[0]) / radius, (_COLUMNS - centre[1]) / (radius * width)
    shadow = np.hypot((down - 0.8) / 0.45, (right + light[1]) / 1.2)
    scene *= 1 - 0.65 * np.exp(-(shadow**4))

    distance = (np.abs(down) ** power + np.abs(right) ** power) ** (1 / power)
    inside = distance < 1
    down, right, distance = down[inside], right[inside], distance[inside]
    normal = np.stack([down ** (power - 1), right ** (power - 1), np.sqrt(1 - distance**power)])
    facing = (light @ normal / np.linalg.norm(normal, axis=0)).clip(0, 1)
    colour = _surface(random, _ROWS[inside], _COLUMNS[inside]) * (0.15 + 0.85 * facing)
    colour += random.uniform(0, 0.3) * facing**60  # a highlight has the lamp's colour
    coverage = ((1 - distance) * radius).clip(0, 1)
    scene[:, inside] += coverage * (colour - scene[:, inside])


def _surface(random: np.random.Generator, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """bands × the shape of `rows`: two materials in stripes, checks or veins, or one alone, with a grain."""

    def wave(shortest: float, longest: float) -> np.ndarray:
        angle, phase = random.uniform(0, 2 * np.pi, 2).tolist()
        along = rows * np.sin(angle) + columns * np.cos(angle)
        return np.sin(along * 2 * np.pi / random.uniform(shortest, longest) + phase)

    patterns = (
        wave(8, 24),
        wave(20, 40) * wave(20, 40),
        np.sin(3 * (wave(40, 90) + wave(40, 90) + 0.4 * wave(15, 30))) - 0.5,
        np.full_like(rows, -1),
    )
    share = (0.5 + 3 * patterns[random.choice(4, p=[0.2, 0.15, 0.25, 0.4])]).clip(0, 1)
    grain = 1 + 0.03 * (wave(3, 6) + wave(4, 9) * wave(4, 9))
    materials = random.choice(_reflectances(), 2, replace=False)
    return np.tensordot(materials.T, np.stack([1 - share, share]) * grain, axes=1).astype(np.float32)


@cache
def _reflectances() -> np.ndarray:
    """materials × bands: the patches of two colour charts, as colour-science ships them."""
    charts = import_colour().SDS_COLOURCHECKERS
    patches = [*charts["BabelColor Average"].values(), *charts["PMC"].values()]
    return np.array([np.interp(VISIBLE_31, patch.wavelengths, patch.values) for patch in patches])


def import_colour() -> ModuleType:
    """colour-science takes two seconds to import, warns of optional packages and changes NumPy's printing."""
    with warnings.catch_warnings(action="ignore"), np.printoptions():
        import colour

    return colour
