"""A run's folder names its models' code, but may be a stranger's. It can run only what the user has run."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from hsbench.data.cache import cache_folder
from hsbench.errors import InputError

# FILE.py[:NAME[:INPUTS]] or package.module:NAME[:INPUTS]
ADDRESS = re.compile(
    r"(?:(?P<file>.+\.py)|(?P<module>[\w.]+)(?=:))(?::(?P<name>\w*)(?::(?P<inputs>[\w+]+))?)?"
)


def remember(model: str) -> None:
    address = ADDRESS.fullmatch(model)
    assert address
    with suppress(OSError):  # with nowhere to write, the user names it each time
        _mark(address).parent.mkdir(parents=True, exist_ok=True)
        _mark(address).touch()


def check_trusted(model: str, run: Path) -> None:
    if (address := ADDRESS.fullmatch(model)) and not _mark(address).exists():
        raise InputError(
            f"{run} names the code {model}, which you have not run here; "
            f"if you trust it, give `models={model}`."
        )


def _mark(address: re.Match[str]) -> Path:
    """What a module's name means depends on the working folder."""
    file = address["file"]
    place = Path(file).expanduser().resolve() if file else (Path.cwd(), address["module"], address["name"])
    return cache_folder() / "imported" / hashlib.sha256(repr(place).encode()).hexdigest()[:24]
