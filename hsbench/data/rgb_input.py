"""The RGB image that a model is given for a scene: its own, or one simulated from its cube."""

import hashlib

import numpy as np

from hsbench.data.cache import Entry, Facts, cached
from hsbench.data.cube import content_digest, format_shape
from hsbench.data.files import File, file_error, on_disk, some_of
from hsbench.data.images import read_rgb
from hsbench.data.rendering import has_true_colour, render_srgb
from hsbench.data.responses import Response
from hsbench.data.scaling import minmax
from hsbench.data.sources import Collection, Source
from hsbench.data.wavelengths import mix_bands


def describe_rgb_input(collection: Collection, response: Response | None) -> str:
    """Refuses a mixture of own and simulated images: scores on the two are several dB apart."""
    if response is not None:
        return response.describe()
    lacking = [source for source in collection.sources if source.image is None]
    if not lacking:
        return "the scenes' own images"
    if len(lacking) == len(collection.sources) and not collection.has_images:
        return "simulated sRGB (CIE 1931, D65)"
    raise file_error(
        f"no RGB image for {some_of([source.name for source in lacking])}; add each, named after its cube, "
        "or simulate them all with --response FILE",
        lacking[0].files[0].parent,
    )


def rgb_input(source: Source, cube: Entry, response: Response | None) -> Entry:
    """Min–max scaled, whatever its origin. The fact `digest` is of what it depends on besides the cube."""
    if response is not None:
        return _through_response(cube, response)
    if (image := source.image) is None:
        return _rendered(source, cube)
    rgb = cached(f"image {image.name}", [on_disk(image)], lambda: _own(image))
    if rgb.shape[1:] != cube.shape[1:]:
        sizes = f"is {format_shape(rgb.shape[1:])} but its cube is {format_shape(cube.shape[1:])}"
        raise file_error(f"{sizes}; the two must show the same pixels", image)
    return rgb


def _own(image: File) -> tuple[np.ndarray, Facts]:
    # Of the file, as JPEG decoders differ in the last bit.
    return read_rgb(image), {"digest": hashlib.sha256(image.read_bytes()).hexdigest()}


def _through_response(cube: Entry, response: Response) -> Entry:
    def make() -> tuple[np.ndarray, Facts]:
        scaled = cube.as_cube()
        weights = response.rgb_weights(len(scaled.data), scaled.wavelengths)
        return minmax(mix_bands(weights, scaled.data)), {"digest": content_digest(weights)}

    return cached(f"response {response.path.resolve()}", [cube.file, response.path], make)


def _rendered(source: Source, cube: Entry) -> Entry:
    def make() -> tuple[np.ndarray, Facts]:
        scaled = cube.as_cube()
        if not has_true_colour(scaled.wavelengths):
            lack = "no wavelengths" if scaled.wavelengths is None else "no blue, green and red bands"
            raise file_error(
                f"has no RGB image, and {lack} to simulate one from; add an image of the same name, "
                "give --wavelengths START:STOP or --response FILE, or keep to --task cassi",
                source.files[0],
            )
        return minmax(render_srgb(scaled).transpose(2, 0, 1)), {"digest": ""}

    return cached("sRGB", [cube.file], make)
