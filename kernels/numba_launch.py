"""Compiling Numba kernels once, and running them on torch's own threads."""

import ctypes
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hsbench.kernels.decisions import cache_folder
from hsbench.kernels.numba_vectors import Address, Pointer

# Sums may be reordered and products fused. NaN and infinity still propagate.
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def _code_folder() -> str:
    """Outside the install, which may be read-only.

    Numba notices a change only in a kernel's own file, so the name also covers the files that it draws on.
    """
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("numba_*.py")))
    root = numba.config.CACHE_DIR or cache_folder()
    return str(Path(root, "numba", hashlib.sha256(sources).hexdigest()[:12]))


_CACHE_FOLDER = _code_folder()


class Share(NamedTuple):
    """One thread's part of a launch."""

    number: int
    start: int  # its first job
    stop: int
    scratch: Pointer  # memory of its own


def piece[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only kernels call."""
    compiled = numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)
    # Numba would compile it again for each constant that it is called with.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: typed(tuple(map(types.unliteral, kinds)), named)
    return compiled


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A function `(share, *arguments)` that does a share's jobs, for `launch`."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    others_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
    with suppress(RuntimeError):  # with nowhere to write, each process compiles for itself
        compiled.enable_caching()
    numba.config.CACHE_DIR = others_folder
    return compiled


# Numba's own pool would compete for the cores with torch's threads, which spin between operations, and it
# aborts in a forked data loader. torch lends its pool through its stable C interface.
_LIBRARY = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(sys.platform, "libtorch_cpu.so")
_PARALLEL_FOR = ctypes.cast(
    ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / _LIBRARY)).torch_parallel_for, ctypes.c_void_p
).value


_NO_SCRATCH = Address(torch.empty(0, dtype=torch.float32, device="cpu"))
_SHARE = numba.typeof(Share(0, 0, 0, _NO_SCRATCH))


@intrinsic
def _call_in_parallel(typing: Any, parallel_for: Any, function: Any, plan: Any, arguments: Any) -> Any:
    """Whether any thread raised. The threads run machine code alone: taking turns at the GIL costs 0.1 ms."""
    index, kinds = ir.IntType(64), (_SHARE, *arguments)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parallel_for, function, plan, arguments = values
        failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
        call = cgutils.alloca_once_value(
            builder, cgutils.make_anonymous_struct(builder, [function, failed, plan, arguments])
        )

        # What each thread runs: unpack the call, and make it for each of its shares.
        kind = ir.FunctionType(ir.VoidType(), [index, index, call.type])
        worker = ir.Function(builder.module, kind, builder.module.get_unique_name("run_shares"))
        worker.linkage = "internal"
        inside, (first, last, own_call) = ir.IRBuilder(worker.append_basic_block()), worker.args
        address, flag, own_plan, packed = cgutils.unpack_tuple(inside, inside.load(own_call))
        shares, jobs, size, scratch = cgutils.unpack_tuple(inside, own_plan)
        callee = inside.inttoptr(address, context.call_conv.get_function_type(types.none, kinds).as_pointer())
        with cgutils.for_range_slice(inside, first, last, index(1)) as (number, _):
            span = (inside.sdiv(inside.mul(jobs, n), shares) for n in (number, inside.add(number, index(1))))
            share = context.make_tuple(
                inside, _SHARE, [number, *span, inside.gep(scratch, [inside.mul(number, size)])]
            )
            own_arguments = [share, *cgutils.unpack_tuple(inside, packed)]
            status, _ = context.call_conv.call_function(inside, callee, types.none, kinds, own_arguments)
            with inside.if_then(status.is_error):
                inside.store(cgutils.true_bit, flag)
        inside.ret_void()

        kind = ir.FunctionType(ir.IntType(32), [index, index, index, worker.type, call.type])
        spread = [index(0), builder.extract_value(plan, 0), index(1), worker, call]
        builder.call(builder.inttoptr(parallel_for, kind.as_pointer()), spread)
        return builder.load(failed)

    return types.boolean(types.int64, types.int64, plan, arguments), emit


def _run(parallel_for: int, function: int, plan: tuple[Any, ...], arguments: tuple[Any, ...]) -> bool:
    """`plan` is the number of shares and of jobs, the size of a share's scratch memory, and all of it."""
    return _call_in_parallel(parallel_for, function, plan, arguments)


def _launcher(function: Any, arguments: tuple[Any, ...]) -> Callable[..., bool]:
    """Compiles a kernel for such arguments. The result takes their types on trust, which is far quicker."""
    kinds = tuple(map(numba.typeof, arguments))
    function.compile((_SHARE, *kinds))
    compiled = function.overloads[_SHARE, *kinds]
    assert compiled.signature.return_type == types.none
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    own_kinds = types.int64, types.int64, types.Tuple(_SHARE.types), types.Tuple(kinds)
    # Each kernel gets its own copy, and so its own files in the cache: Numba does not lock a shared index.
    run = FunctionType(_run.__code__, globals())
    run.__qualname__ = f"run.{function.__module__}.{function.__name__}"
    return partial(cast(Any, kernel(run)).compile(own_kinds), _PARALLEL_FOR, address)


_launchers: dict[tuple[Any, ...], Callable[..., bool]] = {}


def launch(
    function: Any, jobs: int, *arguments: Any, shares: int = 0, scratch: int = 0, zeroed: bool = False
) -> None:
    """Give each of torch's threads a share: a run of consecutive jobs, and `scratch` float32 values.

    Jobs must not write to the same place. Arrays must be contiguous, and tuples keep their members' types.
    """
    key = (function, *((x.dtype, x.ndim) if type(x) is np.ndarray else type(x) for x in arguments))
    if key not in _launchers:
        _launchers[key] = _launcher(function, arguments)
    shares, memory = shares or share_count(jobs), _NO_SCRATCH
    if scratch:
        memory = Address(
            (torch.zeros if zeroed else torch.empty)(shares * scratch, dtype=torch.float32, device="cpu")
        )
    if _launchers[key]((shares, jobs, scratch, memory), arguments):
        raise MemoryError  # the only error that a kernel can meet


def share_count(jobs: int) -> int:
    """The shares that so many jobs are worth."""
    return max(1, min(jobs, torch.get_num_threads()))


@piece
def share_of(jobs: int, share: int, shares: int) -> tuple[int, int]:
    """The first job of a share, and the end of its jobs."""
    return jobs * share // shares, jobs * (share + 1) // shares
