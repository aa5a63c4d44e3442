"""Slow decisions, such as a kernel's check: cached for each device, and stored with runs."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import platformdirs
import torch

from hsbench.kernels.devices import INTERPRETED

FORMAT_VERSION = 1


class Ledger:
    """A file of questions and answers, one to a line, that is only appended to.

    The first answer to a question stands, so processes that share the file agree without a lock.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._answers: dict[str, Any] = {}

    def settle[T](self, question: str, decide: Callable[[], T]) -> T:
        if question not in self._answers:
            self._read()
        if question not in self._answers:
            answer = decide()
            self._append({"format_version": FORMAT_VERSION, "question": question, "answer": answer})
            self._read()
            self._answers.setdefault(question, answer)
        return self._answers[question]

    def _append(self, entry: dict[str, Any]) -> None:
        with suppress(OSError):  # with nowhere to write, each process decides for itself
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                file.write(f"\n{json.dumps(entry)}".encode())  # the newline ends a line that was cut short

    def _read(self) -> None:
        with suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    self._answers.setdefault(entry["question"], entry["answer"])


def cache_folder() -> Path:
    return Path(os.environ.get("HSBENCH_CACHE") or platformdirs.user_cache_dir("hsbench")).expanduser()


@cache
def device_ledger(device: torch.device, backend: str) -> Ledger:
    """The cache. Another model of device, another library version or an edited kernel starts a new one."""
    on_gpu = device.type == "cuda"
    hardware = torch.cuda.get_device_name(device) if on_gpu else sorted(torch.cpu.get_capabilities().items())
    versions = torch.__version__, torch.version.cuda, import_module(backend).__version__
    digest = hashlib.sha256(repr((hardware, versions, INTERPRETED)).encode())
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return Ledger(cache_folder() / "kernels" / f"{backend}-{digest.hexdigest()[:12]}.jsonl")


_run_ledgers: list[Ledger] = []  # for every thread, since autograd's launch kernels too


@contextmanager
def storing_choices(path: Path) -> Iterator[None]:
    _run_ledgers.append(ledger := Ledger(path))
    try:
        yield
    finally:
        _run_ledgers.remove(ledger)


def as_stored[T](question: str, decide: Callable[[], T]) -> T:
    """The answer that the current run gave before it was interrupted; or `decide`'s, which it then stores."""
    for ledger in _run_ledgers:
        decide = partial(ledger.settle, question, decide)
    return decide()
