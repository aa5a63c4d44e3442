"""`hsbench.predict`."""

from contextlib import nullcontext
from typing import Any

from hsbench.data.cube import Cube
from hsbench.errors import naming
from hsbench.prediction.predictor import Predictor, is_path
from hsbench.settings import DeviceSettings, ModelSettings
from hsbench.settings.parsing import parse_options
from hsbench.settings.prediction import CaptureSettings, PredictionSettings
from hsbench.settings.request import with_config


def predict(input: Any, *, mask: Any = None, **options: Any) -> Cube:
    """The cube of a photograph or, given its `mask`, of a CASSI measurement.

    `input` and `mask` are paths, arrays or tensors. A photograph may be a Pillow image; as an array it is
    sRGB with its channels last or first, in uint8, uint16, or floating point from 0 to 1. `models` is one
    model: a name, a path, a class, a builder or a trained module. The other options are those of
    `hsbench predict`.
    """
    groups = ModelSettings, CaptureSettings, PredictionSettings, DeviceSettings
    options |= {"mask": mask} if is_path(mask) else {}
    chosen, camera, settings, execution = parse_options(with_config(options, groups), *groups)
    predictor = Predictor(chosen, camera, settings, execution, None if is_path(mask) else mask)
    with naming(input) if is_path(input) else nullcontext():
        return predictor.cube(predictor.prepare(input), "The image")
