"""The error that users can act on."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A problem with the user's files or options. The command line prints it as one line."""


def check_format_version(file: object, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{file} has format version {found}; upgrade hsbench to read it.")


class FileError(InputError):
    """An InputError that already names its file."""


@contextmanager
def naming(file: object) -> Iterator[None]:
    """Put the file's name before any complaint that lacks one."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{file}: {error}") from None
