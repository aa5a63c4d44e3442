"""A count of the operations that really run, by the formulas of `torch.utils.flop_counter` and a few more."""

import re
from collections.abc import Callable
from math import log2, prod
from typing import Any
from weakref import WeakSet

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakIdKeyDictionary

from hsbench.errors import InputError

# Operations that do far more than a few MAdds per element. Without a rule, they stop the count.
HEAVY = re.compile(
    r"conv(?!ert)|mm$|mm_|matmul|(^|_|tri)linear($|_)|attention|transformer|rnn|dist|"
    r"solve|cholesky|inv_ex|inverse|svd|_eig|qr$|lstsq|linalg_(lu|ldl|det|slogdet|pinv|matrix)"
)
# Operations that only make, move or convert data.
FREE = re.compile(
    r"empty|zero|ones|full|fill|arange|scalar|copy|clone|cat$|stack|pad|roll|flip|repeat|shuffle|view|"
    r"split|index$|index_select|gather|im2col|lift|resize|adaptive_avg_pool2d"  # see PooledCount
)
MULTIPLYING = {"mul", "div", "pow", "addcmul", "addcdiv", "lerp", "reciprocal", "hypot", "linalg_vector_norm"}


def _recurrence(sequence: Tensor, *weights: Tensor) -> int:
    return prod(sequence.shape[:-1]) * sum(weight.numel() for weight in weights if weight.ndim == 2)


def _real_fft(signal: Tensor, axes: list[int]) -> int:
    """N log₂ N, as in the radix-2 algorithm; a complex signal takes twice as many."""
    return round(signal.numel() * log2(prod(signal.shape[axis] for axis in axes)))


def _norm(x: Tensor, weight: Tensor | None, own_statistics: bool = True) -> int:
    return x.numel() * ((4 if own_statistics else 1) + (weight is not None))


def _batch_norm(out: Any, x: Tensor, weight: Tensor | None, *rest: Any) -> int:
    """Its forms differ in their arguments. The only flag among them is `training`."""
    return _norm(x, weight, any(value is True for value in rest))


# MAdds from the result and the arguments, where torch has no formula. Those for norms and resizing are
# fvcore's, which most published figures use.
RULES: dict[str, Callable[..., int]] = {
    "mv": lambda out, matrix, vector: matrix.numel(),
    "addmv": lambda out, bias, matrix, vector: matrix.numel(),
    "dot": lambda out, left, right: left.numel(),
    "vdot": lambda out, left, right: left.numel(),
    "addmm": lambda out, bias, left, right: out.numel() * left.shape[-1],  # torch omits the in-place forms
    "baddbmm": lambda out, bias, left, right: out.numel() * left.shape[-1],
    "addbmm": lambda out, bias, left, right: left.numel() * right.shape[-1],
    "mkldnn_rnn_layer": lambda out, sequence, *weights: _recurrence(sequence, *weights[:2]),
    "_cudnn_rnn": lambda out, sequence, weights, *_: _recurrence(sequence, *weights),
    "_fft_r2c": lambda out, signal, axes, *_: _real_fft(signal, axes),
    "_fft_c2r": lambda out, spectrum, axes, *_: _real_fft(out, axes),
    "_fft_c2c": lambda out, signal, axes, *_: 2 * _real_fft(signal, axes),
    "native_layer_norm": lambda out, x, shape, weight, *_: _norm(x, weight),
    "native_group_norm": lambda out, x, weight, *_: _norm(x, weight),
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"), _batch_norm),
    **dict.fromkeys(("_native_batch_norm_legit", "_native_batch_norm_legit_no_training"), _batch_norm),
    "upsample_nearest2d": lambda out, *_: out.numel(),
    "upsample_bilinear2d": lambda out, *_: 4 * out.numel(),
    **dict.fromkeys(("grid_sampler_2d", "cudnn_grid_sampler"), lambda out, *_: 4 * out.numel()),
}


class PooledCount(TorchFunctionMode):
    """Adaptive pooling takes one MAdd an element. It is seen by name, as torch may run it as a plain mean."""

    elements = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.adaptive_avg_pool2d:
            self.elements += args[0].numel()
        return function(*args, **(kwargs or {}))


class ExecutedCount(TorchDispatchMode):
    """Counts while it is entered, inside autograd functions too."""

    def __init__(self, model_name: str, element_wise: bool) -> None:
        super().__init__()
        self.model_name = model_name
        self.element_wise = element_wise  # whether every element-wise multiplication counts
        self.madds = 0
        self.uncounted: set[str] = set()
        self._indivisible: set[Any] = set()
        self._multiplied: WeakSet[torch.UntypedStorage] = WeakSet()
        self._unpadded_features = WeakIdKeyDictionary()  # padded tensor → its last axis before padding

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        has_rule = op.overloadpacket in flop_registry or op.overloadpacket.__name__ in RULES
        if not has_rule and op not in self._indivisible:
            with self:  # composite operations, such as `linear`, arrive whole for inference tensors
                out = op.decompose(*args, **kwargs)
            if out is not NotImplemented:
                return out
            self._indivisible.add(op)
        out = op(*args, **kwargs)
        if not op.is_view:
            self._count(op, args, kwargs, out)
        return out

    def _count(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> None:
        name = op.overloadpacket.__name__.rstrip("_")
        if name.startswith("_scaled_dot_product_"):
            self.madds += self._attention(*args[:3])
        elif name == "constant_pad_nd":
            self._unpadded_features[out] = args[0].shape[-1]
        elif op.overloadpacket in flop_registry:
            self.madds += flop_registry[op.overloadpacket](*args, **kwargs, out_val=out) // 2
        elif op.namespace in ("prim", "profiler"):
            pass
        elif op.namespace != "aten" or (name not in RULES and HEAVY.search(name)):
            raise InputError(
                f"{self.model_name} runs {op.name()}, whose MAdds are unknown; "
                "give it a formula with torch.utils.flop_counter.register_flop_formula."
            )
        elif name in RULES:
            self.madds += RULES[name](out, *args)
        elif self.element_wise and (name in MULTIPLYING or "alpha" in kwargs):
            self.madds += (args[0] if name == "linalg_vector_norm" else out).numel()
        elif name in ("sum", "mean") and args[0].untyped_storage() in self._multiplied:
            self.madds += args[0].numel()  # a convolution or product written out by hand
        elif not FREE.search(name):
            self.uncounted.add(name.lstrip("_"))
            if name == "mul":
                self._multiplied.add(out.untyped_storage())

    def _attention(self, query: Tensor, key: Tensor, value: Tensor) -> int:
        """Zeros that only pad the features to a kernel's liking are no work of the model's."""
        features = sum(self._unpadded_features.get(x, x.shape[-1]) for x in (key, value))
        return prod(query.shape[:-1]) * key.shape[-2] * features
