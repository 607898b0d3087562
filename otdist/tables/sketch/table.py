"""The sketch of some rows: that of each column, and sums over pairs of columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...kernels.cpu.projection import project
from ...kernels.cpu.sketching import digest_numbers
from ...randomness import stream
from ..schema import MAX_LEVELS, Column
from ..values import is_missing, numbers, vectors
from .columns import (
    NOTHING,
    NUMBERS,
    TIMES,
    WORDS,
    ColumnSketch,
    LevelLimit,
    content_of,
    salt_of,
    sketch_numbers,
    sketch_words,
)
from .digests import LeastDigests
from .numbers import NumberSketch, read_only
from .relations import Pairs, Segments, in_order, sum_by_segment

SKIPPED = "values that were not read"
LENGTH = "length"
FOR_ONE_TABLE = LevelLimit(MAX_LEVELS, 2**20)
FOR_EVERY_PERIOD = LevelLimit(1024, 2**14)
_DIGESTS_OF_ROWS = 2048
_DIGESTS_OF_TIMELESS_ROWS = 256
_NO_VALUES = 2**62
"""The digest of a row of gaps. It is not 0, which would stand for no row."""
_DIRECTIONS = 8
MOST_CODES = 12
_CODES = range(-1, 100)
_NARROW, _WIDE = 32, 64
_SEGMENTERS_OF_A_WIDE_TABLE = 16


class Key(NamedTuple):
    """A column has several sketches if it holds vectors, or if its files disagree on what it holds."""

    name: str
    content: str
    facet: str = ""
    """For vectors: `LENGTH`, or the number of a direction."""


@dataclass(frozen=True, eq=False)
class TableSketch:
    """It is the same for the same rows, in any order and any split, but for the rounding of sums."""

    rows: int = 0
    columns: dict[Key, ColumnSketch] = field(default_factory=dict)
    digests: LeastDigests | None = None
    """Of whole rows."""
    segments: dict[str, Segments] = field(default_factory=dict)
    """By each column that has few levels."""
    pairs: Pairs = field(default_factory=lambda: Pairs((), np.empty((8, 0))))
    limit: LevelLimit = FOR_EVERY_PERIOD
    timeless: LeastDigests | None = None
    """Of rows without their times, which show a load that comes again under another date."""
    is_rough: bool = False
    """Whether an earlier release made it. It then has exact counts and means, but only a rough histogram."""

    def __add__(self, other: "TableSketch") -> "TableSketch":
        if not (self.rows and other.rows):
            return self if self.rows else other
        columns = self.columns | other.columns
        for key in self.columns.keys() & other.columns.keys():
            columns[key] = self.columns[key].merged(other.columns[key], self.limit)
        segments = {}
        for name, own in (self.segments | other.segments).items():
            total = self.segments[name] + own if name in self.segments and name in other.segments else own
            content = next(
                (key.content for key, each in columns.items() if key.name == name and each.present), ""
            )
            is_whole = total.rows.sum() == columns[Key(name, content)].present
            if is_whole and len(total.levels) <= _most_segments(content, len({key.name for key in columns})):
                segments[name] = total
        return TableSketch(
            self.rows + other.rows,
            columns,
            self.digests and other.digests and self.digests + other.digests,
            segments,
            self.pairs + other.pairs,
            self.limit,
            self.timeless and other.timeless and self.timeless + other.timeless,
            self.is_rough or other.is_rough,
        )

    def renamed(self, names: Mapping[str, str]) -> "TableSketch":
        """For a file that spells its columns differently from the others."""

        def new(name: str) -> str:
            return names.get(name, name)

        return replace(
            self,
            columns={key._replace(name=new(key.name)): each for key, each in self.columns.items()},
            segments={
                new(name): replace(each, columns=tuple(map(new, each.columns)))
                for name, each in self.segments.items()
            },
            pairs=replace(self.pairs, columns=tuple(map(new, self.pairs.columns))),
        )


def _most_segments(content: str, columns: int) -> int:
    """Each level takes room for sums of every other column, so the columns of a wide table may have fewer."""
    if content == WORDS:
        return 64 if columns <= _NARROW else 32
    return MOST_CODES if content == NUMBERS and columns <= _WIDE else 0


class Sketcher:
    """Makes the sketch of each batch of one table."""

    def __init__(
        self,
        columns: Sequence[Column],
        skipped: Collection[str] = (),
        limit: LevelLimit = FOR_ONE_TABLE,
        seed: int = 0,
        time: Collection[str] = (),
    ) -> None:
        """Of the `skipped` columns, the sketch notes only that they exist. `time` names those that date a row."""
        self._times = {*time, *(each.name for each in columns if each.kind == "time")}
        self.columns = {each.name: each for each in columns if each.name not in skipped}
        self.limit = limit
        self.seed = seed
        self._keys = {
            each.name: Key(each.name, SKIPPED if each.name in skipped else content_of(each))
            for each in columns
        }
        self._measured = in_order(name for name, key in self._keys.items() if key.content in (NUMBERS, TIMES))
        words = in_order(name for name, key in self._keys.items() if key.content == WORDS)
        self._may_segment = set(words[:_SEGMENTERS_OF_A_WIDE_TABLE] if len(columns) > _WIDE else self.columns)

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return [name for name, each in self.columns.items() if not each.unread]

    def __call__(self, batch: pa.RecordBatch) -> TableSketch:
        if not len(batch):
            return TableSketch(limit=self.limit)
        names = self.names
        with_gaps = [
            name for name in names if batch[name].null_count or pa.types.is_floating(batch[name].type)
        ]
        lines = np.empty((len(self._measured) + len(with_gaps), len(batch)))
        columns, codes, rows = self._sketch_columns(batch, lines)
        own = {name: columns[self._keys[name]] for name in names}
        with_gaps = [name for name in with_gaps if own[name].present < len(batch)]
        measured = lines[: len(self._measured)]
        for name, line in zip(with_gaps, lines[len(measured) :], strict=False):
            line[:] = is_missing(batch[name])
        return TableSketch(
            len(batch),
            columns,
            LeastDigests.of(_DIGESTS_OF_ROWS, rows[0] + rows[1]),
            self._segments(lines[: len(measured) + len(with_gaps)], with_gaps, codes),
            Pairs.of(self._measured, measured, [own[name].numbers for name in self._measured]),
            self.limit,
            LeastDigests.of(_DIGESTS_OF_TIMELESS_ROWS, rows[0]),
        )

    def row_digests(self, batch: pa.RecordBatch) -> np.ndarray:
        return self._sketch_columns(batch, np.empty((len(self._measured), len(batch))))[2].sum(axis=0)

    def value_digests(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        """0 where a value is missing."""
        return Sketcher([self.columns[name]], seed=self.seed).row_digests(batch) - np.uint64(2 * _NO_VALUES)

    def _sketch_columns(
        self, batch: pa.RecordBatch, lines: np.ndarray
    ) -> tuple[dict[Key, ColumnSketch], dict[str, tuple[dict[str, int], np.ndarray]], np.ndarray]:
        """It fills the `lines`. It also returns the levels and codes of the columns that make segments, and two lines
        that add up to each row's digest: one without its times, and one of those.
        """
        line_of = dict(zip(self._measured, lines, strict=False))
        columns = dict.fromkeys(self._keys.values(), ColumnSketch())
        codes = {}
        row_digests = np.full((2, len(batch)), _NO_VALUES, np.uint64)
        for name in self.names:
            key, array, salt = self._keys[name], batch[name], salt_of(name)
            rows = row_digests[int(name in self._times)]
            most = _most_segments(key.content, len(self._keys)) * (name in self._may_segment)
            if key.content == WORDS:
                columns[key], places = sketch_words(array, salt, rows, self.limit)
                if (levels := columns[key].levels) and places is not None and len(levels) <= most:
                    codes[name] = levels, places
            elif name in line_of:
                line_of[name][:] = numbers(array)
                sketch = columns[key] = sketch_numbers(array, line_of[name], salt, rows)
                are_small = _CODES[0] <= sketch.numbers.minimum and sketch.numbers.maximum <= _CODES[-1]
                if are_small and (levels := sketch.levels_of_numbers(most)):
                    codes[name] = levels, _places(line_of[name], levels)
            elif key.content != NOTHING:
                facets = facets_of(array, self.columns[name].width, self.seed)
                digests = digest_numbers(read_only(facets["1"]), salt, rows)
                columns[key] = ColumnSketch(
                    len(array) - array.null_count, digests=LeastDigests.of(64, digests)
                )
                for facet, values in facets.items():
                    sketch = ColumnSketch(numbers=NumberSketch.of(values))
                    columns[key._replace(facet=facet)] = replace(sketch, present=sketch.numbers.finite)
        return columns, codes, row_digests

    def _segments(
        self, lines: np.ndarray, with_gaps: list[str], codes: dict[str, tuple[dict[str, int], np.ndarray]]
    ) -> dict[str, Segments]:
        """`lines` has the values of the measured columns, and then 1 for each gap in the columns `with_gaps`."""
        if not codes:
            return {}
        columns = (*self._measured, *(name for name in self.names if name not in self._measured))
        gappy = [columns.index(name) for name in with_gaps]
        totals = sum_by_segment(
            lines, [own for _, own in codes.values()], [len(own) for own, _ in codes.values()]
        )
        found = {}
        for (name, (levels, _)), total in zip(codes.items(), totals, strict=True):
            rows = np.array(list(levels.values()))
            present = np.repeat(rows[:, None], len(columns), axis=1)
            present[:, gappy] -= total[:, len(self._measured) :].astype(np.int64)
            sums = np.zeros(present.shape)
            sums[:, : len(self._measured)] = total[:, : len(self._measured)]
            found[name] = Segments(tuple(levels), rows, columns, present, sums)
        return found


def _places(values: np.ndarray, levels: dict[str, int]) -> np.ndarray:
    """Each value's place among the `levels`, which spell small whole numbers. NaN comes after them."""
    table = np.full(len(_CODES) + 1, len(levels), np.uint8)
    table[[int(level) - _CODES[0] for level in levels]] = np.arange(len(levels))
    return table.take((np.fmin(values, _CODES.stop) - _CODES[0]).astype(np.intp))


def facets_of(array: pa.Array, width: int, seed: int) -> dict[str, np.ndarray]:
    """The numbers that stand for vectors: their lengths, and their places along some fixed directions."""
    rows = vectors(array, width).astype(np.float32, copy=False)
    directions = _directions(width, seed)
    project(
        rows, np.zeros(width), 1.0, directions, along := np.empty((len(directions), len(rows)), np.float32)
    )
    found = {LENGTH: np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)).astype(np.float32)}
    found |= {str(at): line for at, line in enumerate(along, 1)}
    return {facet: values.astype(np.float64) for facet, values in found.items()}


@lru_cache(16)
def _directions(width: int, seed: int) -> np.ndarray:
    normal = stream(seed, "sketch directions").normal(size=(min(_DIRECTIONS, width), width))
    return (normal / np.linalg.norm(normal, axis=1, keepdims=True)).astype(np.float32)
