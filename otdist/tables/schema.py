"""The columns that a table may have, and the size of chunk that follows from them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError

MAX_COLUMNS = 4096
MAX_LEVELS = 4096
MAX_LEVEL_BYTES = 256
FEW_LEVELS = 32
CHUNK_BYTES = 16 * 2**20

_LOCAL_DATE = re.compile(r"(\d\d?[-/. ](\d\d?|\w{3,9})[-/. ]\d\d(\d\d)?|\d{4}/\d\d?/\d\d?)( .*)?")


Kind = Literal["number", "category", "text", "time", "empty"]


@dataclass(frozen=True)
class Column:
    """One column of a table.

    A number reads as an Arrow integer, float or boolean; a category as an Arrow dictionary whose values are
    `levels` in every chunk; text as strings; a time as a date or timestamp; an empty column as nulls.
    Missing values are nulls (or NaN, in a float column).
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    """A category's distinct values, sorted."""


@dataclass(frozen=True)
class Field:
    """A column with the Arrow type that it reads as."""

    name: str
    type: pa.DataType
    levels: tuple[str, ...] = ()
    text_bytes: int = 0
    """The mean size of a text value."""

    @property
    def kind(self) -> Kind:
        if pa.types.is_dictionary(self.type):
            return "category"
        if pa.types.is_large_string(self.type):
            return "text"
        if pa.types.is_null(self.type):
            return "empty"
        return "time" if pa.types.is_temporal(self.type) else "number"

    @property
    def column(self) -> Column:
        return Column(self.name, self.kind, self.levels)

    @property
    def row_bytes(self) -> int:
        if self.kind in ("text", "empty"):
            return self.text_bytes + 8
        return 8 if self.kind == "time" else -(-self.type.bit_width // 8)


def category(name: str, levels: Iterable[str]) -> Field:
    ordered = tuple(sorted(levels))
    return Field(name, pa.dictionary(pa.int8() if len(ordered) < 128 else pa.int16(), pa.string()), ordered)


def rows_per_chunk(row_bytes: int) -> int:
    """The largest power of two from 2**12 to 2**18 that keeps a chunk of all columns within CHUNK_BYTES."""
    return 1 << min(18, max(12, (CHUNK_BYTES // row_bytes).bit_length() - 1))


def check_column_count(count: int, source: object) -> None:
    if not count:
        raise InputError(f"{source} has no columns.")
    if count > MAX_COLUMNS:
        raise InputError(f"{source} has {count:,} columns; the limit is {MAX_COLUMNS:,}.")


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """The names, with `.1`, `.2` and so on after those that repeat an earlier one."""
    taken = set(names)
    result: dict[str, None] = {}
    for name in names:
        candidate = name
        repeat = 0
        while candidate in result or (repeat and candidate in taken):
            repeat += 1
            candidate = f"{name}.{repeat}"
        result[candidate] = None
    return tuple(result)


@dataclass(frozen=True)
class Words:
    """What has been seen of a column of strings: enough to tell a category from text."""

    levels: set[str] | None
    """None once there are too many, or one is too long."""
    count: int = 0
    size: int = 0

    @classmethod
    def of(cls, strings: pa.Array, *, with_levels: bool = True) -> "Words":
        """`strings` may be dictionary-encoded."""
        count = len(strings) - strings.null_count
        if pa.types.is_dictionary(strings.type):
            indices = strings.indices.drop_null() if strings.null_count else strings.indices
            uses = np.bincount(indices.to_numpy(), minlength=len(strings.dictionary))
            size = int(uses @ pc.binary_length(strings.dictionary).to_numpy())
            return cls(
                cls.of(strings.dictionary.filter(uses > 0), with_levels=with_levels).levels, count, size
            )
        sizes = pc.binary_length(strings)
        levels = None
        if with_levels and (pc.max(sizes).as_py() or 0) <= MAX_LEVEL_BYTES:
            # The first rows settle it for free text, which saves hashing the rest.
            for part in (strings[: 2 * MAX_LEVELS], strings):
                if len(distinct := pc.unique(part).drop_null()) > MAX_LEVELS:
                    break
            else:
                levels = set(distinct.to_pylist())
        return cls(levels, count, pc.sum(sizes, min_count=0).as_py())

    def __add__(self, other: "Words") -> "Words":
        levels = None if self.levels is None or other.levels is None else self.levels | other.levels
        is_few = levels is not None and len(levels) <= MAX_LEVELS
        return Words(levels if is_few else None, self.count + other.count, self.size + other.size)

    def field(self, name: str) -> Field:
        if not self.count:
            return Field(name, pa.null())
        few = self.levels is not None and len(self.levels) <= max(FEW_LEVELS, self.count // 2)
        # 01/02/2024 has two readings, and is a category under neither.
        if few and self.levels and not all(map(_LOCAL_DATE.fullmatch, self.levels)):
            return category(name, self.levels)
        return Field(name, pa.large_string(), text_bytes=int(np.ceil(self.size / self.count)))
