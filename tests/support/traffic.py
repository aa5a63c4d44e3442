"""Count launches, memory traffic and peak memory with no GPU, on meta tensors of any size.

    model, rgb = create_model("tcssa").to("meta"), torch.empty(1, 3, 512, 512, device="meta")
    fused, eager = (count_traffic(lambda: model(rgb), backend) for backend in ("triton", "reference"))

A launch is a Triton kernel, or a PyTorch operator that touches memory. It is charged each of its arguments
and results once. That is a model, not a measurement: it knows nothing of caches, of a kernel that reads part
of an argument or reads it twice, or of the launches and workspaces inside cuDNN and cuBLAS.
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hsbench.kernels import use_backend
from support.compiling import recorded_launches


@dataclass
class Traffic:
    launches: Counter = field(default_factory=Counter)  # by the name of the kernel or operator
    bytes: Counter = field(default_factory=Counter)
    peak_bytes: int = 0  # of tensors that the call allocated

    def add(self, name, values):
        self.launches[name] += 1
        self.bytes[name] += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in _tensors(values))

    def __str__(self):
        moved, peak = self.bytes.total() / 1e9, self.peak_bytes / 1e6
        return f"{self.launches.total()} launches, {moved:.2f} GB moved, {peak:.0f} MB at the peak"


def _tensors(values):
    return {id(x): x for x in tree_leaves(values) if isinstance(x, torch.Tensor)}.values()


class _Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.traffic, self.kernels, self.live_bytes = Traffic(), [], 0

    def collect_kernels(self):
        """Also lets go of their arguments, which would otherwise count as live."""
        while self.kernels:
            launch = self.kernels.pop()
            self.traffic.add(f"{launch.kernel.fn.__module__}.{launch.name}", launch.arguments)

    def _grow(self, size):
        self.live_bytes += size
        self.traffic.peak_bytes = max(self.traffic.peak_bytes, self.live_bytes)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.collect_kernels()
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        if name == "convolution" and args[0].is_contiguous(memory_format=torch.channels_last):
            result = result.contiguous(memory_format=torch.channels_last)  # as cuDNN does, and meta does not
        known = {x.untyped_storage() for x in _tensors([args, kwargs])}
        allocated = {x.untyped_storage() for x in _tensors(result)} - known
        if "empty" not in name and (allocated or operator._schema.is_mutable):
            reads_nothing = name.startswith("new_") or name.endswith("_like")
            self.traffic.add(name, result if reads_nothing else [args, kwargs, result])
        for storage in allocated:
            self._grow(storage.nbytes())
            weakref.finalize(storage, self._grow, -storage.nbytes())
        return result


def count_traffic(call, backend):
    """What `call()` launches on the `triton` or the `reference` back end. No kernel runs."""
    with _Counting() as counting:
        if backend == "triton":
            with recorded_launches() as counting.kernels:
                call()
        else:
            with use_backend(backend):
                call()
    counting.collect_kernels()
    return counting.traffic
