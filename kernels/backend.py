"""An operator is its PyTorch reference and its fast forms. This module chooses which of them runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from hsbench.kernels import devices
from hsbench.kernels.devices import INTERPRETED
from hsbench.kernels.variants import describe

BACKENDS = ("auto", "triton", "numba", "reference")
OPERATORS: dict[str, "Operator"] = {}  # by name
INTERPRETER_LACKS: tuple[torch.dtype, ...] = (torch.bfloat16,) if INTERPRETED else ()

Observer = Callable[["Operator", str, tuple[Any, ...]], None]


class BackendError(RuntimeError):
    """A back end was asked for and cannot run, or gave a wrong result."""


class _ThreadState(threading.local):
    backend: str | None = None
    observer: Observer | None = None
    checks_named_backends = False


_thread = _ThreadState()
_main_thread_backend = "auto"


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Choose the kernels: `triton` or `numba`, which run or raise; `reference`; or `auto`, the device's own.

    The choice holds in this thread. The main thread's also holds in threads that have made none, such as a
    pool's workers and autograd's.
    """
    if name not in BACKENDS:
        raise ValueError(f"Unknown back end {name!r}; choose from {', '.join(BACKENDS)}.")
    previous = _thread.backend
    _choose(name)
    try:
        yield
    finally:
        _choose(previous)


def _choose(name: str | None) -> None:
    global _main_thread_backend
    _thread.backend = name
    if threading.current_thread() is threading.main_thread():
        _main_thread_backend = name or "auto"


def requested_backend() -> str:
    return _thread.backend or _main_thread_backend


def backend_for(device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The back end that takes such tensors under the current choice: `triton`, `numba` or `reference`."""
    requested = requested_backend()
    if requested != "auto":
        if reason := _obstacle(requested, device, dtype):
            raise BackendError(f"The {requested} back end {reason}.")
        return requested
    own = {"cuda": "triton", "cpu": "numba"}.get(device.type, "reference")
    portable = torch.jit.is_tracing() or _is_exporting()  # such programs must run without hsbench
    return "reference" if portable or _obstacle(own, device, dtype) else own


def _is_exporting() -> bool:
    if not torch.compiler.is_compiling():
        return False
    from hsbench.kernels import tracing

    return tracing.is_exporting()


def _obstacle(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    if backend == "reference":
        return ""
    if backend == "numba" and device.type != "cpu":
        return f"needs the CPU, not {device.type}"
    if backend == "triton" and (reason := _triton_obstacle(device)):
        return reason
    if dtype == torch.float64 or (backend == "triton" and dtype in INTERPRETER_LACKS):
        return f"cannot compute in {dtype} here; use the reference back end"
    return ""


def _triton_obstacle(device: torch.device) -> str:
    if torch.compiler.is_compiling():
        from hsbench.kernels import tracing

        return tracing.triton_obstacle(device)
    return devices.triton_obstacle(device)


def _is_transformed(args: tuple[Any, ...]) -> bool:
    """Under `torch.func` or forward-mode differentiation, which only plain PyTorch supports."""
    if torch.compiler.is_compiling() or not (
        torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    ):
        return False
    return any(
        torch.func.debug_unwrap(x, recurse=False) is not x or forward_ad.unpack_dual(x).tangent is not None
        for x in args
        if isinstance(x, Tensor)
    )


class Operator:
    """Called with the reference's arguments, of which the first is a tensor.

    `forms` gives each back end that has one a function of those arguments and then of the back end's name.
    Any other back end runs the reference. `limit` takes the arguments too, and says in words which limit of
    the fast forms they pass, if any. The other arguments are tensors or hashable.

    `auto` takes a fast form only once `selection` has found it right, and on a GPU faster.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        limit: Callable[..., str] | None = None,
        **forms: Callable[..., Any],
    ) -> None:
        self.name, self.reference, self.limit, self.forms = name, reference, limit, forms
        OPERATORS[name] = self

    def __call__(self, *args: Any) -> Any:
        backend = self._backend(args)
        if backend == "reference":
            return self.reference(*args)
        if _thread.observer is not None:
            _thread.observer(self, backend, args)
        return self.forms[backend](*args, backend)

    def form(self, backend: str) -> Callable[..., Any]:
        """One back end's form, with the reference's arguments."""
        return self.reference if backend == "reference" else partial(self.forms[backend], backend=backend)

    def _backend(self, args: tuple[Any, ...]) -> str:
        device, automatic = args[0].device, requested_backend() == "auto"
        backend = backend_for(device, args[0].dtype)
        if automatic and backend == "reference" and device.type == "cuda" and "triton" in self.forms:
            _report_obstacle(device)
        if backend not in self.forms or (automatic and _is_transformed(args)):
            return "reference"
        if self.limit is not None and (passed := self.limit(*args)):
            if automatic:
                return "reference"
            raise ValueError(f"{self.name}'s {backend} kernels take {passed}; use the reference back end.")
        if automatic or _thread.checks_named_backends:
            return backend if self._is_approved(backend, describe(args), device, automatic) else "reference"
        return backend

    def _is_approved(self, *call: Any) -> bool:
        if torch.compiler.is_compiling():
            from hsbench.kernels import tracing

            return tracing.approves(self.name, *call)
        return _selection().approves(self, *call)


@cache
def _selection() -> Any:
    return import_module("hsbench.kernels.selection")  # which imports this module


def _report_obstacle(device: torch.device) -> None:
    if not torch.compiler.is_compiling() and (reason := devices.triton_obstacle(device)):
        _selection().report(f"The triton back end {reason}, so the reference runs in its place.")


@contextmanager
def checking_named_backends() -> Iterator[None]:
    """In this thread, have `selection` check the kernels of a back end asked for by name, as for `auto`."""
    previous, _thread.checks_named_backends = _thread.checks_named_backends, True
    try:
        yield
    finally:
        _thread.checks_named_backends = previous


@cache
def kernels_of(package: str | None, backend: str) -> Any:
    """An operator's `triton_kernels` or `numba_kernels`, imported on first use: each library loads slowly."""
    return import_module(f"{package}.{backend}_kernels")


@contextmanager
def observe_kernels(observer: Observer | None) -> Iterator[None]:
    """In this thread, call `observer(operator, backend, args)` before every fast form."""
    previous, _thread.observer = _thread.observer, observer
    try:
        yield
    finally:
        _thread.observer = previous
