"""Which files and folders, below a folder, are cubes and which are pictures."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from hsbench.data.files import FileError, children, reading, walk
from hsbench.data.formats import band_images, envi, tiff
from hsbench.data.formats.variables import ARRAY_SUFFIXES
from hsbench.data.images import IMAGE_SUFFIXES
from hsbench.data.names import scene_name

_PICTURE_WORD = re.compile(r"(?<![a-z])(s?rgbs?|thumb(nail)?s?)(?![a-z])", re.IGNORECASE)
_NOT_A_SCENE = re.compile(r"mask(_3d_shift)?|wavelengths?|.*response", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    cubes: list[tuple[str, Path]] = field(default_factory=list)  # scene name, what read_cube opens
    pictures: list[Path] = field(default_factory=list)


def list_folder(root: Path) -> Listing:
    listing = Listing()
    for folder in (root, *filter(Path.is_dir, walk(root))):
        entries = [entry for entry in children(folder) if not entry.is_dir()]
        of_pictures = folder != root and _PICTURE_WORD.fullmatch(re.split("[_ -]", folder.name)[-1])
        all_series = {} if of_pictures else band_images.series_in(folder)
        for name, series in all_series.items():
            first = next(iter(series.values()))
            if len(all_series) == 1 or first.suffix.lower() in tiff.TIFF_SUFFIXES:
                listing.cubes.append(
                    (scene_name(folder.resolve().name if folder == root else folder.name), folder)
                )
                break
            listing.cubes.append((scene_name(name), first))
        bands = {file for series in all_series.values() for file in series.values()}
        for file in entries:
            if file in bands or _NOT_A_SCENE.fullmatch(file.stem):
                continue
            if _is_picture(file, bool(of_pictures)):
                listing.pictures.append(file)
            elif _is_cube(file):
                stem = Path(file.stem).stem if file.stem.lower().endswith(envi.DATA_SUFFIXES) else file.stem
                listing.cubes.append((scene_name(stem), file))
    return listing


def _is_picture(file: Path, in_picture_folder: bool) -> bool:
    if file.suffix.lower() not in tiff.TIFF_SUFFIXES:
        return file.suffix.lower() in IMAGE_SUFFIXES
    with reading(file):
        content = tiff.content(file)
    return content == "picture" or (
        content == "few" and bool(in_picture_folder or _PICTURE_WORD.search(file.stem))
    )


def _is_cube(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in (".img", ".bsq", ".bil", ".bip"):
        return envi.header_of(file) is None  # listed, so that reading it says what is missing
    return suffix in (".hdr", *ARRAY_SUFFIXES, *tiff.TIFF_SUFFIXES)


def by_name(cubes: list[tuple[str, Path]]) -> dict[str, Path]:
    seen: dict[str, Path] = {}
    for name, path in cubes:
        other = seen.setdefault(name.casefold(), path)
        if other != path:
            raise FileError(
                f"scene {name} is here twice, also as {other}; remove one, or rename it if they differ", path
            )
    return dict(cubes)
