"""Which scenes train and which are scored."""

import hashlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath

from hsbench.data.files import read_text, reading
from hsbench.data.names import scene_name
from hsbench.errors import InputError

SIDE_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_TEST_SHARE = 0.2
_SEPARATORS = ' \t,;:|"'

Sides = dict[str, str]  # scene name: train or test. A scene that is absent is left out.


def seeded_split(names: Iterable[str], seed: int) -> Sides:
    """A fifth of the scenes, and at least one, are scored. Only the names and the seed decide which."""
    shuffled = sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    count = max(1, round(_TEST_SHARE * len(shuffled)))
    return {name: "test" if index < count else "train" for index, name in enumerate(shuffled)}


def read_split(path: Path, names: Iterable[str]) -> Sides:
    """Lines of `train NAME` and `test NAME`. If no line says train, every scene not named trains."""
    known = {name.casefold(): name for name in names}
    sides: Sides = {}
    with reading(path):
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            text = re.sub(r"(^|\s)#.*", "", line).strip(_SEPARATORS)
            side, written = _side_and_name(text)
            name = _known_name(written, known)
            if not text or (side is None and name is None and not sides and _is_heading(text)):
                continue
            if side is None:
                raise InputError(f"line {number} is {text[:60]!r}; write `train NAME` or `test NAME`")
            if name is None:
                near = get_close_matches(written, list(known.values()), n=1)
                advice = f"did you mean {near[0]}?" if near else "correct it or delete the line"
                raise InputError(f"line {number}: the data set has no scene {written!r}; {advice}")
            if sides.setdefault(name, side) != side:
                raise InputError(f"line {number}: scene {name} is both a training and a test scene; keep one")
        if "test" not in sides.values():
            raise InputError("names no test scene; add lines such as `test NAME`")
    return sides if "train" in sides.values() else dict.fromkeys(known.values(), "train") | sides


def _side_and_name(text: str) -> tuple[str | None, str]:
    """The side may come first or last, so a spreadsheet's two columns work in either order."""
    side, gap = f"(?P<side>{'|'.join(SIDE_WORDS)})", f"[{_SEPARATORS}]+"
    for pattern in (f"{side}{gap}(?P<name>.+)", f"(?P<name>.+?){gap}{side}"):
        if match := re.fullmatch(pattern, text, re.IGNORECASE):
            return SIDE_WORDS[match["side"].lower()], match["name"]
    return None, text


def _known_name(written: str, known: dict[str, str]) -> str | None:
    """A scene may also be written as its file or folder."""
    file = PureWindowsPath(written)  # understands both kinds of slash
    spellings = (scene_name(spelling).casefold() for spelling in (written, file.name, file.stem))
    return next((known[spelling] for spelling in spellings if spelling in known), None)


def _is_heading(text: str) -> bool:
    return set(re.split(f"[{_SEPARATORS}]+", text.lower())) <= {
        "scene",
        "name",
        "file",
        "side",
        "split",
        "set",
    }
