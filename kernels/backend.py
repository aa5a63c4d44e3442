"""The choice between an operator's Triton kernels and its PyTorch reference."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeVar

import torch

T = TypeVar("T")
Observer = Callable[[Callable[..., Any], Callable[..., Any], tuple[Any, ...]], None]

BACKENDS = ("auto", "triton", "reference")
HAS_TRITON = find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

# Process-wide, like torch's own back-end flags: autograd's threads and torch.compile both see it.
_backend = "auto"
_observer: Observer | None = None


class BackendError(RuntimeError):
    """Triton was asked for and cannot run, or gave a wrong result."""


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """`auto` is Triton on CUDA, else PyTorch; `triton` runs Triton or raises; `reference` is PyTorch."""
    global _backend
    if name not in BACKENDS:
        raise ValueError(f"Unknown back end {name!r}; choose from {', '.join(BACKENDS)}.")
    previous, _backend = _backend, name
    try:
        yield
    finally:
        _backend = previous


def uses_triton(device: torch.device, dtype: torch.dtype = torch.float32) -> bool:
    """Whether operators on such tensors run their Triton kernels under the current back end."""
    if _backend != "triton":
        return _backend == "auto" and HAS_TRITON and device.type == "cuda" and dtype != torch.float64
    if not HAS_TRITON:
        raise BackendError("The triton back end needs the triton package, which is not installed.")
    if device.type != "cuda" and not INTERPRETED:
        raise BackendError(f"The triton back end needs a CUDA device, not {device.type}.")
    if dtype == torch.float64 or (INTERPRETED and dtype == torch.bfloat16):
        raise BackendError(f"The triton back end cannot compute in {dtype} here; use the reference back end.")
    return True


def dispatch(fused: Callable[..., T], reference: Callable[..., T], *args: Any) -> T:
    """Run one of an operator's two forms, which take the same arguments. The first is a tensor."""
    if not uses_triton(args[0].device, args[0].dtype):
        return reference(*args)
    if _observer is not None:
        _observer(fused, reference, args)
    return fused(*args)


@contextmanager
def observe_kernels(observer: Observer | None) -> Iterator[None]:
    """Call `observer(fused, reference, args)` before every operator that is about to run Triton."""
    global _observer
    previous, _observer = _observer, observer
    try:
        yield
    finally:
        _observer = previous
