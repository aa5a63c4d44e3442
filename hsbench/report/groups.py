"""Which rows may share a table, and which are seeds of one model."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from statistics import fmean

from hsbench.results import Row

# Rows that differ in any of these never share a table.
CONDITIONS = (
    "task",
    "dataset",
    "data_digest",
    "rgb_digest",
    "generated_data",
    "scaling",
    "input_source",
    "protocol",
    "self_ensemble",
    "folds",
    "device",
    "preset",
)
ARITHMETIC = ("dtype", "tf32")
MADE_ELSEWHERE = ("pretrained", "weights", "predictions")


def execution_mode(row: Row) -> str:
    used = {"kernels": row.custom_kernels, "compile": row.compiled, "graphs": row.cuda_graphs}
    return "+".join(name for name, is_used in used.items() if is_used) or "eager"


def precision(dtype: str, tf32: bool) -> str:
    return f"{dtype} with TF32" if tf32 else dtype


@dataclass(eq=False)
class Entry:
    """One line of a table: a model's rows that differ in their seed alone."""

    label: str
    rows: list[Row]
    rank: int | None = None
    is_renamed: bool = False  # by the user

    @property
    def row(self) -> Row:
        return self.rows[0]

    @property
    def competes(self) -> bool:
        return self.row.status == "ok" and self.row.kind not in MADE_ELSEWHERE

    @property
    def under_trained(self) -> bool:
        return any(row.under_trained for row in self.rows)

    def values(self, read: Callable[[Row], float | None]) -> list[float]:
        return [value for row in self.rows if (value := read(row)) is not None]

    def mean(self, read: Callable[[Row], float | None]) -> float | None:
        values = self.values(read)
        return fmean(values) if values else None

    @property
    def psnr(self) -> float | None:
        psnr = self.mean(lambda row: row.scores.get("psnr"))
        return None if psnr is None or math.isnan(psnr) else psnr


@dataclass
class Group:
    """Entries that may be compared with each other."""

    name: str  # unique in a report, and safe in a file name
    row: Row  # speaks for the conditions and the budget
    entries: list[Entry]
    is_for_print: bool = False  # for LaTeX and figures

    @property
    def contenders(self) -> list[Entry]:
        """Those whose best values are marked: in print also those of an `eval`, which ranks nothing."""
        if self.is_for_print and not self.row.preset:
            return [entry for entry in self.entries if entry.psnr is not None]
        return [entry for entry in self.entries if entry.rank]

    @property
    def worst_first(self) -> list[Entry]:
        """As papers order a figure's columns, which puts the best beside the truth."""
        return sorted(self.entries, key=lambda entry: entry.psnr or 0)

    @property
    def is_profile(self) -> bool:
        return not self.row.dataset

    @property
    def floor(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.row.kind == "floor" and entry.row.scores), None)

    @property
    def is_ranked(self) -> bool:
        return self.row.preset not in ("", "smoke") and any(entry.row.scores for entry in self.entries)


def partition[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Items with equal keys, in order of first appearance."""
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def group_rows(rows: Sequence[Row]) -> list[Group]:
    rows = [_without_scores(row) if row.test_crop else row for row in rows]
    tables = _tables([row for row in rows if row.kind != "predictions"])
    alone: list[Row] = []
    for row in (row for row in rows if row.kind == "predictions"):
        for members in [members for speaker, members in tables if _may_join(row, speaker)] or [alone]:
            members.append(row)

    groups = []
    uses: Counter[str] = Counter()
    for speaker, members in tables + _tables(alone):
        words = re.findall(r"[a-z0-9]+", f"{speaker.task} {speaker.dataset[-40:] or 'profile'}".lower())
        name = "-".join(words)
        uses[name] += 1
        group = Group(name if uses[name] == 1 else f"{name}--{uses[name]}", speaker, _entries(members))
        put_in_order(group)
        groups.append(group)
    return groups


def _without_scores(row: Row) -> Row:
    """What a few steps of training score on a crop means nothing, so it stays in the CSV files."""
    return replace(row, scores={}, best_scores={}, scenes=[], curve=[], preview="")


def _tables(rows: list[Row]) -> list[tuple[Row, list[Row]]]:
    """For each table, the row that speaks for it and all of its rows."""
    alike = partition(rows, lambda row: _fields(row, CONDITIONS))
    return [table for same in alike for table in _split_by_terms(same)]


def _may_join(predictions: Row, speaker: Row) -> bool:
    """Another tool's training and hardware are unknown, so the test alone decides. Empty means not stated."""
    test = ("task", "dataset", "test_scenes", "protocol", "noise")
    stated = [_fields(row, ("test_digest", "input_source")) for row in (predictions, speaker)]
    return _fields(predictions, test) == _fields(speaker, test) and all(
        ours == theirs for ours, theirs in zip(*stated, strict=True) if ours and theirs
    )


def _fields(row: Row, names: Sequence[str]) -> tuple:
    return tuple(getattr(row, name) for name in names)


def terms(row: Row) -> tuple:
    """The arithmetic and the budget, which the networks of one table share."""
    if not row.dataset:
        return _fields(row, (*ARITHMETIC, "cost_input"))
    if row.preset in ("paper", "smoke", ""):  # each model has a budget of its own, and the report says so
        return _fields(row, ARITHMETIC)
    step = (None, None) if row.minutes else (row.batch_size, row.patch_size)  # equal time is fair to any
    return *_fields(row, ARITHMETIC), _length(row), *step


def _length(row: Row) -> str:
    return f"{row.minutes:g} minutes" if row.minutes else f"{row.steps} steps"


def _split_by_terms(rows: list[Row]) -> list[tuple[Row, list[Row]]]:
    """Finished networks define the tables. A floor or a failure joins those whose terms it matches best."""

    def defines(row: Row) -> bool:
        return row.status == "ok" and (row.kind == "network" or not row.dataset)

    def likeness(row: Row, other: Row) -> int:
        return sum(ours == theirs for ours, theirs in zip(terms(row), terms(other), strict=True))

    speakers = [alike[0] for alike in partition(filter(defines, rows), terms)] or rows[:1]
    closest = [max(likeness(row, speaker) for speaker in speakers) for row in rows]
    return [
        (speaker, [row for row, best in zip(rows, closest, strict=True) if likeness(row, speaker) == best])
        for speaker in speakers
    ]


def _variant(row: Row) -> tuple[str, ...]:
    """What can tell two lines of one model apart, in the words that their labels use."""
    return (
        execution_mode(row),
        precision(row.dtype, row.tf32),
        _length(row),
        f"batch {row.batch_size}",
        f"patch {row.patch_size}",
        "lr chosen" if row.lr_tried else f"lr {row.lr}",
        row.loss,
        row.optimizer,
        f"clip {row.clip}",
        f"ema {row.ema}",
        row.options,
        row.kind,
        row.model_source and f"source {row.model_source[:6]}",
        f"from {row.initial_weights or 'scratch'}",
    )


def _entries(rows: list[Row]) -> list[Entry]:
    entries: list[Entry] = []
    for alike in partition(rows, lambda row: (row.model, row.status, _variant(row))):
        # A result that two runs share counts once. Another result for one seed is a line of its own.
        distinct = [
            same[0] for same in partition(alike, lambda row: (row.seed, repr(row.scores or row.latency_ms)))
        ]
        repeats = zip_longest(*partition(distinct, lambda row: row.seed))
        entries += [Entry(alike[0].model, [row for row in seeds if row]) for seeds in repeats]

    for namesakes in partition((e for e in entries if e.row.status == "ok"), lambda entry: entry.label):
        variants = [_variant(entry.row) for entry in namesakes]
        differs = [len(set(words)) > 1 for words in zip(*variants, strict=True)]
        for index, (entry, variant) in enumerate(zip(namesakes, variants, strict=True)):
            words = [word for word in compress(variant, differs) if word]
            if variants.count(variant) > 1:
                words.append(f"run {variants[: index + 1].count(variant)}")
            entry.label += f" ({', '.join(words)})" if words else ""
    return entries


def put_in_order(group: Group) -> None:
    """Competitors, then rows made elsewhere, then failures; by PSNR only where that means something."""
    if group.row.preset != "smoke":
        group.entries.sort(key=lambda entry: math.inf if entry.psnr is None else -entry.psnr)
    group.entries.sort(key=lambda entry: (entry.row.status != "ok", not entry.competes))
    if group.is_ranked:
        scored = [entry for entry in group.entries if entry.competes and entry.psnr is not None]
        psnrs = [entry.psnr for entry in scored]
        for entry in scored:
            entry.rank = psnrs.index(entry.psnr) + 1
