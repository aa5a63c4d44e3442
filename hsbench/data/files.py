"""Listing users' folders, and naming the file in whatever goes wrong with it."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hsbench.errors import FileError, InputError, naming

File = Path | zipfile.Path

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_MAX_TEXT_BYTES = 4 * 2**20


def file_error(cause: str, file: object) -> FileError:
    return FileError(f"{file}: {cause}")


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Name the file in any complaint. Decoders raise all kinds of exception on a damaged file."""
    try:
        with naming(file):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if not file.exists():
            raise file_error("no such file or folder", file) from None
        if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
            raise file_error(f"cannot be read ({error.strerror})", file) from None
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise file_error(f"cannot be read ({cause}); is it truncated, or of another format?", file) from error


def read_text(path: Path) -> str:
    from charset_normalizer import from_path

    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise InputError(f"is past the limit of {_MAX_TEXT_BYTES // 2**20} MiB for a text file")
    if zipfile.is_zipfile(path):
        raise InputError("is a workbook or an archive, not text; save it as CSV")
    # A few names are too little to tell a hundred encodings apart by, or to be judged garbled.
    return str(from_path(path, cp_isolation=_ENCODINGS, threshold=10).best() or "")


def natural_key(name: str) -> list[str | int]:
    """Sorts `_2` before `_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def children[FileT: (Path, zipfile.Path)](folder: FileT) -> list[FileT]:
    """A folder's entries in natural order, less hidden files and what macOS adds to archives."""
    with reading(folder):
        visible = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=lambda entry: natural_key(entry.name))


def walk[FileT: (Path, zipfile.Path)](folder: FileT, depth: int = 6) -> Iterator[FileT]:
    """Files and folders below `folder`. The depth is bounded, so a link to a parent cannot loop."""
    for entry in children(folder):
        yield entry
        if depth > 1 and entry.is_dir():
            yield from walk(entry, depth - 1)


def on_disk(file: File) -> Path:
    """The file itself, or the archive that holds it."""
    return file if isinstance(file, Path) else Path(str(file.root.filename))


def some_of(names: list[str], shown: int = 4) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
