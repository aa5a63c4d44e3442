"""Where each data set keeps its scenes. Finding them decodes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hsbench.data.cube import Cube
from hsbench.data.dataset import Scene
from hsbench.data.files import File
from hsbench.data.scaling import MINMAX, Scaling


@dataclass(frozen=True)
class Source:
    """One scene, not yet read."""

    name: str
    files: tuple[Path, ...]  # what `read` depends on; errors name the first
    read: Callable[[], Cube]
    side: str | None = None  # train or test, where the data set says
    image: File | None = None  # its own RGB picture
    scaling: Scaling = MINMAX
    options: str = ""  # whatever else changes the result of `read`


@dataclass(frozen=True)
class Collection:
    name: str
    sources: list[Source]
    rgb_protocol: str = "tcssa"
    standard_cassi: bool = False  # for CASSI, use the 28 standard bands and the central 256 × 256
    mask_file: Path | None = None
    generated: bool = False
    notes: list[str] = field(default_factory=list)
    review: Callable[[list[Scene]], list[str]] = lambda scenes: []  # notes that need the decoded scenes
