"""Whether a kernel may run: before its first use on each variant, it is checked and, on a GPU, timed."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from hsbench.kernels import devices
from hsbench.kernels.backend import BackendError, Operator, checking_named_backends, use_backend
from hsbench.kernels.decisions import as_stored, device_ledger, storing_choices
from hsbench.kernels.tuning import standing_in_for
from hsbench.kernels.variants import Variant
from hsbench.kernels.verify import Form, crash, disagreement, refusal

# The most elements in a map that is checked, and its least batch, rows and columns. The float64 references
# take about 1 kB an element. On a GPU, fewer rows would select other code.
CHECKED_SIZE = {"cuda": (2**20, (2, 65, 17)), "cpu": (2**16, (2, 9, 17))}
# Larger maps are timed at this size, where both forms have long been bound by the GPU alone.
MOST_TIMED_ELEMENTS = 2**25
BYTES_PER_TIMED_ELEMENT = 512  # twice what cssa's reference takes, with its gradients, in float32
SLOWER = "is slower than the reference on this GPU"


@dataclass
class Choices:
    """What the operators did within `choosing_kernels`."""

    announce: Callable[[str], None]
    ran: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # on each kernel that gave way to the reference
    has_announced_wait: bool = False

    @property
    def used(self) -> bool:
        return bool(self.ran)


class _ThreadState(threading.local):
    choices: Choices | None = None


_thread = _ThreadState()


@contextmanager
def choosing_kernels(announce: Callable[[str], None], record: Path | None = None) -> Iterator[Choices]:
    """Report this thread's choices, in place of warnings, and check a back end asked for by name too.

    Choices are stored in `record`, and those that are there already are made again.
    """
    previous, _thread.choices = _thread.choices, Choices(announce)
    with ExitStack() as stack:
        stack.callback(setattr, _thread, "choices", previous)
        stack.enter_context(checking_named_backends())
        if record:
            stack.enter_context(storing_choices(record))
            _objection.cache_clear()
            stack.callback(_objection.cache_clear)
        yield _thread.choices


def approves(
    operator: Operator, backend: str, arguments: tuple[Any, ...], device: torch.device, automatic: bool
) -> bool:
    """Whether `auto` takes this form for arguments so described. A back end asked for by name raises."""
    autocast = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
    tf32 = device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    try:
        objection = _objection(operator, backend, automatic, arguments, device, autocast, tf32)
    except devices.CapturingError:
        return not automatic
    if not objection:
        if _thread.choices:
            _thread.choices.ran.add(operator.name)
        return True
    if not automatic:
        raise BackendError(refusal(operator.name, backend, objection))
    if _thread.choices or objection != SLOWER:
        report(f"The {backend} kernel for {operator.name} {objection}, so the reference runs in its place.")
    return False


def report(note: str) -> None:
    if _thread.choices is None:
        warnings.warn(note, RuntimeWarning, stacklevel=1)  # one place, so Python shows each note once
    elif note not in _thread.choices.notes:
        _thread.choices.notes.append(note)
        _thread.choices.announce(note)


@lru_cache(maxsize=4096)
def _objection(operator: Operator, backend: str, automatic: bool, *call: Any) -> str:
    variant = Variant(*call)
    subject, ledger = f"{operator.name}: {variant.label()}", device_ledger(variant.device, backend)

    def cached[T](topic: str, examine: Callable[[Form, Form, Variant], T]) -> T:
        work = partial(examine, operator.form(backend), operator.reference, variant)
        return ledger.settle(f"{topic} {subject}", partial(_in_isolation, work, variant))

    try:
        fault = cached("check", _fault)
    except Exception as error:
        if isinstance(error, devices.CapturingError) or devices.is_out_of_memory(error):
            raise
        fault = crash(error)  # not cached: the cause may be a missing compiler or a full disk
    if not automatic:
        return fault

    def choose() -> str:
        if fault or not devices.can_be_timed(variant.device):
            return fault
        return SLOWER if cached("speed-up", _speed_up) < 1 else ""

    return as_stored(f"give way {subject}", choose) or fault


def _in_isolation[T](work: Callable[[], T], variant: Variant) -> T:
    """In a new thread, out of reach of the caller's inference mode, profilers, checkpointing and the like."""
    device, choices = variant.device, _thread.choices
    devices.refuse_capture(device)
    if choices and devices.can_be_timed(device) and not choices.has_announced_wait:
        choices.has_announced_wait = True
        choices.announce("Compiling, checking and tuning kernels for this GPU. The outcome is cached.")

    def run() -> T:
        with (
            use_backend("reference"),
            torch.cuda.device(device if device.type == "cuda" else -1),
            torch.autocast(device.type, variant.autocast, variant.autocast is not None, cache_enabled=False),
            torch.autograd.set_multithreading_enabled(False),  # the caller may be autograd's own thread
        ):
            return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def _fault(kernel: Form, reference: Form, variant: Variant) -> str:
    arguments = _sample(reference, variant, CHECKED_SIZE[variant.device.type][0])
    try:
        if devices.can_be_timed(variant.device):  # so that launches are tuned at their real size
            _pass(kernel, _timed_sample(reference, variant))
            torch.cuda.synchronize(variant.device)
        with standing_in_for(variant.pixels):
            return disagreement(kernel, reference, arguments)
    except torch.AcceleratorError as error:
        if devices.is_out_of_memory(error):
            raise
        return crash(
            error
        )  # cached: an illegal access ends this process's use of the GPU, but not the next's


def _speed_up(kernel: Form, reference: Form, variant: Variant) -> float:
    arguments = _timed_sample(reference, variant)
    ours, plain = (
        devices.seconds_per_call(partial(_pass, form, arguments), variant.device)
        for form in (kernel, reference)
    )
    return round(plain / ours, 3)


def _pass(form: Form, arguments: tuple[Any, ...]) -> None:
    """Forward, and backward if the real call records gradients."""
    outputs = [x for x in tree_leaves(form(*arguments)) if isinstance(x, Tensor) and x.requires_grad]
    inputs = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
    if outputs:
        with torch.autocast(outputs[0].device.type, enabled=False):
            torch.autograd.grad(outputs, inputs, [x.detach() for x in outputs], allow_unused=True)


def _timed_sample(reference: Form, variant: Variant) -> tuple[Any, ...]:
    elements = devices.free_bytes(variant.device) // BYTES_PER_TIMED_ELEMENT
    return _sample(reference, variant, min(elements, MOST_TIMED_ELEMENTS))


def _sample(reference: Form, variant: Variant, elements: int) -> tuple[Any, ...]:
    """Random arguments with maps of about that many elements at most."""
    small = variant.shrunk(elements, CHECKED_SIZE[variant.device.type][1])
    arguments = small.random_arguments()
    if small.pixels == variant.pixels:
        return arguments
    try:
        with torch.no_grad():
            reference(*arguments)
    except (RuntimeError, ValueError) as error:
        if devices.is_out_of_memory(error):
            raise
        return variant.random_arguments()  # sizes that happen to be equal hid which axes are free
    return arguments
