"""Result rows: everything that a report is built from, and their versioned file."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, TypeAdapter, ValidationError

from hsbench.atomic import write_text
from hsbench.errors import InputError, check_format_version

FORMAT_VERSION = 2
RESULTS_FILE, MANIFEST_FILE = "results.json", "run.json"

Scores = dict[str, float]  # the keys of `evaluate`
# network: trained here. floor, solver: no gradient training.
# pretrained, weights, predictions: made elsewhere, so outside the equal-budget ranking.
Kind = Literal["network", "floor", "solver", "pretrained", "weights", "predictions"]


@dataclass
class SceneResult:
    scene: str
    size: str  # rows x columns given to the model
    scores: Scores
    floored_share: float = 0.0  # of target values below MRAE's floor


@dataclass
class CurvePoint:
    step: int
    loss: float  # mean since the previous point
    lr: float
    validation_psnr: float | None = None


@dataclass
class OwnMetric:
    """How to show a score that a user registered."""

    unit: str
    lower_is_better: bool


@dataclass(frozen=True)
class Row:
    """One model, one seed. None means not measured."""

    model: str  # the label in tables: `tcssa`, `tcssa[depth=2]`, `tcssa (pretrained)`
    task: str
    status: Literal["ok", "failed", "skipped"] = "ok"
    reason: str = ""  # why it is not ok
    base_model: str = ""  # the registered name
    title: str = ""  # the name that papers use
    options: str = ""  # KEY=VALUE, space-separated
    kind: Kind = "network"
    model_source: str = ""  # digest of a user's code, or of another tool's predictions

    scores: Scores = field(default_factory=dict)  # of the last weights, averaged over the test scenes
    best_scores: Scores = field(default_factory=dict)  # of the weights that did best on validation scenes
    best_step: int | None = None
    floor_psnr: float | None = None  # the task's floor on the same test regions
    own_metrics: dict[str, OwnMetric] = field(default_factory=dict)

    params: NonNegativeInt | None = None
    madds: NonNegativeInt | None = None
    peak_memory_mb: float | None = None
    latency_ms: NonNegativeFloat | None = None  # median
    latency_p20_ms: float | None = None
    latency_p80_ms: float | None = None
    reference_latency_ms: NonNegativeFloat | None = None  # without custom kernels, where some ran
    cost_input: str = ""  # batch x bands x rows x columns of the cube that the costs are for
    madds_uncounted: str = ""  # light operations that the counter left out

    dataset: str = ""  # empty in a `profile` row
    data_digest: str = ""  # of the scenes and their split
    test_digest: str = ""  # of the test scenes alone
    rgb_digest: str = ""  # of the scenes' own images, or of the response that simulated them
    generated_data: bool = False
    train_scenes: str = ""  # name:rows x columns, separated by "; "
    validation_scenes: str = ""
    test_scenes: str = ""
    scaling: str = ""
    input_source: str = ""  # where the RGB images came from, or the mask, step and noise
    protocol: str = ""
    noise: float = 0.0  # standard deviation of the Gaussian noise on the test inputs
    self_ensemble: bool = False
    folds: int | None = None  # of cross-validation, under which every scene is a test scene
    test_crop: int | None = None  # side of the crops that a smoke test scored; tables leave such scores out

    preset: str = ""
    steps: int | None = None
    minutes: float | None = None  # where time was the budget, and not steps
    batch_size: int | None = None
    micro_batch: int | None = None
    patch_size: int | str | None = None  # SIDE or ROWSxCOLUMNS
    lr: float | None = None
    lr_tried: str = ""  # the rates that `lr` was picked from
    lr_by_fold: str = ""  # where the folds picked different rates; `lr` is then the first's
    explosion_step: int | None = None  # at which the training loss first leapt far above its start
    loss: str = ""
    optimizer: str = ""
    clip: float | None = None
    ema: float | None = None
    seed: int | None = None
    world_size: int | None = None
    initial_weights: str = ""
    train_seconds: float | None = None
    data_seconds: float | None = None  # the part of train_seconds spent making batches

    device: str = ""  # the hardware's name
    dtype: str = ""
    tf32: bool = False
    backend: str = ""  # triton, numba or reference, as resolved
    custom_kernels: bool = False  # at least one Triton or Numba kernel ran
    compiled: bool = False
    cuda_graphs: bool = False
    versions: str = ""
    job: str = ""  # run, eval or profile
    command: str = ""

    published: dict[str, float | str] = field(default_factory=dict)  # quoted, never measured
    notes: list[str] = field(default_factory=list)
    scenes: list[SceneResult] = field(default_factory=list)
    curve: list[CurvePoint] = field(default_factory=list)
    band_rmse: list[float] = field(default_factory=list)  # of each band, averaged over the test scenes
    wavelengths: list[float] = field(default_factory=list)  # nm, where they are known
    preview: str = ""  # file of one reconstruction, relative to the run's folder
    cubes: str = ""  # likewise the folder of all of them, if they were kept

    @property
    def under_trained(self) -> bool:
        if self.kind in ("floor", "solver") or self.floor_psnr is None or "psnr" not in self.scores:
            return False
        return self.scores["psnr"] < self.floor_psnr

    @property
    def test_scene_names(self) -> list[str]:
        return [entry.rpartition(":")[0] for entry in self.test_scenes.split("; ")]

    def scene_score(self, scene: str, key: str) -> float | None:
        return next((result.scores.get(key) for result in self.scenes if result.scene == scene), None)


_ROWS = TypeAdapter(list[Row])
# Format 1 stored no titles. These are its models'.
_FORMAT_1_TITLES = {
    **{name: name.upper() for name in ("awan", "edsr", "hsacs", "tcssa")},
    **{name: name.upper().replace("_", "-") for name in ("fista_tv", "gap_tv", "mst_s", "mst_m", "mst_l")},
    **{f"dauhst_{stages}stg": f"DAUHST-{stages}stg" for stages in (2, 3, 5, 9)},
    "edsr64": "EDSR-64",
    "essaformer": "ESSAformer",
    "fista_net": "FISTA-Net",
    "fmnet": "FMNet",
    "fmnet_released": "FMNet (released)",
    "hrnet": "HRNet",
    "hscnn_plus": "HSCNN+",
    "mst_plus_plus": "MST++",
    "rdfnet": "RDFNet",
    "rdfnet_released": "RDFNet (released)",
    "regression": "Cubic regression",
    "twist": "TwIST",
}


def save_rows(folder: Path, rows: list[Row]) -> None:
    stored = {"format_version": FORMAT_VERSION, "rows": [asdict(row) for row in rows]}
    write_text(folder / RESULTS_FILE, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")


def load_rows(folder: Path) -> list[Row]:
    path = folder / RESULTS_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no {RESULTS_FILE}; give the `out` folder of run, profile or eval.")
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        check_format_version(path, stored["format_version"], FORMAT_VERSION)
        rows = _ROWS.validate_python(stored["rows"])
        return [_from_format_1(row, folder) for row in rows] if stored["format_version"] == 1 else rows
    except InputError:
        raise
    except ValidationError as error:
        place, problem = (error.errors()[0][key] for key in ("loc", "msg"))
        raise InputError(f"{path} is damaged at rows/{'/'.join(map(str, place))}: {problem}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a results file: {error}") from error


def _from_format_1(row: Row, folder: Path) -> Row:
    """Its smoke tests cropped all but the floor, and only its manifest has the digest of a user's code."""
    if row.preset == "smoke" and row.kind != "floor" and row.scenes:
        row = replace(row, test_crop=max(map(int, row.scenes[0].size.split("x"))))
    if (manifest := folder / MANIFEST_FILE).exists():
        identity = json.loads(manifest.read_bytes())["settings"].get(f"model {row.model}", "")
        row = replace(row, model_source="".join(re.findall(r"source (\w+)", identity)))
    return replace(row, title=_FORMAT_1_TITLES.get(row.base_model, ""))
