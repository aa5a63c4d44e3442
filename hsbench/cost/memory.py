"""The peak of the tensor memory that one call allocates."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import torch

BYTES_PER_MB = 1e6


def peak_memory_mb(function: Callable[[], object], device: torch.device | str) -> float:
    """Most memory held at once by what `function` allocates: results, temporaries and workspaces.

    Weights and inputs exist beforehand and are left out. Replaying a CUDA graph allocates nothing, so
    measure the call that the graph was captured from.
    """
    device = torch.device(device)
    gc.collect()  # old garbage that was freed during the call would lower the peak
    peak = _cuda_peak_bytes(function, device) if device.type == "cuda" else _cpu_peak_bytes(function)
    return peak / BYTES_PER_MB


def _cuda_peak_bytes(function: Callable[[], object], device: torch.device) -> int:
    function()  # cuBLAS keeps a workspace from its first use, which would be charged to the first model
    torch.cuda.reset_peak_memory_stats(device)
    # Bytes requested, because the size of the block handed out depends on what the allocator has cached.
    before = torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)
    function()
    return torch.cuda.memory_stats(device).get("requested_bytes.all.peak", 0) - before


def _cpu_peak_bytes(function: Callable[[], object]) -> int:
    with (
        _native_log_muted(),
        torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler,
    ):
        function()
    assert profiler.kineto_results is not None
    changes = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in changes), initial=0))


@contextmanager
def _native_log_muted() -> Iterator[None]:
    """The profiler's C++ side writes remarks straight to the error stream, past Python's filters."""
    with os.fdopen(os.dup(2), "wb") as original, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
