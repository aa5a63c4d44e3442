"""The five real CASSI captures (Meng, Ma and Yuan). They have no ground truth."""

from functools import partial
from pathlib import Path

import numpy as np

from hsbench.data.cache import Facts, cached
from hsbench.data.cube import content_digest, format_shape
from hsbench.data.dataset import Dataset, Scene
from hsbench.data.files import file_error
from hsbench.data.masks import CAPTURE_SCALING, capture_gain, read_mask, read_measurement
from hsbench.data.sources import tsa_net
from hsbench.data.splits import read_split
from hsbench.data.wavelengths import CASSI_28

_BANDS = len(CASSI_28)
_SPREAD = 2 * (_BANDS - 1)  # columns by which the detector is wider than the scene


def load_captures(data: Path | None, split: Path | None) -> Dataset:
    files, mask_file = tsa_net.REAL.locate(data)
    if mask_file is None:
        raise file_error(
            "the captures need their mask; put TSA_real_data/mask.mat here", files[0].parent.parent
        )
    if split is not None:
        sides = read_split(split, [file.stem for file in files])
        files = [file for file in files if sides.get(file.stem) == "test"]
    rows, columns = read_mask(mask_file).shape[-2:]
    scenes = []
    for file in files:
        entry = cached("capture", [file], partial(_read, file))
        if entry.shape != (rows, columns + _SPREAD):
            raise file_error(
                f"is {format_shape(entry.shape)}, but the {rows}×{columns} mask {mask_file} gives "
                f"{rows}×{columns + _SPREAD}; use the mask that came with the captures",
                file,
            )
        scenes.append(Scene(file.stem, (rows, columns), entry.facts["digest"], measurement_file=entry.file))
    return Dataset(
        "cassi-real",
        "cassi",
        _BANDS,
        CASSI_28,
        train=(),
        test=tuple(scenes),
        protocol="mst",
        scaling=CAPTURE_SCALING,
        mask_file=mask_file,
        notes=("These are real captures with no ground truth: they yield pictures, not scores.",),
    )


def _read(file: Path) -> tuple[np.ndarray, Facts]:
    measurement = read_measurement(file)
    gain = capture_gain(float(measurement.max()), _BANDS)
    return measurement * gain, {"digest": content_digest(measurement)}
