"""Some rows reduced to sums that add up: all that is kept of a period."""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..kernels.cpu.cells import scatter
from ..kernels.cpu.counting import scramble
from ..kernels.cpu.gauging import add_pairs, add_segments, centre_values, score_values
from ..kernels.cpu.projection import locate
from ..kernels.cpu.simd import VECTOR_BYTES, aligned
from ..tables.names import simplified
from ..tables.row_digests import word_hashes
from ..tables.schema import Column, index_columns
from ..tables.values import codes_of, holds, is_missing, level_codes, numbers, spelt, vectors
from .gauges import BINS, Gauges, along, content_of, indicators

SLICES = 32
SLICE_BINS = 128
SLICE_REACH = 5.0
LISTED_LEVELS = 256
DIGESTS = 4096
WHOLE_ROWS = ""
_VALUES_AT_ONCE = 2**18
_TERMS_AT_ONCE = 32
_ADDED = "bins", "totals", "pairs", "segments", "segment_rows", "slices"


@dataclass(frozen=True, eq=False)
class Sums:
    rows: int
    contents: dict[str, list[str]]
    """What each column holds; several things, if its files disagree."""
    present: dict[str, int]
    levels: dict[str, dict[str, int]]
    """The rows at each of the commonest."""
    digests: dict[str, np.ndarray]
    """For whole rows and for each key, the least digests and how often each occurs: a sample of the distinct values."""
    bins: np.ndarray
    totals: np.ndarray
    """For each gauge, the number of finite values and their sum from its centre."""
    pairs: np.ndarray
    segments: np.ndarray
    segment_rows: np.ndarray
    slices: np.ndarray

    def __add__(self, other: "Sums") -> "Sums":
        if not (self.rows and other.rows):
            return self if self.rows else other
        return Sums(
            self.rows + other.rows,
            _merged(self.contents, other.contents, lambda a, b: sorted({*a, *b})),
            _merged(self.present, other.present, int.__add__),
            _merged(self.levels, other.levels, _commonest),
            _merged(self.digests, other.digests, lambda a, b: _least_digests(*np.hstack([a, b]))),
            *(_padded_sum(getattr(self, name), getattr(other, name)) for name in _ADDED),
        )

    @classmethod
    def nothing(cls, gauges: Gauges) -> "Sums":
        segments = len(gauges.segments)
        shapes = [
            (len(gauges.gauges), BINS),
            (len(gauges.gauges), 2),
            (len(gauges.pairs), 7),
            (segments, 4 * len(gauges.related)),
            (segments,),
            (SLICES, SLICE_BINS),
        ]
        return cls(0, {}, {}, {}, {}, *map(np.zeros, shapes))

    def fitted_to(self, gauges: Gauges) -> "Sums":
        """With empty lines for gauges that were added later."""
        more = [(0, len(gauges.gauges) - len(self.bins)), (0, 0)]
        return (
            replace(self, bins=np.pad(self.bins, more), totals=np.pad(self.totals, more))
            if more[0][1]
            else self
        )

    def compact(self) -> "Sums":
        return replace(self, bins=self.bins.astype(np.float32), segments=self.segments.astype(np.float32))

    def apart(self, prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """For a file: what JSON can hold, and the arrays."""
        plain = {each.name: getattr(self, each.name) for each in fields(self)[:4]} | {
            "keys": list(self.digests)
        }
        arrays = {f"{prefix}{name}": getattr(self, name) for name in _ADDED}
        return plain, arrays | {f"{prefix}digests{at}": each for at, each in enumerate(self.digests.values())}

    @classmethod
    def joined(cls, plain: dict[str, Any], arrays: Any, prefix: str) -> "Sums":
        digests = {key: arrays[f"{prefix}digests{at}"] for at, key in enumerate(plain["keys"])}
        own = {each.name: plain[each.name] for each in fields(cls)[:4]}
        return cls(**own, digests=digests, **{name: arrays[f"{prefix}{name}"] for name in _ADDED})


def _merged(first: dict, second: dict, merge: Any) -> dict:
    return first | second | {key: merge(first[key], second[key]) for key in first if key in second}


def _padded_sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = sorted((first, second), key=len)
    total = second.copy()
    total[: len(first)] += first
    return total


def _commonest(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict((Counter(first) + Counter(second)).most_common(LISTED_LEVELS))


def _least_digests(digests: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    if counts is None and len(digests) > 4 * DIGESTS:
        # Digests are even, so about twice as many as are wanted lie below this, unless most rows repeat.
        some = digests[digests < np.uint64(2**65 * DIGESTS // len(digests))]
        if (found := _least_digests(some, np.ones(len(some)))).shape[1] == DIGESTS:
            return found
    distinct, places = np.unique(digests, return_inverse=True)
    return np.array([distinct, np.bincount(places, counts).astype(np.uint64)])[:, :DIGESTS]


class Reader:
    """Reads the gauges off the batches of one table, which may lack some columns or hold other things in them."""

    def __init__(self, gauges: Gauges, columns: Sequence[Column], ignored: Collection[str] = ()) -> None:
        self.gauges = gauges
        spelling = {simplified(name): name for name, _ in gauges.seen}
        exact = {name for name, _ in gauges.seen}
        skipped = {*index_columns(columns), *ignored}
        self.columns = {
            each.name if each.name in exact else spelling.get(simplified(each.name), each.name): each
            for each in columns
            if each.name not in skipped or each.name in gauges.keys
        }
        """By the name that the gauges know."""
        self.contents = {name: content_of(column) for name, column in self.columns.items()}

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.columns.values()]

    def array(self, batch: pa.RecordBatch, name: str, content: str | None = None) -> pa.Array | None:
        found = self.contents.get(name)
        usable = (
            found not in (None, holds("empty")) and content in (None, found) and not self.columns[name].unread
        )
        return batch[self.columns[name].name] if usable else None

    @cached_property
    def _runs(self) -> list[list[int]]:
        """The gauges, by their column."""
        runs: dict[tuple[str, str], list[int]] = {}
        for place, gauge in enumerate(self.gauges.gauges):
            runs.setdefault((gauge.column, gauge.content), []).append(place)
        return list(runs.values())

    def values(self, batch: pa.RecordBatch, places: Sequence[int]) -> np.ndarray | None:
        """A line for each of these gauges, which are of one column."""
        own = [self.gauges.gauges[place] for place in places]
        if (array := self.array(batch, own[0].column, own[0].content)) is None:
            return None
        if own[0].direction:
            return along(array, np.array([each.direction for each in own]))
        if own[0].level is not None:
            return indicators(array, [each.level or "" for each in own])
        return numbers(array)[None]

    def segments(self, batch: pa.RecordBatch) -> np.ndarray:
        """For each segmenter, each row's place among all the segments, or -1."""
        found = np.full((len(self.gauges.segmenters), len(batch)), -1, np.int16)
        first = 0
        for line, (name, content, values) in zip(found, self.gauges.segmenters, strict=True):
            if (array := self.array(batch, name, content)) is not None:
                places = np.r_[first : first + len(values), -1, -1].astype(np.int16)
                places.take(codes_of(array, values), out=line)
            first += len(values)
        return found

    def digests(self, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
        found = {WHOLE_ROWS: np.zeros(len(batch), np.uint64)}
        for name, column in self.columns.items():
            if (array := self.array(batch, name)) is not None:
                own = scramble(_bits(array, column), zlib.crc32(simplified(name).encode(errors="replace")))
                found[WHOLE_ROWS] += own
                found |= {name: own[~is_missing(array)]} if name in self.gauges.keys else {}
        return found

    def sums(self, batch: pa.RecordBatch, with_slices: bool = True) -> Sums:
        sums = Sums.nothing(self.gauges)
        step = max(1024, _VALUES_AT_ONCE // max(1, len(self.gauges.gauges)))
        lines = [(run, values) for run in self._runs if (values := self.values(batch, run)) is not None]
        segments = self.segments(batch)
        for start in range(0, len(batch), step):
            part = slice(start, min(start + step, len(batch)))
            values = np.full((len(self.gauges.gauges), part.stop - start), np.nan)
            for run, own in lines:
                values[run[0] : run[-1] + 1] = own[:, part]
            self._add(sums, values, np.ascontiguousarray(segments[:, part]), with_slices)
        sums.segment_rows[:] = np.bincount(segments.ravel() + 1, minlength=len(sums.segment_rows) + 1)[1:]
        counted = {
            name: array for name in self.gauges.counted if (array := self.array(batch, name)) is not None
        }
        return replace(
            sums,
            rows=len(batch),
            contents={name: [content] for name, content in self.contents.items()},
            present={
                name: _present(batch[each.name]) for name, each in self.columns.items() if not each.unread
            },
            levels={name: _levels(array) for name, array in counted.items() if not self.columns[name].width},
            digests={name: _least_digests(each) for name, each in self.digests(batch).items()},
        )

    @cached_property
    def _arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        gauges = self.gauges
        centres = np.array([each.centre for each in gauges.gauges])
        axes = gauges.axes(SLICES) if gauges.joint else np.empty((0, 0))
        return (
            centres,
            np.array(gauges.pairs, np.int64).reshape(-1, 2),
            np.array(gauges.related, np.int64),
            axes,
        )

    def _add(self, sums: Sums, values: np.ndarray, segments: np.ndarray, with_slices: bool) -> None:
        centres, pairs, related, axes = self._arguments
        z: np.ndarray = np.empty(values.shape, np.float32)
        score_values(values, *self.gauges.tables, z, sums.bins)
        centre_values(values, centres, sums.totals)
        add_pairs(z, pairs, sums.pairs)
        count, width = sums.segments.shape
        room = aligned(_TERMS_AT_ONCE + count, width + -width % (VECTOR_BYTES // 8), np.float64)
        add_segments(values, z, related, segments, room[count:], room[:count])
        sums.segments[:] += room[:count, :width]
        if with_slices and len(axes):
            joint = z[: self.gauges.joint]
            joint[np.isnan(joint)] = 0
            reach = np.full(SLICES, SLICE_REACH, np.float32)
            cells, _ = locate(joint.T, np.zeros(len(joint)), 1.0, axes, -reach, reach, SLICE_BINS)
            scatter(cells, np.ones(z.shape[1]), sums.slices)


def _present(array: pa.Array) -> int:
    is_floating = pa.types.is_floating(array.type)
    return len(array) - (int(np.count_nonzero(is_missing(array))) if is_floating else array.null_count)


def _bits(array: pa.Array, column: Column) -> np.ndarray:
    if content_of(column) == "text":
        return word_hashes(array, as_written=True)
    if column.width:
        values = vectors(array, column.width)
        return (values[:, 0].astype(np.float64) + np.pi * values[:, -1]).view(np.uint64)
    if pa.types.is_integer(array.type) or pa.types.is_timestamp(array.type):
        # Identifiers and times have more digits than a float64.
        whole = array.view(pa.int64()) if pa.types.is_timestamp(array.type) else array
        return whole.cast(pa.int64(), safe=False).fill_null(-(2**63)).to_numpy().view(np.uint64)
    return (numbers(array).astype(np.float64) + 0.0).view(np.uint64)


def _levels(array: pa.Array) -> dict[str, int]:
    coded = array.dictionary_encode()
    counts = np.bincount(level_codes(coded), minlength=len(coded.dictionary) + 1)[:-1]
    order = np.argsort(-counts, kind="stable")[: min(LISTED_LEVELS, np.count_nonzero(counts))]
    levels = coded.dictionary.take(order)
    is_words = pa.types.is_string(levels.type) or pa.types.is_large_string(levels.type)
    names = levels.to_pylist() if is_words else [spelt(each, "number") for each in numbers(levels).tolist()]
    return dict(zip(names, counts[order].tolist(), strict=True))
