"""Two types for Numba kernels: a pointer to float32 values, and a vector of 32 of them.

Left to vectorise loops by itself, the compiler does not keep a tile of a matrix product in registers, and it
takes long over trying. A vector says what is wanted, and LLVM maps it to the registers of any CPU.

    total = load(x + 32 * pixel) * 2.0 + y[3]     numbers stand for vectors of 32 copies
    store(out, total)

Nothing checks bounds: the launcher must check the shapes.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)
from torch import Tensor

LANES = 32
BLOCK = 8  # side of a square that is transposed at once
type Vector = Any  # these two exist only inside kernels
type Pointer = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_INDEX = ir.IntType(64)

# A product's tile of sums fills most of the registers: 12 of 16 with AVX2, and 18 of 32 with AVX-512.
_REGISTER_LANES, TILE_ROWS = (16, 9) if binding.get_host_cpu_features().get("avx512f") else (8, 3)


class _VectorType(types.Type):
    pass


class _PointerType(types.Type):
    pass


_vector, _pointer = _VectorType("hsbench_vector"), _PointerType("hsbench_pointer")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_PointerType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.FloatType().as_pointer())
)


class Address:
    """A float32 tensor as a kernel's argument. The kernel sees a pointer to its first value."""

    _numba_type_ = _pointer

    def __init__(self, tensor: Tensor) -> None:
        assert tensor.dtype == torch.float32
        assert tensor.is_cpu
        self.tensor, self.number = tensor, tensor.data_ptr()


@unbox(_PointerType)
def _unbox_address(kind: Any, address: Any, c: Any) -> Any:
    number = c.pyapi.object_getattr_string(address, "number")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(number), ir.FloatType().as_pointer())
    c.pyapi.decref(number)
    return NativeValue(pointer)


def _define(function: Any, result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], None]:
    """Give `function` a meaning for these kinds of argument: `emit(builder, *values)` writes its code."""

    def wanted(kind: Any, given: Any) -> Any:
        return {types.Number: types.float32, types.Integer: types.int64}.get(kind, given)

    def define(emit: Callable[..., Any]) -> None:
        def typer(first: Any, second: Any = None, third: Any = None) -> Any:
            given = [each for each in (first, second, third) if each is not None]
            return result if len(given) == len(kinds) and all(map(isinstance, given, kinds)) else None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            triples = zip(values, signature.args, kinds, strict=True)
            value = emit(builder, *(context.cast(builder, v, t, wanted(k, t)) for v, t, k in triples))
            return context.get_dummy_value() if result == types.none else value

        type_callable(function)(lambda _: typer)
        lower_builtin(function, *kinds)(lower)

    return define


def _broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def _call(builder: Any, name: str, result: Any, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, fastmath=fastmath)


def _load(builder: Any, pointer: Any, kind: Any = _FLOATS) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def _store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def _only_in_kernels(doc: str) -> Any:
    def function(*_: Any) -> Any:
        raise TypeError(f"Only a kernel can call this: {doc}")

    return function


load = _only_in_kernels("load(pointer): the 32 values from there on.")
store = _only_in_kernels("store(pointer, vector)")
load_first = _only_in_kernels("load_first(pointer, count): reads only `count` values; the rest are zero.")
store_first = _only_in_kernels("store_first(pointer, vector, count): writes only `count` values.")
keep_first = _only_in_kernels("keep_first(vector, count): zero in the other lanes.")
broadcast = _only_in_kernels("broadcast(number): 32 copies of it.")
at_least = _only_in_kernels("at_least(vector, bound); NaN stays NaN.")
at_most = _only_in_kernels("at_most(vector, bound); NaN stays NaN.")
where_positive = _only_in_kernels(
    "where_positive(test, vector): zero in the lanes where test is not above 0."
)
lane_sum = _only_in_kernels("lane_sum(vector)")
sqrt = _only_in_kernels("sqrt(vector)")
as_exponent = _only_in_kernels("as_exponent(vector): each lane's lowest bits, moved into a float's exponent.")

for _add in (operator.add, operator.iadd):
    _define(_add, _pointer, _PointerType, types.Integer)(lambda b, p, offset: b.gep(p, [offset]))
_define(operator.getitem, types.float32, _PointerType, types.Integer)(lambda b, p, i: b.load(b.gep(p, [i])))
_define(operator.setitem, types.none, _PointerType, types.Integer, types.Number)(
    lambda b, p, i, value: b.store(value, b.gep(p, [i]))
)
_define(load, _vector, _PointerType)(_load)
_define(store, types.none, _PointerType, _VectorType)(_store)
_define(broadcast, _vector, types.Number)(_broadcast)
_define(sqrt, _vector, _VectorType)(lambda b, x: _call(b, "llvm.sqrt.v32f32", _FLOATS, x))
_define(lane_sum, types.float32, _VectorType)(
    lambda b, x: _call(
        b, "llvm.vector.reduce.fadd.v32f32", ir.FloatType(), ir.FloatType()(-0.0), x, fastmath=("reassoc",)
    )
)
_define(as_exponent, _vector, _VectorType)(
    lambda b, x: b.bitcast(b.shl(b.bitcast(x, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS)
)


def _first_lanes(builder: Any, count: Any) -> Any:
    count = _broadcast(builder, builder.trunc(count, ir.IntType(32)))
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), count)


def _load_first(builder: Any, pointer: Any, count: Any) -> Any:
    source, alignment = builder.bitcast(pointer, _FLOATS.as_pointer()), ir.IntType(32)(4)
    mask = _first_lanes(builder, count)
    return _call(builder, "llvm.masked.load.v32f32.p0", _FLOATS, source, alignment, mask, _FLOATS(None))


def _store_first(builder: Any, pointer: Any, values: Any, count: Any) -> None:
    """One register at a time. A masked store is slow on some CPUs, so only a partly filled one takes it."""
    for first in range(0, LANES, _REGISTER_LANES):
        lanes = ir.VectorType(ir.IntType(32), _REGISTER_LANES)(list(range(first, first + _REGISTER_LANES)))
        part, target = builder.shuffle_vector(values, values, lanes), builder.gep(pointer, [_INDEX(first)])
        with builder.if_else(builder.icmp_signed(">=", count, _INDEX(first + _REGISTER_LANES))) as (
            full,
            short,
        ):
            with full:
                _store(builder, target, part)
            with short, builder.if_then(builder.icmp_signed(">", count, _INDEX(first))):
                mask = _first_lanes(builder, count)
                place = builder.bitcast(target, part.type.as_pointer()), ir.IntType(32)(4)
                name = f"llvm.masked.store.v{_REGISTER_LANES}f32.p0"
                _call(builder, name, ir.VoidType(), part, *place, builder.shuffle_vector(mask, mask, lanes))


_define(load_first, _vector, _PointerType, types.Integer)(_load_first)
_define(store_first, types.none, _PointerType, _VectorType, types.Integer)(_store_first)
_define(keep_first, _vector, _VectorType, types.Integer)(
    lambda b, x, count: b.select(_first_lanes(b, count), x, _FLOATS(None))
)


def _define_lanewise(functions: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    for function in functions:
        for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            _define(function, _vector, *kinds)(lambda b, x, y: emit(b, _broadcast(b, x), _broadcast(b, y)))


_FUSED = ("contract",)  # a product may join a sum, but nothing is reordered
_define_lanewise((operator.add, operator.iadd), lambda b, x, y: b.fadd(x, y, flags=_FUSED))
_define_lanewise((operator.sub, operator.isub), lambda b, x, y: b.fsub(x, y, flags=_FUSED))
_define_lanewise((operator.mul, operator.imul), lambda b, x, y: b.fmul(x, y, flags=_FUSED))
_define_lanewise((operator.truediv,), lambda b, x, y: b.fdiv(x, y, flags=_FUSED))
_define_lanewise((at_least,), lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
_define_lanewise((at_most,), lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), y, x))
_define_lanewise(
    (where_positive,), lambda b, x, y: b.select(b.fcmp_ordered(">", x, _FLOATS(None)), y, _FLOATS(None))
)


@intrinsic
def multiply_tile(
    typing: Any, out: Any, pitches: Any, a: Any, b: Any, rows: Any, depth: Any, accumulate: Any
) -> Any:
    """The first TILE_ROWS rows of `multiply` in numba_math.py, which explains the arguments."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, pitches, a, b, rows, depth, accumulate = values
        out_pitch, a_pitch, a_step, b_pitch = cgutils.unpack_tuple(builder, pitches)
        register = ir.VectorType(ir.FloatType(), _REGISTER_LANES)
        columns = [_INDEX(column) for column in range(0, LANES, _REGISTER_LANES)]

        def at(pointer: Any, index: Any, pitch: Any) -> Any:
            return builder.gep(pointer, [builder.mul(index, pitch)])

        # Rows past the end repeat the last one, and so store the same values in the same place.
        last = builder.sub(rows, _INDEX(1))
        tile = [_call(builder, "llvm.smin.i64", _INDEX, _INDEX(row), last) for row in range(TILE_ROWS)]
        a_rows = [at(a, row, a_pitch) for row in tile]
        targets = [builder.gep(at(out, row, out_pitch), [column]) for column in columns for row in tile]
        sums = [cgutils.alloca_once_value(builder, register(None)) for _ in targets]
        with builder.if_then(accumulate):
            for total, target in zip(sums, targets, strict=True):
                builder.store(_load(builder, target, register), total)
        with cgutils.for_range(builder, depth) as loop:
            left = [builder.load(at(row, loop.index, a_step)) for row in a_rows]
            left = [_broadcast(builder, value, _REGISTER_LANES) for value in left]
            totals = iter(sums)
            for column in columns:
                right = _load(builder, builder.gep(at(b, loop.index, b_pitch), [column]), register)
                for value, total in zip(left, totals, strict=False):
                    name = f"llvm.fmuladd.v{_REGISTER_LANES}f32"
                    builder.store(_call(builder, name, register, value, right, builder.load(total)), total)
        for total, target in zip(sums, targets, strict=True):
            _store(builder, target, builder.load(total))
        return context.get_dummy_value()

    pitches = types.UniTuple(types.int64, 4)
    return types.none(out, pitches, a, b, types.int64, types.int64, types.boolean), emit


@intrinsic
def transpose_block(typing: Any, out: Any, out_pitch: Any, source: Any, pitch: Any) -> Any:
    """Of BLOCK × BLOCK values, within registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, out_pitch, source, pitch = values

        def row_of(pointer: Any, pitch: Any, row: int) -> Any:
            return builder.gep(pointer, [builder.mul(_INDEX(row), pitch)])

        rows = [
            _load(builder, row_of(source, pitch, i), ir.VectorType(ir.FloatType(), BLOCK))
            for i in range(BLOCK)
        ]
        for bit in (1, 2, 4):  # each swaps one bit of the row's index with that of the column's
            low = [j + BLOCK - bit if j & bit else j for j in range(BLOCK)]
            orders = [ir.VectorType(ir.IntType(32), BLOCK)([j + shift for j in low]) for shift in (0, bit)]
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], orders[bool(i & bit)])
                for i in range(BLOCK)
            ]
        for i, row in enumerate(rows):
            _store(builder, row_of(out, out_pitch, i), row)
        return context.get_dummy_value()

    return types.none(out, types.int64, source, types.int64), emit
