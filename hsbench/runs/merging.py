"""`report`: rebuild or merge stored runs."""

from pathlib import Path

from hsbench.errors import InputError
from hsbench.outputs import check_outputs
from hsbench.report import OUTPUT_NAMES, write_report
from hsbench.results import RESULTS_FILE
from hsbench.settings import OutputSettings


def merge_reports(runs: list[Path], output: OutputSettings) -> Path:
    """Returns the page. A run's own report derives from its rows, so rebuilding it loses nothing."""
    out = output.out or (runs[0] if len(runs) == 1 else Path("runs", "report"))
    if {run.resolve() for run in runs} != {out.resolve()} or not (out / RESULTS_FILE).exists():
        if (out / RESULTS_FILE).exists():
            raise InputError(f"{out} holds a run of its own; give another --out.")
        check_outputs([out / name for name in OUTPUT_NAMES], [], output.overwrite)
    write_report(out, runs)
    return out / "report.html"
