"""Photographs and single bands in JPEG, PNG, BMP and TIFF files."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from hsbench.data.cube import format_shape
from hsbench.data.files import File, reading
from hsbench.data.scaling import minmax
from hsbench.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
RGB_SCALINGS = ("minmax", "full-range")
_GREY_MODES = ("L", "I;16")

# EXIF orientation: whether to mirror left to right, and then how many quarter turns anticlockwise.
_UPRIGHT = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


def read_rgb(path: File | str, scaling: str = "minmax") -> np.ndarray:
    """3 × rows × columns float32, upright, with transparent parts black.

    `minmax` stretches the image to 0 to 1; `full-range` divides by the largest value of its bit depth.
    """
    if scaling not in RGB_SCALINGS:
        raise InputError(f"unknown RGB scaling {scaling!r}; choose {' or '.join(RGB_SCALINGS)}")
    file = Path(path) if isinstance(path, str) else path
    with reading(file):
        pixels = _read_picture(file)
        if not np.isfinite(pixels).all():
            raise InputError("holds NaN or infinite values")
    rgb = np.ascontiguousarray(np.broadcast_to(pixels, (3, *pixels.shape[1:])))
    return minmax(rgb) if scaling == "minmax" else rgb


def read_grey(file: File) -> np.ndarray:
    """rows × columns float32, as a share of the bit depth's range. Grey saved as RGB or RGBA is grey."""
    with reading(file):
        pixels = _read_picture(file)
        if (pixels[1:] != pixels[0]).any():
            raise InputError("is a colour image, where a grey one is needed")
    return pixels[0]


def is_grey(file: Path) -> bool:
    with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
        if image.mode in _GREY_MODES:
            return True
    pixels = _read_picture(file)
    return bool((pixels[1:] == pixels[0]).all())


def _read_picture(file: File) -> np.ndarray:
    """(1 or 3) × rows × columns float32."""
    content = file.read_bytes()
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of large images and untidy EXIF data
        pixels, orientation = (_decode_tiff if content[:2] in (b"II", b"MM") else _decode)(content)
    mirror, turns = _UPRIGHT.get(orientation, (False, 0))
    pixels = np.atleast_3d(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))
    channels = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    if pixels.dtype.kind in "ui":
        channels /= np.iinfo(pixels.dtype).max
    if len(channels) in (2, 4):
        channels[:-1] *= channels[-1]
        return channels[:-1]
    return channels


def _decode(content: bytes) -> tuple[np.ndarray, int]:
    """rows × columns (× channels) as stored, and the EXIF orientation."""
    try:
        image = Image.open(io.BytesIO(content))
    except Image.UnidentifiedImageError:
        raise InputError("is not a JPEG, PNG, BMP or TIFF image, or its header is damaged") from None
    except Image.DecompressionBombError:
        raise InputError("is past the limit of 178 megapixels; cut it into tiles") from None
    image.load()  # turns a TIFF upright, and drops its orientation
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode in _GREY_MODES and not image.has_transparency_data:
        return np.asarray(image), orientation
    if image.format == "PNG" and content[24] == 16:  # the bit depth; Pillow would keep 8 of them
        import imagecodecs

        return imagecodecs.png_decode(content), orientation
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), orientation


def _decode_tiff(content: bytes) -> tuple[np.ndarray, int]:
    from hsbench.data.formats.tiff import open_tiff  # formats imports this module

    with open_tiff(io.BytesIO(content)) as tiff:
        page = tiff.pages.first
        if page.samplesperpixel > 4 or tiff.series[0].size > page.size:
            raise InputError(f"is a {format_shape(tiff.series[0].shape)} cube, not a picture")
        if page.bitspersample <= 8:
            return _decode(content)  # Pillow knows palettes, CMYK and YCbCr
        pixels = page.asarray()
        if page.axes.startswith("S"):
            pixels = np.moveaxis(pixels, 0, -1)
        if page.extrasamples and page.extrasamples[0] != 2:  # premultiplied, or not alpha at all
            pixels = pixels[..., : 3 if page.samplesperpixel > 2 else 1]
        return pixels, page.tags.valueof("Orientation", 1)
