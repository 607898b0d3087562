"""Explicit SIMD vectors for numba.

LLVM vectorises neither `exp` nor a matrix product's outer loop, so the kernels spell out their vectors. A vector
holds float32 or float64, and is as wide as this processor's registers. Loads and stores are unchecked: callers pad
their buffers to whole vectors.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

_ASKED = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _ASKED is None else _ASKED).split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
MOST_LANES = 16
"""On any processor. Buffers that may travel between machines are padded to this."""
LANE = ir.IntType(32)
# Kernels call an intrinsic with values, where numba's own annotations expect their types.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


def aligned(lines: int, length: int, dtype: Any, make: Callable = np.zeros) -> np.ndarray:
    """It starts on a cache line, since a load that straddles two takes twice as long."""
    flat = make(lines * length + 64, dtype)
    first = -flat.ctypes.data % 64 // flat.itemsize
    return flat[first : first + lines * length].reshape(lines, length)


def repeated(builder: Any, value: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    first = builder.insert_element(blank, value, LANE(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(LANE, count), None))


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    """`value` as a vector of `kind`, repeating it if it is a scalar."""
    if isinstance(given, Vector):
        return value
    return repeated(builder, context.cast(builder, value, given, kind.dtype), kind.lanes)


class Memory:
    """An array argument, as the code of an intrinsic addresses it."""

    def __init__(self, context: Any, builder: Any, kind: types.Array, value: Any) -> None:
        self.context = context
        self.builder = builder
        self.kind = kind
        self.array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self.array.shape)
        self.item = context.get_data_type(kind.dtype)

    def address(self, index: list, pointee: ir.Type) -> Any:
        pointer = cgutils.get_item_pointer(self.context, self.builder, self.kind, self.array, index)
        return self.builder.bitcast(pointer, pointee.as_pointer())

    def load(self, index: list, count: int | None = None) -> Any:
        """A vector of `count` items, or else one item."""
        pointee = self.item if count is None else ir.VectorType(self.item, count)
        return self.builder.load(self.address(index, pointee), align=1)

    def store(self, index: list, value: Any) -> None:
        self.builder.store(value, self.address(index, value.type), align=1)


def _indexed(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Memory, list]:
    """The array and the index that are an intrinsic's first two arguments."""
    is_tuple = isinstance(signature.args[1], types.BaseTuple)
    values = cgutils.unpack_tuple(builder, arguments[1]) if is_tuple else [arguments[1]]
    kinds = signature.args[1] if is_tuple else [signature.args[1]]
    index = [context.cast(builder, *each, types.intp) for each in zip(values, kinds, strict=True)]
    return Memory(context, builder, signature.args[0], arguments[0]), index


def transposed(builder: Any, vectors: list) -> list:
    """As many vectors as lanes, with the two exchanged, by shuffles that are one instruction each."""
    count = len(vectors)
    # Interleaving is cheap within 16 bytes, and moving whole 16 bytes is cheap across them.
    near = count * 16 // VECTOR_BYTES

    def mixed(a: Any, b: Any, places: list[int]) -> Any:
        return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(LANE, count), places))

    def interleaved(at: int) -> Any:
        first = at - at % near + at % near // 2
        half = at % 2 * near // 2
        places = [i - i % near + half + i % near // 2 + i % 2 * count for i in range(count)]
        return mixed(vectors[first], vectors[first + near // 2], places)

    def swapped(at: int, step: int) -> Any:
        places = [(i & ~step) + (at & step) + count * bool(i & step) for i in range(count)]
        return mixed(vectors[at & ~step], vectors[at | step], places)

    for step in (2**stage for stage in range(count.bit_length() - 1)):
        vectors = [interleaved(at) if step < near else swapped(at, step) for at in range(count)]
    return vectors


def call_llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{kind.count}f{32 if kind.element == ir.FloatType() else 64}"
    declared = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.{suffix}"), values
    )


@intrinsic
def lanes(typing: Any, items: Any) -> Any:
    """How many items a vector has, or how many of an array's make one; a constant to the compiler."""
    count = (items if isinstance(items, Vector) else Vector(items.dtype)).lanes
    return types.intp(items), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `index` of a C-ordered array."""
    kind = Vector(array.dtype)

    def generate(*call: Any) -> Any:
        memory, at = _indexed(*call)
        return memory.load(at, kind.lanes)

    return (kind(array, index), generate) if array.layout == "C" else None


def _prefetching(level: int) -> Callable:
    @intrinsic
    def fetch(typing: Any, array: Any, index: Any) -> Any:
        """Start to bring the line at `index` into that level of the cache. It may lie outside the array."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            memory, at = _indexed(context, builder, signature, arguments)
            emit_prefetch(builder, memory.address(at, ir.IntType(8)), level)

        return types.void(array, index), generate

    return fetch


prefetch = _prefetching(1)
prefetch_far = _prefetching(2)


def emit_prefetch(builder: Any, address: Any, level: int) -> None:
    declared = ir.FunctionType(ir.VoidType(), [address.type, LANE, LANE, LANE])
    function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
    builder.call(function, [address, LANE(0), LANE(4 - level), LANE(1)])


@intrinsic
def load_pair(typing: Any, array: Any, index: Any) -> Any:
    """Two successive unsigned integers of a C-ordered array, in one load."""
    bits = array.dtype.bitwidth
    pair = types.UniTuple(types.uint64, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory, at = _indexed(context, builder, signature, arguments)
        both = builder.load(memory.address(at, ir.IntType(2 * bits)), align=1)
        both = builder.zext(both, ir.IntType(64))
        halves = [builder.and_(both, both.type(2**bits - 1)), builder.lshr(both, both.type(bits))]
        return context.make_tuple(builder, pair, halves if sys.byteorder == "little" else halves[::-1])

    return (pair(array, index), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at `index` of a C-ordered array, truncating it if the array holds integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory, at = _indexed(context, builder, signature, arguments)
        value = arguments[2]
        if isinstance(array.dtype, types.Integer):
            whole = builder.fptosi(value, ir.VectorType(LANE, vector.lanes))
            value = builder.trunc(whole, ir.VectorType(memory.item, vector.lanes))
        memory.store(at, value)

    return (types.void(array, index, vector), generate) if array.layout == "C" else None


@intrinsic
def filled(typing: Any, array: Any, value: Any) -> Any:
    """A vector of `array`'s type with `value` in every lane."""
    kind = Vector(array.dtype)
    return kind(array, value), lambda context, builder, _, given: _spread(
        context, builder, given[1], value, kind
    )


def _lanewise(emit: Callable, *operands: Any) -> Any:
    """Type and generate `emit(builder, *vectors)`, where operands may also be scalars."""
    kind = next(operand for operand in operands if isinstance(operand, Vector))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, value, given, kind) for value, given in pairs))

    return kind(*operands), generate


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(lambda builder, *values: call_llvm(builder, "fmuladd", *values), a, b, c)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """The smaller of each pair, and `b` where either is NaN."""
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger of each pair, and `b` where either is NaN."""
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)


@intrinsic
def lanes_at_most(typing: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane in which `a` is at most `b`."""

    def emit(builder: Any, first: Any, second: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", first, second), ir.IntType(first.type.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), _lanewise(emit, a, b)[1]


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return bits(bits), lambda _, builder, __, given: builder.cttz(given[0], ir.IntType(1)(0))


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, a: call_llvm(builder, "fabs", a), a)


@intrinsic
def floor(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, a: call_llvm(builder, "floor", a), a)


@intrinsic
def square_root(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, a: call_llvm(builder, "sqrt", a), a)


@intrinsic
def copy_sign(typing: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, a, b: call_llvm(builder, "copysign", a, b), a, b)


@intrinsic
def linear_log2(typing: Any, a: Any) -> Any:
    """log2 at powers of two and linear between them, read off the bits of positive float32 numbers."""

    def emit(builder: Any, value: Any) -> Any:
        whole = ir.VectorType(LANE, a.lanes)
        above_one = builder.sub(builder.bitcast(value, whole), ir.Constant(whole, [127 << 23] * a.lanes))
        return builder.fmul(
            builder.sitofp(above_one, value.type), ir.Constant(value.type, [2.0**-23] * a.lanes)
        )

    return _lanewise(emit, a)


@intrinsic
def times_power_of_two(typing: Any, a: Any, exponent: Any) -> Any:
    """`a` * 2**k, where the lowest bits of `exponent`'s significand hold k, and the result is a normal number."""
    bits = a.dtype.bitwidth
    significand = 23 if a.dtype.bitwidth == 32 else 52

    def emit(builder: Any, value: Any, power: Any) -> Any:
        whole = ir.VectorType(ir.IntType(bits), a.lanes)
        shifted = builder.shl(builder.bitcast(power, whole), ir.Constant(whole, [significand] * a.lanes))
        return builder.bitcast(builder.add(builder.bitcast(value, whole), shifted), value.type)

    return _lanewise(emit, a, exponent)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, in float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = vector.lanes
        sums = builder.fpext(arguments[0], ir.VectorType(ir.DoubleType(), count))
        while count := count // 2:
            halves = (
                ir.Constant(ir.VectorType(LANE, count), list(range(at, at + count))) for at in (0, count)
            )
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, half) for half in halves))
        return builder.extract_element(sums, LANE(0))

    return types.float64(vector), generate


def _define(operators: tuple[Callable, ...], instruction: str) -> None:
    """Typed and lowered directly, since an `overload` would be one more function to compile for each use."""

    def typer(a, b):  # type: ignore[no-untyped-def]
        return a if isinstance(a, Vector) else b if isinstance(b, Vector) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, emit = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b), *signature.args)
        return emit(context, builder, signature, arguments)

    for each in operators:
        type_callable(each)(lambda context: typer)
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(each, *operands)(generate)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")
