"""Options, order and fixtures of the benchmarks. support/benchmarks.py shows how to add a case."""

from pathlib import Path

import pytest
import torch

from hsbench.kernels.backend import INTERPRETED
from support.benchmark_rows import lost_shares, matches, read_rows, rows_file
from support.benchmarks import Race
from support.resuming import Resume

FOLDER = Path(__file__).parent
MOST_IMPORTANT_FIRST = ["test_cssa", "test_tcssa", "test_cassi", "test_gap_tv", "test_rdfnet"]
TOLERATED_LOSS = {"cuda": 0.10, "cpu": 0.25}  # of a stored speed-up
MEASURED = pytest.StashKey[list]()


class RecordedClock:
    """Hands times that were measured on the device to pytest-benchmark, whose own timer sees the host."""

    seconds = 0.0

    @classmethod
    def read(cls):
        return cls.seconds

    @classmethod
    def play(cls, benchmark, samples_ms):
        remaining = iter(samples_ms)

        def advance():
            cls.seconds += next(remaining) / 1000

        benchmark.pedantic(advance, rounds=len(samples_ms))


def pytest_addoption(parser):
    group = parser.getgroup("hsbench", "kernel benchmarks (name tests/benchmarks on the command line)")
    group.addoption("--rows-to", type=Path, default=Path("runs/kernels"), help="folder for the measured rows")
    group.addoption("--compare-with", type=Path, help="folder of stored rows; a lost speed-up fails")
    group.addoption(
        "--resume", type=Path, help="run tests and benchmarks, except those that this journal has"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "runs_on(device, extra): set by on_gpu and on_cpu")
    config.stash[MEASURED] = []
    stored = config.getoption("compare_with")
    if stored and stored.resolve() == config.getoption("rows_to").resolve():
        raise pytest.UsageError("--rows-to would overwrite the rows of --compare-with; name another folder.")
    if config.getoption("resume"):
        config.pluginmanager.register(Resume(config.getoption("resume")))


def _rank(item):
    files, marker = [*MOST_IMPORTANT_FIRST, item.path.stem], item.get_closest_marker("runs_on")
    return marker is None or marker.kwargs["extra"], files.index(item.path.stem)


def pytest_collection_modifyitems(config, items):
    benchmarks = [item for item in items if item.path.is_relative_to(FOLDER)]
    items[:] = [item for item in items if not item.path.is_relative_to(FOLDER)]
    if not (config.getoption("benchmark_only") or config.getoption("resume")):
        config.hook.pytest_deselected(items=benchmarks)
        return
    for item in benchmarks:
        if "race" in item.fixturenames:
            item.add_marker(pytest.mark.benchmark(timer=RecordedClock.read))
    items += sorted(benchmarks, key=_rank)


@pytest.fixture
def device(request):
    device = torch.device(request.node.get_closest_marker("runs_on").args[0])
    if device.type == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU; Triton's interpreter is never timed")
    if device.type == "cuda" and INTERPRETED:
        pytest.skip("TRITON_INTERPRET is set, and the interpreter is never timed")
    return device


@pytest.fixture
def race(device, benchmark, pytestconfig):
    """Call it once in a test, with the arguments of `Race.__call__`."""
    contest = Race(device, pytestconfig.getoption("rows_to"))
    folder = pytestconfig.getoption("compare_with")
    if folder and not rows_file(folder, contest.hardware).exists():
        pytest.fail(f"{folder} has no rows for {contest.hardware}; store some with --rows-to.", pytrace=False)

    def run(*args, **options):
        try:
            rows, samples_ms = contest(*args, **options)
        except torch.OutOfMemoryError:
            pytest.skip("out of GPU memory; the rows measured until then are kept")
        RecordedClock.play(benchmark, samples_ms)
        pytestconfig.stash[MEASURED].append((contest.file, rows))
        if folder:
            losses = lost_shares(rows, read_rows(rows_file(folder, contest.hardware)))
            if not losses:
                pytest.skip(f"timed, but {folder} has no speed-up to compare it with")
            fallen = [
                f"{loss:.0%} over {rival}"
                for rival, loss in losses.items()
                if loss > TOLERATED_LOSS[device.type]
            ]
            if fallen:
                pytest.fail(
                    f"{' '.join(rows[0].case[:3])}: the speed-up fell by {', '.join(fallen)}", pytrace=False
                )

    return run


def pytest_terminal_summary(terminalreporter, config):
    if not config.stash[MEASURED]:
        return
    terminalreporter.section("speed-ups")
    for _, rows in config.stash[MEASURED]:
        ours, pairs = rows[0], matches(rows).items()
        ratios = "".join(f", {rival.median_ms / our.median_ms:.2f}× {name}" for name, (our, rival) in pairs)
        precision = "TF32" if ours.tf32 else ours.dtype
        terminalreporter.line(f"{ours.work}, {ours.size}, {precision}: {ours.median_ms:.4g} ms{ratios}")
    for file in {file for file, _ in config.stash[MEASURED]}:
        terminalreporter.line(f"Rows, table and plot: {file.with_suffix('.*')}")


def pytest_sessionfinish(session):
    for file in {file for file, _ in session.config.stash[MEASURED]}:
        from hsbench.report.kernels import write_kernel_report

        write_kernel_report(file)
