"""Multi-band TIFF and GeoTIFF, with wavelengths and no-data values where GDAL keeps them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np

from hsbench.data.cube import Cube, check_size, format_shape
from hsbench.data.formats.hints import Hints
from hsbench.data.formats.stored import Stored, bands_first
from hsbench.data.wavelengths import to_nanometres
from hsbench.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff", ".geotiff")
_GDAL_METADATA = 42112
_COLOUR_SPACES = (2, 3, 5, 6)  # photometric tag: RGB, palette, CMYK, YCbCr
_DESCRIBED_WAVELENGTH = re.compile(r"(\d+(?:\.\d+)?)\s*(nm|nanomet|um|µm|micro)", re.IGNORECASE)


@contextmanager
def open_tiff(file: Path | IO[bytes]) -> Iterator[Any]:
    """tifffile logs a broken chain of pages and goes on with fewer: raise that, and hide its warnings."""
    import tifffile

    def raise_errors(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise OSError(record.getMessage())
        return False

    tifffile.logger().addFilter(raise_errors)
    try:
        with tifffile.TiffFile(file) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(raise_errors)


def content(path: Path) -> str:
    """`picture` if it says so, or else by its count of bands: `band`, `few` (up to four) or `cube`."""
    with open_tiff(path) as tiff:
        page = tiff.pages.first
        if len(_full_pages(tiff)) > 1 or page.samplesperpixel > 4:
            return "cube"
        return "picture" if page.photometric in _COLOUR_SPACES else "band" if page.ndim == 2 else "few"


def _full_pages(tiff: Any) -> list[Any]:
    """Overviews and transparency masks are pages too, but not bands."""
    return [page for page in tiff.pages if not page.is_reduced and not page.is_mask]


def read(path: Path, hints: Hints) -> Stored:
    with open_tiff(path) as tiff:
        first, series = tiff.pages.first, tiff.series[0]
        check_size(series.shape)
        wavelengths = _wavelengths(first.tags.valueof(_GDAL_METADATA))
        if series.size > first.size:
            array = series.asarray()
            if array.ndim == 4 and len(array) == 1:
                array = array[0]
            if array.ndim != 3:
                raise InputError(f"holds a {format_shape(array.shape)} array, but a cube has three axes")
            # Given a rows × columns × bands array, tifffile.imwrite makes each row a page.
            unlabelled = series.kind == "shaped" and "Q" in series.axes
            data = (
                bands_first(array, hints, wavelengths) if unlabelled or hints.band_axis is not None else array
            )
        else:
            pages = [page for page in _full_pages(tiff) if page.shape == first.shape]
            check_size((len(pages), *first.shape))
            planes = [_bands_of(page) for page in pages]
            data = planes[0] if len(planes) == 1 else np.concatenate(planes)
        nodata = first.tags.valueof("GDAL_NODATA")
    return Stored(data, wavelengths, float(nodata.replace(",", ".")) if nodata else None)


def _bands_of(page: Any) -> np.ndarray:
    values = page.asarray(squeeze=False)  # planes × depth × rows × columns × samples
    return np.moveaxis(values, -1, 0).reshape(-1, page.imagelength, page.imagewidth)


def _wavelengths(metadata: str | None) -> np.ndarray | None:
    """From each band's `wavelength` item, or else from its description, such as "450.5 nm"."""
    if not metadata:
        return None
    listed, described, unit, described_unit = {}, {}, "", ""
    for item in ElementTree.fromstring(metadata).iter("Item"):
        name, band, text = item.get("name", "").lower(), item.get("sample"), item.text or ""
        if name == "wavelength_units":
            unit = text
        elif band and name == "wavelength":
            listed[int(band)] = float(text)
        elif band and name == "description" and (match := _DESCRIBED_WAVELENGTH.search(text)):
            described[int(band)], described_unit = float(match[1]), match[2]
    by_band, unit = (listed, unit) if listed else (described, described_unit)
    return to_nanometres([by_band[band] for band in sorted(by_band)], unit) if by_band else None


def write(path: Path, cube: Cube) -> None:
    import tifffile

    tags = []
    if cube.wavelengths is not None:
        items = "".join(
            f'<Item name="wavelength" sample="{band}">{nm!r}</Item>'
            f'<Item name="wavelength_units" sample="{band}">Nanometers</Item>'
            for band, nm in enumerate(cube.wavelengths.tolist())
        )
        tags.append((_GDAL_METADATA, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True))
    several = len(cube.data) > 1
    tifffile.imwrite(
        path,
        cube.data if several else cube.data[0],
        photometric="minisblack",
        planarconfig="separate" if several else None,
        metadata=None,
        extratags=tags,
    )
