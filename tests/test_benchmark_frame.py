import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from support import benchmark_timing
from support.benchmark_rows import Row, lost_shares, read_rows, rows_file, store_case
from support.benchmarks import Race


def row(provider, ms, work="cssa", cuda_graphs=True):
    return Row(
        "GPU", work, "1×31", "bfloat16", False, provider, cuda_graphs, ms, ms, ms, 0.5, 2.0, 0.25, "a, b"
    )


STORED = [row("hsbench", 1), row("eager", 10), row("compile", 3), row("hsbench", 9, "other")]


def test_only_a_fall_in_the_ratio_is_a_loss():
    slower_machine = [row("hsbench", 2), row("eager", 20), row("compile", 6)]
    assert lost_shares(slower_machine, STORED) == {"eager": 0, "compile": 0}
    slower_kernel = [row("hsbench", 2), row("eager", 10), row("compile", 3)]
    assert lost_shares(slower_kernel, STORED) == {"eager": 0.5, "compile": 0.5}
    better_rival = [row("hsbench", 1), row("eager", 10), row("compile", 1.5)]
    assert lost_shares(better_rival, STORED) == {"eager": 0, "compile": 0.5}


def test_noise_and_new_cases_are_no_loss():
    noisy = [replace(row("hsbench", 2), p20_ms=1), row("eager", 10), row("new rival", 1)]
    assert lost_shares(noisy, STORED) == {"eager": 0}
    assert lost_shares([row("hsbench", 5, "new"), row("eager", 1, "new")], STORED) == {}


def test_a_rival_without_a_graph_meets_ours_without_one():
    rows = [row("hsbench", 1), row("hsbench", 4, cuda_graphs=False), row("cupy", 8, cuda_graphs=False)]
    assert lost_shares([row("hsbench", 3), *rows[1:]], rows) == {"cupy": 0}


def test_storing_a_case_replaces_it_whole_and_keeps_the_others(tmp_path):
    file = rows_file(tmp_path, "NVIDIA H100 80GB HBM3")
    for rows in (STORED[:3], STORED[3:], [row("hsbench", 2)]):
        store_case(file, rows)
    assert file.name == "nvidia-h100-80gb-hbm3.csv"
    assert read_rows(file) == [STORED[3], row("hsbench", 2)]


@pytest.mark.parametrize(
    ("ours", "message"),
    [(lambda x: 1.001 * x.sin(), "output"), (lambda x: x.sin() + x - x.detach(), "first gradient")],
)
def test_a_wrong_result_is_not_timed(ours, message, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark_timing, "copied_bytes_per_ms", lambda device: 1)
    with pytest.raises(AssertionError, match=f"hsbench is wrong.*{message}"):
        Race(torch.device("cpu"), tmp_path)("sine", "9", ours, torch.rand(9), backward=True, eager=torch.sin)
    assert list(tmp_path.iterdir()) == []


def test_a_stopped_session_is_carried_on_and_remembers_failures(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from support.resuming import Resume\n"
        "def pytest_configure(config): config.pluginmanager.register(Resume(config.rootpath / 'journal'))\n"
    )
    (tmp_path / "test_parts.py").write_text(
        "def test_fails(): print('<fails>'); assert False\n"
        "def test_never_ends(): print('<stopped>'); raise KeyboardInterrupt\n"
        "def test_passes(): print('<passes>')\n"
    )
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-qs", "--tb=no"]
    parts = [
        subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        for _ in range(4)
    ]
    assert [part.returncode for part in parts] == [2, 2, 2, 1]
    assert [sum(f"<{name}>" in part.stdout for part in parts) for name in ("fails", "stopped", "passes")] == [
        1,
        3,
        1,
    ]
    assert "test_never_ends" in parts[-1].stdout
