"""Sums over two columns: of one within each level of another, and of the products of two numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...kernels.cpu.simd import VECTOR_BYTES, aligned
from ...kernels.cpu.sketching import add_pairs, add_segments
from ..names import simplified
from .numbers import NumberSketch, pooled

_MOST_PAIRS = 48 * 47 // 2
_FEWEST_NEIGHBOURS = 4
_ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Segments:
    """The rows at each level of one column. The matrices are (levels, columns)."""

    levels: tuple[str, ...]
    rows: np.ndarray
    columns: tuple[str, ...]
    present: np.ndarray
    sums: np.ndarray
    """Of numbers; 0 for other columns."""

    def __add__(self, other: "Segments") -> "Segments":
        levels, down = _union(self.levels, other.levels)
        columns, across = _union(self.columns, other.columns)
        rows = np.zeros(len(levels), np.int64)
        present, sums = (np.zeros((len(levels), len(columns)), kind) for kind in (np.int64, np.float64))
        for each, lines, places in zip((self, other), down, across, strict=True):
            rows[lines] += each.rows
            present[np.ix_(lines, places)] += each.present
            sums[np.ix_(lines, places)] += each.sums
        return Segments(levels, rows, columns, present, sums)


def sum_by_segment(lines: np.ndarray, codes: Sequence[np.ndarray], sizes: Sequence[int]) -> list[np.ndarray]:
    """For each array of codes, the sums (size, lines) by code. The code `size` is left out."""
    starts = np.cumsum([0, *(size + 1 for size in sizes)]).tolist()
    segments = np.empty((len(codes), lines.shape[1]), np.uint16)
    for own, line, start in zip(codes, segments, starts, strict=False):
        # Without `dtype`, the sum is taken in the codes' own single byte, and wraps round.
        np.add(own, start, out=line, dtype=np.uint16, casting="unsafe")
    room = aligned(starts[-1] + _ROWS_AT_ONCE, len(lines) + -len(lines) % (VECTOR_BYTES // 8), np.float64)
    add_segments(lines, segments, room[starts[-1] :], room[: starts[-1]])
    return [
        room[start : start + size, : len(lines)].copy() for start, size in zip(starts, sizes, strict=False)
    ]


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """An order that does not depend on how a file lists or spells its columns."""
    return tuple(sorted(names, key=lambda name: (simplified(name), name)))


@lru_cache(16)
def pairs_among(count: int) -> np.ndarray:
    """All pairs of a few columns. Of many, each column is paired with the next few, so that the work stays linear."""
    reach = (
        count if count * (count - 1) // 2 <= _MOST_PAIRS else max(_FEWEST_NEIGHBOURS, _MOST_PAIRS // count)
    )
    pairs = [(j, k) for j in range(count) for k in range(j + 1, min(count, j + 1 + reach))]
    return np.array(pairs, np.int64).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Of each pair (a, b) of `pairs_among` the columns, over the rows that have both."""

    columns: tuple[str, ...]
    """Those with numbers or times, `in_order`."""
    moments: np.ndarray
    """Eight lines: rows; the means of a and b; the sums of aa, bb and ab about those; rows with a > b, and a < b."""

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(cls, columns: Sequence[str], lines: np.ndarray, sketches: Sequence[NumberSketch]) -> "Pairs":
        pairs = pairs_among(len(columns))
        rows = lines.shape[1]
        means, squares = (
            np.array([getattr(each, name) for each in sketches]) for name in ("mean", "squares")
        )
        has_gaps = np.array([each.finite < rows for each in sketches], bool)
        add_pairs(lines, means, has_gaps, pairs, sums := np.zeros((len(pairs), 8)))
        greater, less, ab, n, a, b, aa, bb = sums.T
        j, k = pairs.T
        n, aa, bb = np.where(
            has_gaps[j] | has_gaps[k], [n, aa, bb], [np.full(len(n), rows), squares[j], squares[k]]
        )
        shift_a, shift_b = a / n.clip(1), b / n.clip(1)
        centred = aa - a * shift_a, bb - b * shift_b, ab - a * shift_b
        return cls(
            tuple(columns), np.array([n, means[j] + shift_a, means[k] + shift_b, *centred, greater, less])
        )

    @np.errstate(invalid="ignore", over="ignore")
    def __add__(self, other: "Pairs") -> "Pairs":
        columns = in_order({*self.columns, *other.columns})
        first, second = (each.among(columns) for each in (self, other))
        n, means, squares = pooled(*((each[0], each[1:3], each[3:5]) for each in (first, second)))
        steps = second[1:3] - first[1:3]
        products = first[5] + second[5] + steps[0] * steps[1] * first[0] * second[0] / n.clip(1)
        return Pairs(columns, np.vstack([n, means, squares, products, first[6:] + second[6:]]))

    def among(self, columns: tuple[str, ...]) -> np.ndarray:
        """The moments of the pairs of other columns, with zeros for those that are not here."""
        if columns == self.columns:
            return self.moments
        own = {
            (self.columns[j], self.columns[k]): at for at, (j, k) in enumerate(pairs_among(len(self.columns)))
        }
        places = [own.get((columns[j], columns[k]), -1) for j, k in pairs_among(len(columns))]
        return np.pad(self.moments, [(0, 0), (0, 1)])[:, places]


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[tuple[str, ...], list[list[int]]]:
    """The names in either, and the places there of each one's."""
    places = {name: at for at, name in enumerate(dict.fromkeys([*first, *second]))}
    return tuple(places), [[places[name] for name in each] for each in (first, second)]
