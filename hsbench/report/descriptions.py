"""What a report says about a group: titles, warnings, notes and how it was made."""

from collections.abc import Callable, Collection, Iterable
from statistics import fmean

from hsbench.metrics import MRAE_FLOOR, PROTOCOLS
from hsbench.report.document import Section
from hsbench.report.groups import MADE_ELSEWHERE, Entry, Group, partition, precision
from hsbench.report.quantities import significant
from hsbench.results import Row

TASKS = {"rgb": "RGB to spectrum", "cassi": "CASSI reconstruction"}
PRINTED_DATASETS = {"cave": "CAVE", "ntire2022": "NTIRE 2022", "kaist": "KAIST", "gf5": "GF5"}
SMOKE = (
    "Smoke test: this shows that everything runs, and ranks nothing. The scores shown are of whole images. "
    "For a ranking, use the preset quick or paper."
)
PRESETS = {
    "smoke": SMOKE,
    "quick": "Preset quick measures early convergence on one short budget, not each model's final accuracy.",
    "paper": "Preset paper follows each paper's own recipe, so the training budgets differ between models.",
}
GENERATED = "The scenes are generated, not captured: these scores say nothing about any real data set."
MOST_SCENES_NAMED = 40


def task_title(row: Row) -> str:
    return TASKS.get(row.task, row.task)


def heading(group: Group) -> Section:
    """The group's section, with no tables or figures yet."""
    return Section(group.name, _title(group), _subtitle(group), alerts(group))


def _title(group: Group) -> str:
    row = group.row
    if group.is_profile:
        return f"{task_title(row)}: cost"
    dataset = PRINTED_DATASETS.get(row.dataset, row.dataset) if group.is_for_print else row.dataset
    return f"{task_title(row)} on {dataset}" + (" (generated data)" if row.generated_data else "")


def _subtitle(group: Group) -> str:
    row = group.row
    has_one_budget = group.is_ranked and row.preset != "paper" and row.kind == "network" and row.steps
    parts = [
        row.preset and f"preset {row.preset}",
        _equal_budget(row) if has_one_budget else "",
        f"{row.folds}-fold cross-validation" if row.folds else "",
        row.protocol and f"protocol {row.protocol}",
        row.input_source and f"input: {row.input_source}",
        "self-ensemble" * row.self_ensemble,
        row.cost_input if group.is_profile else "",
        row.device,
        precision(row.dtype, row.tf32),
    ]
    return " · ".join(filter(None, parts))


def alerts(group: Group) -> list[str]:
    preset = "" if group.is_profile else PRESETS.get(group.row.preset, "")
    return list(filter(None, [preset, GENERATED if group.row.generated_data else ""]))


def stamp(group: Group) -> str:
    """The alerts in brief, for a figure that may travel without its report."""
    words = {"generated data": group.row.generated_data, "smoke test: not a result": SMOKE in alerts(group)}
    return " · ".join(word for word, applies in words.items() if applies)


def main_caption(group: Group, columns: Collection[str]) -> str:
    """`columns` holds the titles of the table's."""
    rows = [row for entry in group.entries for row in entry.rows]
    inputs = {row.cost_input for row in rows} - {""}
    sentences = []
    if any(row.scores for row in rows):
        sentences.append("Means over the test scenes.")
    if any(entry.rank for entry in group.entries):
        sentences.append("Ranked by PSNR.")
    sentences += about_cells(group)
    if inputs and {"MAdds", "Memory", "Latency"}.intersection(columns):
        cube = f"a cube of {inputs.pop().replace('x', '×')}" if len(inputs) == 1 else "the cube under Input"
        sentences.append(f"Costs are for {cube} (batch, bands, rows, columns).")
    if "Latency" in columns:
        sentences.append("Latency is a median.")
    return " ".join(sentences)


def about_cells(group: Group) -> list[str]:
    sentences = []
    if (count := len(group.contenders)) > 1:
        second = ", and the second underlined" * (group.is_for_print and count > 2)
        sentences.append(f"The best value of each score is in bold{second}.")
    if any(len(entry.values(lambda row: row.scores.get("psnr"))) > 1 for entry in group.entries):
        sentences.append("± is the standard deviation over seeds.")
    return sentences


def remark(entry: Entry) -> str:
    row = entry.row
    if row.status != "ok":
        return row.status
    words: list[str] = [row.kind if row.kind in ("floor", *MADE_ELSEWHERE) else ""]
    words.append("runs" if row.test_crop else "under-trained" if entry.under_trained else "")
    return ", ".join(filter(None, words))


def notes(group: Group, columns: Collection[str]) -> list[str]:
    entries = group.entries
    lines = []
    for entry in entries:
        for same in partition((row for row in entry.rows if row.status != "ok"), lambda row: row.reason):
            lines.append(f"{entry.label}{_which_seeds(same, group)} {same[0].status}: {same[0].reason}")
    if weak := _listed(entry.label for entry in entries if entry.under_trained):
        who = "Under-trained" if "Remark" in columns else f"Under-trained ({weak})"
        lines.append(f"{who}: below the floor, which needs no gradient training, on the same pixels.")
    if any(entry.row.test_crop and entry.row.status == "ok" for entry in entries):
        lines.append("Runs: it was only tried out, on small crops. Those scores are in results.csv alone.")
    lines += unequal_terms(group)
    if "Mode" in columns:
        lines.append(
            "Mode: eager is plain PyTorch, kernels is with custom Triton or Numba kernels, compile is with "
            "torch.compile, graphs is with CUDA graphs."
        )
    said = dict.fromkeys((entry.label, note) for entry in entries for row in entry.rows for note in row.notes)
    labels = {entry.label for entry in entries}
    for pairs in partition(said, lambda pair: pair[1]):
        whose = "" if len(pairs) == len(labels) else f"{_listed(label for label, _ in pairs)}: "
        lines.append(whose + pairs[0][1])
    return lines


def unequal_terms(group: Group) -> list[str]:
    """Footnotes for any table of scores: how the models' training differed, and who was trained elsewhere."""
    trained = [(e.label, row) for e in group.entries if e.competes for row in e.rows if row.steps]
    differences = []
    for name, describe in _RECIPE.items():
        kinds = partition(dict.fromkeys((label, describe(row)) for label, row in trained), lambda p: p[1])
        if len(kinds) > 1:
            values = (f"{same[0][1] or 'none'} ({_listed(label for label, _ in same)})" for same in kinds)
            differences.append(f"{name}: {'; '.join(values)}.")
    lines = [" ".join(["The training differed.", *differences])] * bool(differences)
    outside = [e.label for e in group.entries if e.row.status == "ok" and not e.competes]
    if outside and group.is_ranked:
        lines.append(f"Made elsewhere or on another budget, so outside the ranking: {', '.join(outside)}.")
    return lines


def _which_seeds(failed: list[Row], group: Group) -> str:
    has_several = len({row.seed for entry in group.entries for row in entry.rows} - {None}) > 1
    seeds = _listed(row.seed for row in failed)
    return f" (seed {seeds})" if seeds and has_several else ""


def _listed(values: Iterable[object]) -> str:
    return ", ".join(str(value) for value in values if value not in (None, ""))


def _budget(row: Row) -> str:
    length = f"{row.minutes:g} min" if row.minutes else f"{row.steps:,} steps"
    patch = f"{row.patch_size}²" if isinstance(row.patch_size, int) else row.patch_size
    return f"{length} of {row.batch_size} × {patch} patches"


def _rate(row: Row) -> str:
    if row.lr_by_fold:
        return f"{row.lr_by_fold} by fold"
    return f"{row.lr:g}" if row.lr else ""


_RECIPE: dict[str, Callable[[Row], str | float | None]] = {
    "Budget": _budget,
    "Learning rate": _rate,
    "Loss": lambda row: row.loss,
    "Optimiser": lambda row: row.optimizer,
    "Gradient clipping": lambda row: row.clip,
    "Moving average": lambda row: row.ema,
    "Initial weights": lambda row: row.initial_weights,
}


def _equal_budget(row: Row) -> str:
    return f"equal time: {row.minutes:g} min each" if row.minutes else f"equal steps: {_budget(row)}"


def _scene_list(scenes: str) -> str:
    names = [name.replace(":", " ") for name in scenes.split("; ") if name]
    more = ", … (all are in results.csv)" if len(names) > MOST_SCENES_NAMED else ""
    return f"{len(names)}: {', '.join(names[:MOST_SCENES_NAMED])}{more}" if names else ""


def _protocol(row: Row) -> str:
    known = PROTOCOLS.get(row.protocol)
    return f"{row.protocol}: {known.description}" if known else row.protocol


def _floored(row: Row) -> str:
    if not row.scenes:
        return ""
    share = fmean(scene.floored_share for scene in row.scenes)
    return f"{MRAE_FLOOR:g} stands in for {significant(100 * share, 2)}% of target values"


def _training(row: Row) -> str:
    if not row.steps:
        return ""
    parts = [
        _budget(row),
        row.lr and f"learning rate {_rate(row)}" + (row.lr_tried and f" (tried: {row.lr_tried})"),
        row.loss and f"loss {row.loss}",
        row.optimizer and f"optimiser {row.optimizer}",
        row.clip and f"gradients clipped to {row.clip:g}",
        row.ema and f"moving average {row.ema:g}",
        f"micro-batch {row.micro_batch}" if row.micro_batch not in (None, row.batch_size) else "",
        f"{row.world_size} processes" if row.world_size not in (None, 1) else "",
        row.initial_weights and f"from {row.initial_weights}",
    ]
    return _listed(parts)


_FACTS: dict[str, Callable[[Row], str]] = {
    "Data set": lambda row: _listed([row.dataset, row.data_digest and f"digest {row.data_digest[:12]}"]),
    "Test scenes": lambda row: _scene_list(row.test_scenes),
    "Scored at": lambda row: _listed(dict.fromkeys(scene.size for scene in row.scenes[:MOST_SCENES_NAMED])),
    "Validation scenes": lambda row: _scene_list(row.validation_scenes),
    "Training scenes": lambda row: _scene_list(row.train_scenes),
    "Scaling": lambda row: row.scaling,
    "Input": lambda row: row.input_source,
    "Protocol": _protocol,
    "MRAE's least divisor": _floored,
    "Training": _training,
    "Device": lambda row: row.device,
    "Precision": lambda row: row.dtype and f"{row.dtype}, TF32 {'on' if row.tf32 else 'off'}",
    "Back end": lambda row: row.backend,
    "Not in MAdds": lambda row: row.madds_uncounted,
    "Versions": lambda row: row.versions,
}


def facts(group: Group) -> dict[str, list[str]]:
    """Each fact once. Where models differ in one, its lines name them."""
    entries = [entry for entry in group.entries if entry.row.status == "ok"] or group.entries
    said = {
        name: [(entry.label, describe(row)) for entry in entries for row in entry.rows]
        for name, describe in _FACTS.items()
    }
    if not group.is_profile:
        said["Seeds"] = [(entry.label, _listed(row.seed for row in entry.rows)) for entry in entries]
    found = {}
    for name, pairs in said.items():
        kinds = partition(dict.fromkeys(pair for pair in pairs if pair[1]), lambda pair: pair[1])
        if len(kinds) == 1:
            found[name] = [kinds[0][0][1]]
        elif kinds:
            found[name] = [f"{_listed(label for label, _ in same)}: {same[0][1]}" for same in kinds]
    times = [(entry.label, entry.mean(lambda row: row.train_seconds)) for entry in entries]
    if spent := _listed(f"{label} {significant(seconds)} s" for label, seconds in times if seconds):
        found["Training time"] = [spent]
    return found
