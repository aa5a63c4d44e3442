"""CuPy and NumPy arrays in and out of the operators, through DLPack and without a copy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import FunctionType, ModuleType
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or type(value).__module__ == "cupy"


def _to_tensor(value: Any) -> Any:
    if not _is_array(value):
        return value
    # A tensor can be neither read-only nor laid out backwards.
    if min(value.strides, default=0) < 0 or (isinstance(value, np.ndarray) and not value.flags.writeable):
        value = value.copy()
    return torch.from_dlpack(value)


@contextmanager
def _library_of(array: Any) -> Iterator[ModuleType]:
    """The array's library. CuPy's device and current stream become PyTorch's meanwhile."""
    if isinstance(array, np.ndarray):
        yield np
        return
    import cupy

    with array.device, torch.cuda.device(array.device.id):
        pointer = cupy.cuda.get_current_stream().ptr
        stream = torch.cuda.ExternalStream(pointer) if pointer else torch.cuda.default_stream()
        stream.wait_stream(torch.cuda.current_stream())  # which made any tensors among the operands
        with torch.cuda.stream(stream):
            yield cupy


def accepts_arrays[Function: Callable[..., Any]](function: Function) -> Function:
    """Let a function of tensors take CuPy or NumPy arrays too. Its results are then arrays of that kind."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if _is_array(value):
                with _library_of(value) as library, torch.no_grad():
                    result = function(*map(_to_tensor, args), **{k: _to_tensor(v) for k, v in kwargs.items()})
                    return tree_map_only(Tensor, lambda tensor: library.from_dlpack(tensor.detach()), result)
        return function(*args, **kwargs)

    # torch.compile limits recompilations by code object, which every decorated function would share.
    wrapper = cast(FunctionType, call)
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    return cast(Function, call)
