"""Device time with a cold L2 cache, the host's share of a call, and the hardware's measured ceilings."""

import statistics
import time
from functools import cache

import torch

from hsbench.kernels.graphs import capture

SECONDS = 0.4  # of timed calls for each provider
FEWEST_CALLS, MOST_CALLS = 5, 300


def _host_ms(call):
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def _device_ms(call, count):
    # Reading evicts the cache without leaving dirty lines for the timed call to write back. It also keeps
    # the device busy while the host queues the call, so that the events enclose device work alone.
    evictor = torch.zeros(2 * torch.cuda.get_device_properties().L2_cache_size, device="cuda")  # 8 × L2
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        evictor.sum()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def sample_ms(call, device, cuda_graphs):
    """The times of repeated calls, after a warm-up."""

    def run():
        call()  # with no result, a replay has nothing to copy out

    def times(count):
        return _device_ms(timed, count) if device.type == "cuda" else [_host_ms(timed) for _ in range(count)]

    timed = capture(run) if cuda_graphs else run
    warm_up = times(2 if device.type == "cuda" else 1)[-1]
    return times(max(FEWEST_CALLS, min(MOST_CALLS, int(1000 * SECONDS / warm_up))))


def call_overhead_ms(call):
    """How long the host takes to queue one call on an idle GPU."""
    times = []
    for _ in range(2 * FEWEST_CALLS + 1):
        torch.cuda.synchronize()
        times.append(_host_ms(call))
    return statistics.median(times)


@cache
def copied_bytes_per_ms(device):
    """Bytes read plus bytes written, between buffers far larger than any cache."""
    source = torch.rand(2**28 if device.type == "cuda" else 2**26, device=device)
    target = torch.zeros_like(source)
    return 2 * source.nbytes / statistics.median(sample_ms(lambda: target.copy_(source), device, False))


@cache
def multiply_adds_per_ms(device, dtype, tf32):
    """Of one large matrix product."""
    assert torch.backends.cuda.matmul.allow_tf32 == tf32
    side = 8192 if device.type == "cuda" else 1024
    a, b = torch.randn(2, side, side, device=device, dtype=dtype)
    return side**3 / statistics.median(sample_ms(lambda: a @ b, device, False))
