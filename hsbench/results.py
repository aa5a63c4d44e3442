"""Result rows: everything that a report is built from, and their versioned file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hsbench.atomic import write_text
from hsbench.errors import InputError, check_format_version

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"

Scores = dict[str, float]  # the keys of `evaluate`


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
class Row:
    """One model, one seed. None means not measured."""

    model: str  # the label in tables: `tcssa`, `tcssa[depth=2]`, `tcssa (pretrained)`
    task: str
    status: str = "ok"  # ok, failed or skipped
    reason: str = ""  # why it is not ok
    base_model: str = ""  # the registered name
    options: str = ""  # KEY=VALUE, space-separated
    # network: trained here. floor, solver: no gradient training.
    # pretrained, weights, predictions: made elsewhere, so outside the equal-budget ranking.
    kind: str = "network"

    scores: Scores = field(default_factory=dict)  # of the last weights, averaged over the test scenes
    best_scores: Scores = field(default_factory=dict)  # of the weights that did best on validation scenes
    best_step: int | None = None
    floor_psnr: float | None = None  # the task's floor on the same test regions

    params: int | None = None
    madds: int | None = None
    peak_memory_mb: float | None = None
    latency_ms: float | None = None  # median
    latency_p20_ms: float | None = None
    latency_p80_ms: float | None = None
    cost_input: str = ""  # batch x bands x rows x columns of the cube that the costs are for
    madds_uncounted: str = ""  # light operations that the counter left out

    dataset: str = ""  # empty in a `profile` row
    data_digest: str = ""  # of the scenes and their split
    rgb_digest: str = ""  # of the scenes' own images, or of the response that simulated them
    generated_data: bool = False
    train_scenes: str = ""  # name:rows x columns, separated by "; "
    validation_scenes: str = ""
    test_scenes: str = ""
    scaling: str = ""
    input_source: str = ""  # where the RGB images came from, or the mask, step and noise
    protocol: str = ""

    preset: str = ""
    steps: int | None = None
    batch_size: int | None = None
    micro_batch: int | None = None
    patch_size: int | None = None
    lr: float | None = None
    loss: str = ""
    optimizer: str = ""
    seed: int | None = None
    world_size: int | None = None
    initial_weights: str = ""
    train_seconds: float | None = None
    data_seconds: float | None = None  # the part of train_seconds spent making batches

    device: str = ""  # the hardware's name
    dtype: str = ""
    tf32: bool = False
    backend: str = ""  # triton or reference, as resolved
    custom_kernels: bool = False  # at least one Triton kernel ran
    compiled: bool = False
    cuda_graphs: bool = False
    versions: str = ""
    command: str = ""

    published: dict[str, float | str] = field(default_factory=dict)  # quoted, never measured
    notes: list[str] = field(default_factory=list)
    scenes: list[SceneResult] = field(default_factory=list)
    curve: list[CurvePoint] = field(default_factory=list)
    preview: str = ""  # file of one reconstruction, relative to the run's folder

    @property
    def under_trained(self) -> bool:
        if self.kind in ("floor", "solver") or self.floor_psnr is None or not self.scores:
            return False
        return self.scores["psnr"] < self.floor_psnr


def save_rows(folder: Path, rows: list[Row]) -> None:
    stored = {"format_version": FORMAT_VERSION, "rows": [asdict(row) for row in rows]}
    write_text(folder / RESULTS_FILE, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")


def load_rows(folder: Path) -> list[Row]:
    path = folder / RESULTS_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no {RESULTS_FILE}; give the --out folder of run, profile or eval.")
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        check_format_version(path, stored["format_version"], FORMAT_VERSION)
        return [_row(fields) for fields in stored["rows"]]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a results file: {error}") from error


def _row(fields: dict) -> Row:
    scenes = [SceneResult(**scene) for scene in fields["scenes"]]
    curve = [CurvePoint(**point) for point in fields["curve"]]
    return Row(**{**fields, "scenes": scenes, "curve": curve})
