"""Benchmark rows: one CSV for each hardware model, and the comparison of two runs."""

import re
from dataclasses import asdict, dataclass, fields

import pandas as pd

from hsbench.atomic import write_text

FORMAT_VERSION = 1
OURS = "hsbench"


@dataclass(frozen=True)
class Row:
    hardware: str
    work: str
    size: str
    dtype: str
    tf32: bool
    provider: str
    cuda_graphs: bool
    median_ms: float
    p20_ms: float
    p80_ms: float
    call_overhead_ms: float | None  # the host's time in one call without a graph
    peak_memory_mb: float | None
    ceiling_share: float
    versions: str

    @property
    def case(self):
        return self.work, self.size, self.dtype, self.tf32


def rows_file(folder, hardware):
    return folder / f"{re.sub(r'[^a-z0-9]+', '-', hardware.lower()).strip('-')}.csv"


def read_rows(file):
    table = pd.read_csv(file, dtype={"size": str})
    assert set(table.pop("format_version")) <= {FORMAT_VERSION}, f"{file} is in another version of the format"
    return [Row(**record) for record in table.to_dict("records")]


def store_case(file, rows):
    """Replace all of one case's rows, so that its ratios always come from one run."""
    kept = [row for row in (read_rows(file) if file.exists() else []) if row.case != rows[0].case]
    table = pd.DataFrame(map(asdict, kept + rows), columns=[field.name for field in fields(Row)])
    table.insert(0, "format_version", FORMAT_VERSION)
    write_text(file, table.to_csv(index=False, float_format="%.5g", lineterminator="\n"))


def matches(rows):
    """For each rival in one case, our row and its own, timed in the same way."""
    ours = {row.cuda_graphs: row for row in rows if row.provider == OURS}
    return {row.provider: (ours[row.cuda_graphs], row) for row in rows if row.provider != OURS}


def lost_shares(rows, stored):
    """For each rival in both runs of a case, the share of our stored speed-up that is gone.

    Today's speed-up is taken at its best, from our 20th percentile and the rival's 80th, to allow for noise.
    """
    then = matches([row for row in stored if row.case == rows[0].case])
    speed_ups = {name: rival.median_ms / ours.median_ms for name, (ours, rival) in then.items()}
    return {
        name: 1 - rival.p80_ms / ours.p20_ms / speed_ups[name]
        for name, (ours, rival) in matches(rows).items()
        if name in speed_ups
    }
