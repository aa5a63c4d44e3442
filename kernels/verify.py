"""The run-time self-check: each Triton operator against its float64 reference, on the user's own device."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from hsbench.kernels.backend import BackendError, observe_kernels, use_backend

Operator = Callable[..., Any]

# An error may reach the sum of two allowances: a few roundings of the result in the coarsest precision in
# use, and a multiple of the error that PyTorch itself makes there, which covers ill-conditioned inputs.
ROUNDINGS = 4
FLOAT32_TOLERANCE = 1e-4  # long sums, and the GPU's approximate exponentials and divisions
PYTORCH_ERRORS = 4
# A gradient of few elements can cancel by chance, so a failing one is pooled over more upstream gradients.
MOST_DRAWS = 8


@contextmanager
def verifying_kernels() -> Iterator[set[str]]:
    """Check each distinct operator call before it runs Triton; yield the names of the operators checked.

    Outputs and every gradient that the operator offers are compared. A mismatch raises `BackendError`.
    Arguments, `.grad` fields and random number generators are left as they were.
    """
    names: set[str] = set()
    seen: set[str] = set()

    def check_once(fused: Operator, reference: Operator, args: tuple[Any, ...]) -> None:
        name = f"{reference.__module__.removesuffix('.reference').rpartition('.')[2]}.{reference.__name__}"
        signature = repr((name, _specialisation(args)))
        # Reading a result back would break a graph's capture; its warm-up made the same calls.
        if signature in seen or (args[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        with observe_kernels(None), torch.inference_mode(False), torch.enable_grad():
            _check(name, fused, reference, args)
        seen.add(signature)
        names.add(name)

    with observe_kernels(check_once):
        yield names


def _specialisation(args: tuple[Any, ...]) -> list[Any]:
    """What can select other machine code. Floats, such as a solver's changing momentum, cannot."""
    described = tree_map_only(Tensor, lambda x: (x.shape, x.stride(), x.dtype, x.device), args)
    return tree_map_only(float, type, described)


def _floats(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.is_floating_point()]


class _Run:
    """One form of an operator, run on its own copy of the arguments."""

    def __init__(
        self, operator: Operator, args: tuple[Any, ...], gradients: bool, exact: bool = False
    ) -> None:
        def own(x: Tensor) -> Tensor:
            x = copy.deepcopy(x.detach())  # keeps strides and offset, which the kernels specialise on
            return (x.double() if exact else x).requires_grad_(gradients) if x.is_floating_point() else x

        args = tree_map_only(Tensor, own, args)
        self.inputs, self.outputs = _floats(args), _floats(operator(*args))

    def gradients(self, upstream: dict[int, Tensor]) -> Sequence[Tensor | None]:
        """Given the gradients of some outputs, by position."""
        outputs = [self.outputs[position] for position in upstream]
        given = [gradient.to(output) for gradient, output in zip(upstream.values(), outputs, strict=True)]
        with torch.autocast(outputs[0].device.type, enabled=False):
            return torch.autograd.grad(outputs, self.inputs, given, retain_graph=True, allow_unused=True)


def _upstream(run: _Run, draw: int) -> dict[int, Tensor]:
    """Multiples of 1/16 in [−2, 2], which every dtype holds exactly."""
    generator = torch.Generator().manual_seed(draw)
    return {
        position: torch.randint(-32, 33, output.shape, generator=generator, device="cpu") / 16
        for position, output in enumerate(run.outputs)
        if output.requires_grad
    }


def _has_backward(run: _Run) -> bool:
    try:
        return bool(upstream := _upstream(run, 0)) and bool(run.gradients(upstream))
    except RuntimeError as error:
        if "no autograd formula" not in str(error):  # torch has no way to ask a custom operator
            raise
        return False


def _tolerance(tensors: list[Tensor]) -> float:
    device = tensors[0].device.type
    dtypes = {tensor.dtype for tensor in tensors}
    if torch.is_autocast_enabled(device):
        dtypes.add(torch.get_autocast_dtype(device))
    if device == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
        dtypes.add(torch.float16)  # the same ten bits of mantissa
    return max(FLOAT32_TOLERANCE, *(ROUNDINGS * torch.finfo(dtype).eps for dtype in dtypes))


def _norms(actual: Tensor, plain: Tensor | None, exact: Tensor | None, order: float) -> Tensor:
    """The norms of the kernel's error, of PyTorch's and of the true value, wherever PyTorch is finite."""
    if plain is None or exact is None:  # the reference does not use this input
        plain = exact = torch.zeros_like(actual)
    if actual.shape != exact.shape:
        return torch.tensor([math.inf, 0, 1], dtype=torch.float64)
    actual, plain, exact = (x.detach().double() for x in (actual, plain, exact))
    parts = torch.stack([actual - exact, plain - exact, exact]).where(plain.isfinite() & exact.isfinite(), 0)
    padded = torch.nn.functional.pad(
        parts.flatten(1) if actual.ndim else parts[:, None], (0, 1)
    )  # never empty
    return torch.linalg.vector_norm(padded, order, dim=1).cpu()


def _faults(norms: dict[str, Tensor], tolerance: float) -> list[str]:
    return [
        f"{label} is off by {error / size:.1e} of its size"
        for label, (error, plain_error, size) in norms.items()
        if not error <= tolerance * size + PYTORCH_ERRORS * plain_error  # NaN fails
    ]


def _check(name: str, fused: Operator, reference: Operator, args: tuple[Any, ...]) -> None:
    def refusal(cause: str) -> BackendError:
        return BackendError(
            f"The Triton operator {name} {cause}. Run with --backend reference, and report this."
        )

    try:
        kernel = _Run(fused, args, gradients=True)
        differentiable = _has_backward(kernel)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise refusal(f"cannot run on {args[0].device} ({error!r:.200})") from error
    with use_backend("reference"):
        runs = (
            kernel,
            _Run(reference, args, differentiable),
            _Run(reference, args, differentiable, exact=True),
        )

    tolerance = _tolerance(kernel.inputs + kernel.outputs)
    outputs = list(zip(*(run.outputs for run in runs), strict=True))
    # The maximum finds one wrong element, and the 2-norm a small error in all of them.
    faults = [
        fault
        for order in (math.inf, 2)
        for fault in _faults({f"output {i}": _norms(*o, order) for i, o in enumerate(outputs)}, tolerance)
    ]
    if differentiable and not faults:
        faults = _gradient_faults(runs, tolerance)
    if faults:
        where = f"{args[0].device} in {str(args[0].dtype).removeprefix('torch.')}"
        raise refusal(f"disagrees with its float64 reference on {where}: {faults[0]}")


def _gradient_faults(runs: Sequence[_Run], tolerance: float) -> list[str]:
    """By the 2-norm alone: rounding can move single elements across a kink."""
    pooled: dict[str, Tensor] = {}
    for draw in range(MOST_DRAWS):
        upstream = _upstream(runs[0], draw)
        gradients = zip(*(run.gradients(upstream) for run in runs), strict=True)
        for position, (actual, plain, exact) in enumerate(gradients):
            label = f"the gradient of tensor {position}"
            actual = torch.zeros_like(runs[0].inputs[position]) if actual is None else actual
            norms = _norms(actual, plain, exact, 2)
            pooled[label] = norms.hypot(pooled[label]) if draw else norms
        if not (faults := _faults(pooled, tolerance)):
            break
    return faults
