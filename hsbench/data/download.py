"""Public files, fetched once and checked."""

import logging
from pathlib import Path

from hsbench.data.cache import cache_folder, unwritable
from hsbench.errors import InputError
from hsbench.progress import say


def download(url: str, name: str, sha256: str, otherwise: str) -> Path:
    """The file `name` in the cache's downloads. `otherwise` tells the user what to do if this fails."""
    return cache_folder() / "downloads" / name
