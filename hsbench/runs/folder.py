"""A run's output folder: one owner at a time, one set of settings for good."""

import hashlib
import inspect
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hsbench.atomic import STAGING_PREFIX, write_text
from hsbench.errors import InputError, check_format_version
from hsbench.models.factory import Choice
from hsbench.report import OUTPUT_NAMES, write_csv_files
from hsbench.report.previews import save_preview
from hsbench.results import RESULTS_FILE, Row, load_rows, save_rows
from hsbench.settings import OutputSettings

FORMAT_VERSION = 1
MANIFEST = "run.json"
_WRITTEN = (RESULTS_FILE, "weights", "previews", "pictures", *OUTPUT_NAMES)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def file_name(label: str) -> str:
    """A portable name, different for different labels."""
    plain = re.sub(r"[^a-z0-9_=-]+", "-", label.lower()).strip("-")[:80]
    return plain if plain == label else f"{plain}-{digest(label)[:6]}"


def model_identity(choice: Choice) -> str:
    """What else a model's results depend on, beside its label: its weights, and a user's source file."""
    parts = [f"weights {file_digest(choice.weights.path)}"] if choice.weights else []
    if not choice.spec.built_in:
        parts.append(f"source {file_digest(Path(inspect.getfile(choice.spec.definition)))}")
    return ", ".join(parts)


class RunFolder:
    """`settings` are all that the results depend on. A later command may add entries, but not change one."""

    def __init__(self, output: OutputSettings, name: str, settings: dict[str, Any]) -> None:
        self.settings = json.loads(json.dumps(settings, default=str))
        self.path = output.out or Path("runs", f"{file_name(name)}-{digest(self.settings)[:8]}")
        self.overwrite = output.overwrite

    @contextmanager
    def claim(self) -> Iterator[None]:
        if self.path.is_file():
            raise InputError(f"--out {self.path} is a file; give a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")  # the system releases it however the process ends
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another hsbench process is using {self.path}; wait, or give another --out."
            ) from None
        try:
            self._adopt()
            yield
        finally:
            lock.release()

    def _adopt(self) -> None:
        manifest = self.path / MANIFEST
        present = [self.path / name for name in _WRITTEN if (self.path / name).exists()]
        stored: dict[str, Any] = {}
        if not manifest.exists():
            if present:  # not ours to delete, even with --overwrite
                raise InputError(f"{present[0]} exists and is not from an hsbench run; give another --out.")
        elif self.overwrite:
            for path in present:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        else:
            stored = self._stored_settings(manifest)
        for key, value in self.settings.items():
            if stored.get(key, value) != value:
                raise InputError(
                    f"{self.path} holds a run with other settings ({key}: {stored[key]}, now {value}); "
                    "give another --out, or --overwrite to discard that run."
                )
        for leftover in list(self.path.rglob(f"{STAGING_PREFIX}*")):  # of a killed process
            shutil.rmtree(leftover)
        content = {"format_version": FORMAT_VERSION, "settings": stored | self.settings}
        write_text(manifest, json.dumps(content, indent=1) + "\n")

    @staticmethod
    def _stored_settings(manifest: Path) -> dict[str, Any]:
        try:
            stored = json.loads(manifest.read_text(encoding="utf-8-sig"))
            found, settings = stored["format_version"], stored["settings"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{manifest} is damaged; give another --out, or --overwrite.") from error
        check_format_version(manifest, found, FORMAT_VERSION)
        return settings

    def weights_folder(self, label: str, seed: int | None) -> Path:
        return self.path / "weights" / file_name(label) / ("" if seed is None else f"seed-{seed}")

    def add_preview(
        self, row: Row, scene: str, prediction: np.ndarray, truth: np.ndarray | None, wavelengths: Any
    ) -> None:
        row.preview = f"previews/{file_name(row.model)}.npz"
        save_preview(self.path / row.preview, scene, prediction, truth, wavelengths)

    def rows(self) -> list[Row]:
        return load_rows(self.path) if (self.path / RESULTS_FILE).exists() else []

    def finished(self, row: Row) -> Row | None:
        return next((old for old in self.rows() if _key(old) == _key(row) and old.status == "ok"), None)

    def store(self, row: Row) -> None:
        # A model that failed to build has no seed, so a later attempt would not replace its row.
        unbuilt = (row.model, None, row.backend)
        kept = [old for old in self.rows() if old.status != "failed" or _key(old) != unbuilt]
        rows = list({_key(each): each for each in [*kept, row]}.values())
        save_rows(self.path, rows)
        write_csv_files(self.path, rows)


def _key(row: Row) -> tuple[object, ...]:
    return row.model, row.seed, row.backend
