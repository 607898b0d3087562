"""Explicit SIMD vectors for numba.

LLVM vectorises neither `exp` nor a matrix product's outer loop, so the kernels spell out their vectors. A vector
holds 32 bytes of float32 or float64, unless it is `wide`, and LLVM lowers it to whatever the processor has.
Loads and stores are unchecked: callers pad their buffers to whole vectors.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

VECTOR_BYTES = 32
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
WIDE_BYTES = (
    64 if "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES) else VECTOR_BYTES
)
"""For kernels that never add across lanes, and so give the same bits at any width."""
_LANE = ir.IntType(32)
# Kernels call an intrinsic with values, where numba's own annotations expect their types.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: types.Float, size: int = VECTOR_BYTES) -> None:
        self.dtype = dtype
        self.lanes = 8 * size // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    """`value` as a vector of `kind`, repeating it if it is a scalar."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(kind), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, kind.dtype), _LANE(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_LANE, kind.lanes), None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, item: ir.Type) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        indices = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    else:
        indices = zip([arguments[1]], [index_type], strict=True)
    array = context.make_array(array_type)(context, builder, arguments[0])
    offsets = [context.cast(builder, index, kind, types.intp) for index, kind in indices]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, array_type, array, offsets), item.as_pointer()
    )


def _llvm(builder: Any, name: str, *values: Any) -> Any:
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


def _loader(kind: Vector) -> Callable:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _address(context, builder, signature, arguments, context.get_value_type(kind)), align=1
        )

    return generate


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `index` of a C-ordered array."""
    kind = Vector(array.dtype)
    return (kind(array, index), _loader(kind)) if array.layout == "C" else None


@intrinsic
def load_like(typing: Any, array: Any, index: Any, like: Any) -> Any:
    """The same, as wide as the vector `like`."""
    return (like(array, index, like), _loader(like)) if array.layout == "C" else None


@intrinsic
def wide(typing: Any, array: Any) -> Any:
    """Zeros of `array`'s type, in the widest vector that this processor has."""
    kind = Vector(array.dtype, WIDE_BYTES)
    return kind(array), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def load_pair(typing: Any, array: Any, index: Any) -> Any:
    """Two successive unsigned integers of a C-ordered array, in one load."""
    bits = array.dtype.bitwidth
    pair = types.UniTuple(types.uint64, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both = builder.load(_address(context, builder, signature, arguments, ir.IntType(2 * bits)), align=1)
        both = builder.zext(both, ir.IntType(64))
        halves = [builder.and_(both, both.type(2**bits - 1)), builder.lshr(both, both.type(bits))]
        return context.make_tuple(builder, pair, halves if sys.byteorder == "little" else halves[::-1])

    return (pair(array, index), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at `index` of a C-ordered array, truncating it if the array holds integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        stored = ir.VectorType(context.get_data_type(array.dtype), vector.lanes)
        if isinstance(array.dtype, types.Integer):
            value = builder.trunc(builder.fptosi(value, ir.VectorType(_LANE, vector.lanes)), stored)
        builder.store(value, _address(context, builder, signature, arguments, stored), align=1)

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
    return _lanewise(lambda builder, *values: _llvm(builder, "fmuladd", *values), a, b, c)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """The smaller of each pair, and `b` where either is NaN."""
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger of each pair, and `b` where either is NaN."""
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, a: _llvm(builder, "fabs", a), a)


@intrinsic
def floor(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, a: _llvm(builder, "floor", a), a)


@intrinsic
def square_root(typing: Any, a: Any) -> Any:
    return _lanewise(lambda builder, a: _llvm(builder, "sqrt", a), a)


@intrinsic
def copy_sign(typing: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, a, b: _llvm(builder, "copysign", a, b), a, b)


@intrinsic
def linear_log2(typing: Any, a: Any) -> Any:
    """log2 at powers of two and linear between them, read off the bits of positive float32 numbers."""

    def emit(builder: Any, value: Any) -> Any:
        whole = ir.VectorType(_LANE, a.lanes)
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
        items = [builder.extract_element(arguments[0], _LANE(lane)) for lane in range(vector.lanes)]
        items = [context.cast(builder, item, vector.dtype, types.float64) for item in items]
        while len(items) > 1:
            items = [builder.fadd(a, b) for a, b in zip(items[::2], items[1::2], strict=True)]
        return items[0]

    return types.float64(vector), generate


def _define(operators: tuple[Callable, ...], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b), a, b)

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the annotations of both functions equal
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) or isinstance(b, Vector) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")
