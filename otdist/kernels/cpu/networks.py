"""Sorting networks, which sort each lane of some vectors apart, without a branch."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from .simd import Memory, Vector, intrinsic, transposed

BLOCK = 16
_INDEX = ir.IntType(64)


def _merging(places: range) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge, for places whose two halves are sorted."""
    if len(places) == 2:
        yield places[0], places[1]
        return
    yield from _merging(places[::2])
    yield from _merging(places[1::2])
    yield from zip(places[1:-1:2], places[2::2], strict=True)


def _sorting(places: range) -> Iterator[tuple[int, int]]:
    if half := len(places) // 2:
        yield from _sorting(places[:half])
        yield from _sorting(places[half:])
        yield from _merging(places)


@intrinsic
def settle(typing: Any, values: Any, segment: Any) -> Any:
    """Sort values that are in order but for runs of up to `BLOCK` + 1.

    Each lane goes through one `segment` of them, and on through the first block of the next. It sorts a block,
    merges it with what it holds, and writes back the lower half. A segment is two whole blocks or more, and `values`
    must be as many segments as there are lanes, and one block.
    """
    kind = Vector(values.dtype)
    width = kind.lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory = Memory(context, builder, values, arguments[0])
        starts = [builder.mul(arguments[1], _INDEX(lane)) for lane in range(width)]
        lowest = ir.Constant(context.get_value_type(kind), [-float("inf")] * width)
        held = [cgutils.alloca_once_value(builder, lowest) for _ in range(BLOCK)]

        def places(at: Any, shift: int) -> list[list]:
            return [[builder.add(start, builder.add(at, _INDEX(shift)))] for start in starts]

        def write(at: Any, shift: int, vectors: list) -> None:
            for j in range(0, BLOCK, width):
                turned = transposed(builder, vectors[j : j + width])
                for place, vector in zip(places(at, shift + j), turned, strict=True):
                    memory.store(place, vector)

        stop = builder.add(arguments[1], _INDEX(BLOCK))
        with cgutils.for_range_slice(builder, _INDEX(0), stop, _INDEX(BLOCK)) as (at, _):
            both = list(map(builder.load, held))
            for j in range(0, BLOCK, width):
                both += transposed(builder, [memory.load(place, width) for place in places(at, j)])
            for low, high in [*_sorting(range(BLOCK, 2 * BLOCK)), *_merging(range(2 * BLOCK))]:
                a = both[low]
                b = both[high]
                both[low] = builder.select(builder.fcmp_ordered("<", b, a), b, a)
                both[high] = builder.select(builder.fcmp_ordered(">", a, b), a, b)
            for vector, kept in zip(both[BLOCK:], held, strict=True):
                builder.store(vector, kept)
            with builder.if_then(builder.icmp_signed(">", at, _INDEX(0)), likely=True):
                write(at, -BLOCK, both[:BLOCK])
        write(arguments[1], 0, list(map(builder.load, held)))

    return (types.void(values, types.intp), generate) if values.layout == "C" else None
