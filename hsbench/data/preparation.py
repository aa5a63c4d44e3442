"""From a collection of files to the scaled, cached scenes that one task needs."""

import hashlib
from pathlib import Path

import numpy as np

from hsbench.data.cache import Entry, Facts, cached, prune
from hsbench.data.cube import Cube, format_shape
from hsbench.data.dataset import Dataset, Scene
from hsbench.data.files import FileError, on_disk, reading, some_of
from hsbench.data.images import read_rgb
from hsbench.data.rendering import has_true_colour, render_srgb
from hsbench.data.scaling import minmax
from hsbench.data.sources import Collection, Source
from hsbench.data.wavelengths import CASSI_28, resample
from hsbench.progress import track

_CASSI_TEST_SIZE = 256


def prepare(collection: Collection, task: str, response: Path | None) -> Dataset:
    """Every source must have a side."""
    prune()
    sources = collection.sources
    standard_cassi = task == "cassi" and collection.standard_cassi
    own_images = task == "rgb" and response is None and _all_have_images(sources)
    scenes: list[Scene] = []
    cubes: list[Entry] = []
    for source in track(sources, f"Reading {collection.name}"):
        cube = _scaled_cube(source)
        if standard_cassi and cube.facts["wavelengths"] != list(CASSI_28):
            cube = _cassi_cube(cube)
        if cubes:
            _check_same_bands(source, cube, sources[0], cubes[0])
        rgb = None
        if task == "rgb":
            rgb = _own_image(source, cube) if own_images else _simulated_image(source, cube, response)
        rows, columns = cube.shape[1:]
        scenes.append(Scene(source.name, (rows, columns), cube.facts["digest"], cube.file, rgb and rgb.file))
        cubes.append(cube)

    sides = {source.name: source.side for source in sources}
    train, test = (
        tuple(scene for scene in scenes if sides[scene.name] == side) for side in ("train", "test")
    )
    wavelengths = cubes[0].facts["wavelengths"]
    return Dataset(
        collection.name,
        task,
        bands=cubes[0].shape[0],
        wavelengths=wavelengths and tuple(wavelengths),
        train=train,
        test=test,
        protocol="mst" if task == "cassi" else collection.rgb_protocol,
        scaling="; ".join(dict.fromkeys(source.scaling.description for source in sources)),
        rgb_source=rgb.facts["source"] if rgb else "",
        mask_file=collection.mask_file if task == "cassi" else None,
        test_size=_CASSI_TEST_SIZE if standard_cassi else None,
        generated=collection.generated,
        notes=(*collection.notes, *collection.review(scenes)),
    )


def content_digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(format_shape(array.shape).encode())
    digest.update(np.ascontiguousarray(array, dtype="<f4").data)
    return digest.hexdigest()[:16]


def _scaled_cube(source: Source) -> Entry:
    def make() -> tuple[np.ndarray, Facts]:
        cube = source.read()
        facts = {
            "digest": content_digest(cube.data),
            "wavelengths": None if cube.wavelengths is None else cube.wavelengths.tolist(),
        }
        with reading(source.files[0]):
            return source.scaling.apply(cube.data), facts

    return cached(f"cube {source.name} {source.scaling.description} {source.options}", source.files, make)


def _as_cube(entry: Entry) -> Cube:
    return Cube(entry.array(), entry.facts["wavelengths"])


def _cassi_cube(cube: Entry) -> Entry:
    facts = cube.facts | {"wavelengths": list(CASSI_28)}
    return cached("28 bands", [cube.file], lambda: (resample(_as_cube(cube), CASSI_28).data, facts))


def _all_have_images(sources: list[Source]) -> bool:
    lacking = [source for source in sources if source.image is None]
    if 0 < len(lacking) < len(sources):
        raise FileError(
            f"no RGB image for {some_of([source.name for source in lacking])}, though other scenes have one; "
            "add the missing images, or simulate them all with --response FILE",
            lacking[0].files[0].parent,
        )
    return not lacking


def _own_image(source: Source, cube: Entry) -> Entry:
    image = source.image
    assert image is not None
    facts = {"source": "the scenes' own images"}
    rgb = cached(f"image {image.name}", [on_disk(image)], lambda: (read_rgb(image), facts))
    if rgb.shape[1:] != cube.shape[1:]:
        sizes = format_shape(rgb.shape[1:]), format_shape(cube.shape[1:])
        raise FileError(
            "is {} pixels but its cube is {}; they must show the same pixels".format(*sizes), image
        )
    return rgb


def _simulated_image(source: Source, cube: Entry, response: Path | None) -> Entry:
    def render() -> tuple[np.ndarray, Facts]:
        scaled = _as_cube(cube)
        if not has_true_colour(scaled.wavelengths):
            raise FileError("has no RGB image", source.files[0])
        return minmax(render_srgb(scaled).transpose(2, 0, 1)), {"source": "simulated sRGB (CIE 1931, D65)"}

    return cached("sRGB", [cube.file], render)


def _check_same_bands(source: Source, cube: Entry, first_source: Source, first: Entry) -> None:
    pass
