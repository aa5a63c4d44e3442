"""Time per call, as a median and its spread."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

FEWEST_REPEATS = 3
MOST_REPEATS = 1000
WARM_UP_SHARE = 0.2  # of the time budget


class Latency(NamedTuple):
    median_ms: float
    p20_ms: float
    p80_ms: float


def measure_latency(function: Callable[[], object], device: torch.device | str, seconds: float) -> Latency:
    """Warm `function` up, then time it at least three times, and again for as long as `seconds` lasts.

    Every call starts on an idle device, so its time includes launching the kernels, as a user would wait.
    """
    device = torch.device(device)
    time_call = _cuda_ms if device.type == "cuda" else _cpu_ms

    def repeat(fewest: int, budget: float) -> list[float]:
        deadline = time.perf_counter() + budget
        times: list[float] = []
        while len(times) < fewest or (time.perf_counter() < deadline and len(times) < MOST_REPEATS):
            times.append(time_call(function, device))
        return times

    repeat(1, WARM_UP_SHARE * seconds)
    return Latency(*np.percentile(repeat(FEWEST_REPEATS, seconds), (50, 20, 80)).tolist())


def _cpu_ms(function: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def _cuda_ms(function: Callable[[], object], device: torch.device) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream = torch.cuda.current_stream(device)
    torch.cuda.synchronize(device)
    start.record(stream)
    function()
    end.record(stream)
    end.synchronize()
    return start.elapsed_time(end)
