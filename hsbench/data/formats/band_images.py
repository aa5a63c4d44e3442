"""A cube as one image per band."""

from collections.abc import Sequence

import numpy as np

from hsbench.data.cube import check_size, format_shape
from hsbench.data.files import File, FileError
from hsbench.data.images import read_grey


def stack_bands(files: Sequence[File]) -> np.ndarray:
    return np.stack([read_grey(file) for file in files])
