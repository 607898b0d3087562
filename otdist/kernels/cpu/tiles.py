"""The two halves of a matrix product: rows turned into a tile, and a tile's products with a few axes.

A tile has one line for each column, so that its vectors run across rows. Both halves are written as LLVM code,
which compiles in a tenth of the time that numba takes for the same loops.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .simd import (
    LANE,
    VECTOR_BYTES,
    Memory,
    Vector,
    aligned,
    call_llvm,
    emit_prefetch,
    intrinsic,
    repeated,
    transposed,
)

STRIP = 3
"""The vectors of rows in one product."""
MOST_AXES = 8
AXES = MOST_AXES if VECTOR_BYTES == 64 else 4
"""The axes in one product: as many as there are registers for its sums."""
# A power of two would map every line of a tile to the same places in the cache.
_MOST_ROWS = 240
_TILE_BYTES = 2**15
_INDEX = ir.IntType(64)


def strip_rows(dtype: Any) -> int:
    return STRIP * VECTOR_BYTES // np.dtype(dtype).itemsize


def new_tile(width: int, dtype: Any, rows: int | None = None) -> np.ndarray:
    """(width, rows), by default as many strips as stay in the first-level cache. `fill_tile` writes past its lines."""
    strip = strip_rows(dtype)
    fitting = min(_TILE_BYTES // (max(width, 1) * np.dtype(dtype).itemsize), _MOST_ROWS)
    return aligned(width + strip // STRIP, rows or max(1, fitting // strip) * strip, dtype)[:width]


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _masked(builder: Any, name: str, kind: ir.VectorType, count: Any, *arguments: Any) -> Any:
    """LLVM's masked load (address, rest) or store (value, address) of the first `count` lanes."""
    count = builder.trunc(_least(builder, count, _INDEX(kind.count)), LANE)
    numbers = ir.Constant(ir.VectorType(LANE, kind.count), list(range(kind.count)))
    mask = builder.icmp_signed("<", numbers, repeated(builder, count, kind.count))
    given = [arguments[0], LANE(1), mask, arguments[1]] if name == "load" else [*arguments, LANE(1), mask]
    declared = ir.FunctionType(kind if name == "load" else ir.VoidType(), [each.type for each in given])
    suffix = f"v{kind.count}f{32 if kind.element == ir.FloatType() else 64}.p0"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, f"llvm.masked.{name}.{suffix}"), given
    )


def _load_some(memory: Memory, index: list, count: Any, rest: Any) -> Any:
    return _masked(memory.builder, "load", rest.type, count, memory.address(index, rest.type), rest)


@intrinsic
def fill_tile(typing: Any, x: Any, start: Any, centre: Any, scale: Any, tile: Any) -> Any:
    """Copy rows from `start` into `tile`, centring and scaling them before they lose any precision.

    The last row repeats past the end, so that every lane holds a real one.
    """
    width = Vector(tile.dtype).lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, middles, lines = (
            Memory(context, builder, signature.args[at], arguments[at]) for at in (0, 2, 4)
        )
        factor = repeated(builder, arguments[3], width)
        last = builder.sub(rows.shape[0], _INDEX(1))
        given, precise, stored = (ir.VectorType(each.item, width) for each in (rows, middles, lines))

        def framed(values: Any, middle: Any) -> Any:
            return builder.fptrunc(
                builder.fmul(builder.fsub(builder.fpext(values, precise), middle), factor), stored
            )

        def by_vectors(stop: Any) -> Any:
            return cgutils.for_range_slice(builder, _INDEX(0), stop, _INDEX(width))

        if x.layout == "F":
            with cgutils.for_range(builder, rows.shape[1]) as column, by_vectors(lines.shape[1]) as (i, _):
                row = _least(builder, builder.add(arguments[1], i), last)
                rest = repeated(builder, rows.load([last, column.index]), width)
                values = _load_some(rows, [row, column.index], builder.sub(rows.shape[0], row), rest)
                middle = repeated(builder, middles.load([column.index]), width)
                lines.store([column.index, i], framed(values, middle))
            return
        with by_vectors(lines.shape[1]) as (i, _), by_vectors(rows.shape[1]) as (k, _):
            columns = builder.sub(rows.shape[1], k)
            middle = _load_some(middles, [k], columns, ir.Constant(precise, None))
            first = builder.add(arguments[1], i)
            places = ([_least(builder, builder.add(first, _INDEX(j)), last), k] for j in range(width))
            block = [framed(_load_some(rows, at, columns, ir.Constant(given, None)), middle) for at in places]
            for j, line in enumerate(transposed(builder, block)):
                lines.store([builder.add(k, _INDEX(j)), i], line)

    is_usable = x.layout in "CF" and centre.dtype == types.float64
    return (types.void(x, types.intp, centre, types.float64, tile), generate) if is_usable else None


@intrinsic
def dots(typing: Any, tile: Any, i: Any, axes: Any, first: Any, ahead: Any) -> Any:
    """For each of `AXES` axes from `first`, its products with a strip of rows from `i`. The last axis repeats.

    Meanwhile one cache line for each of the tile's lines is fetched, from the address `ahead`.
    """
    kind = Vector(tile.dtype)
    strip = types.UniTuple(kind, STRIP)
    result = types.UniTuple(strip, AXES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lines, factors = (Memory(context, builder, signature.args[at], arguments[at]) for at in (0, 2))
        last = builder.sub(factors.shape[0], _INDEX(1))
        numbers = [_least(builder, builder.add(arguments[3], _INDEX(j)), last) for j in range(AXES)]
        zero = ir.Constant(context.get_value_type(kind), None)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(STRIP)] for _ in numbers]
        with cgutils.for_range(builder, lines.shape[0]) as line:
            wanted = builder.add(arguments[4], builder.mul(line.index, _INDEX(64)))
            emit_prefetch(builder, builder.inttoptr(wanted, ir.IntType(8).as_pointer()), level=2)
            places = (builder.add(arguments[1], _INDEX(v * kind.lanes)) for v in range(STRIP))
            vectors = [lines.load([line.index, at], kind.lanes) for at in places]
            for number, own in zip(numbers, sums, strict=True):
                factor = repeated(builder, factors.load([number, line.index]), kind.lanes)
                for vector, total in zip(vectors, own, strict=True):
                    builder.store(call_llvm(builder, "fmuladd", vector, factor, builder.load(total)), total)
        strips = [context.make_tuple(builder, strip, list(map(builder.load, own))) for own in sums]
        return context.make_tuple(builder, result, strips)

    return result(tile, types.intp, axes, types.intp, types.intp), generate


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(Memory(context, builder, array, arguments[0]).array.data, _INDEX)

    return types.intp(array), generate


@intrinsic
def store_strip(typing: Any, array: Any, line: Any, i: Any, vectors: Any) -> Any:
    """Write a strip's vectors at `i` in one line of a C-ordered array, as far as the line goes."""
    width = vectors.dtype.lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory = Memory(context, builder, array, arguments[0])
        values = cgutils.unpack_tuple(builder, arguments[3])
        places = [[arguments[1], builder.add(arguments[2], _INDEX(v * width))] for v in range(STRIP)]
        fits = builder.icmp_signed("<=", builder.add(arguments[2], _INDEX(STRIP * width)), memory.shape[1])
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                for at, value in zip(places, values, strict=True):
                    memory.store(at, value)
            with part:
                for at, value in zip(places, values, strict=True):
                    room = builder.sub(memory.shape[1], at[1])
                    _masked(builder, "store", value.type, room, value, memory.address(at, value.type))

    return (types.void(array, types.intp, types.intp, vectors), generate) if array.layout == "C" else None
