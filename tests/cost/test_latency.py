from types import SimpleNamespace

import pytest
import torch

from hsbench.cost import latency
from hsbench.cost.latency import measure_latency


@pytest.fixture
def work(monkeypatch):
    """A function whose calls take the given seconds on a clock that nothing else moves."""
    elapsed = []
    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: sum(elapsed)))
    return lambda seconds: lambda: elapsed.append(seconds.pop(0))


def test_a_slow_function_is_warmed_up_once_and_timed_three_times(work):
    seconds = [100, 3, 1, 2]
    assert measure_latency(work(seconds), "cpu", seconds=0.5) == pytest.approx((2000, 1400, 2600))
    assert not seconds


def test_a_quick_function_is_timed_while_the_budget_lasts(work):
    seconds = [100] + [0.25] * 20
    assert measure_latency(work(seconds), "cpu", seconds=2) == (250, 250, 250)
    assert len(seconds) == 20 - 8


def test_quantiles_are_ordered_on_the_real_clock(device):
    matrix = torch.rand(64, 64, device=device)
    median, p20, p80 = measure_latency(lambda: matrix @ matrix, device, seconds=0.01)
    assert 0 < p20 <= median <= p80
