"""The columns that a table may have, and the size of chunk that follows from them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .names import index_like

MAX_COLUMNS = 4096
MAX_LEVELS = 4096
MAX_LEVEL_BYTES = 256
MAX_VECTOR_WIDTH = 4095
FEW_LEVELS = 32
CHUNK_BYTES = 16 * 2**20

_LOCAL_DATE = re.compile(r"(\d\d?[-/. ](\d\d?|\w{3,9})[-/. ]\d\d(\d\d)?|\d{4}/\d\d?/\d\d?)( .*)?")


Kind = Literal["number", "category", "text", "time", "vector", "empty"]


@dataclass(frozen=True)
class Column:
    """One column of a table.

    A number reads as an Arrow integer, float, boolean or time of day; a category as an Arrow dictionary whose values
    are `levels` in every chunk, or as the numbers that it was declared over; text as strings; a time as a date or
    timestamp; a vector as a list of fixed size; an empty column as nulls. Missing values are nulls, or NaN.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    """A category's distinct values, sorted."""
    width: int = 0
    """A vector's length."""
    is_coded: bool = False
    """Whether it is a category whose values are numbers."""
    is_index: bool = False
    """Whether its writer says that it is a frame's index."""
    unread: str = ""
    """For a column that only seems empty, what it holds in the file."""


@dataclass(frozen=True)
class Field:
    """A column with the Arrow type that it reads as."""

    name: str
    type: pa.DataType
    levels: tuple[str, ...] = ()
    text_bytes: int = 0
    """The mean size of a text value."""
    is_index: bool = False
    unread: str = ""

    @property
    def kind(self) -> Kind:
        return "category" if self.levels else kind_of(self.name, self.type)

    @property
    def is_words(self) -> bool:
        """Whether it is a category that reads as a dictionary."""
        return pa.types.is_dictionary(self.type)

    @property
    def width(self) -> int:
        return getattr(self.type, "list_size", 0)

    @property
    def column(self) -> Column:
        is_coded = bool(self.levels) and not self.is_words
        return Column(self.name, self.kind, self.levels, self.width, is_coded, self.is_index, self.unread)

    @property
    def row_bytes(self) -> int:
        if self.kind in ("text", "empty"):
            return self.text_bytes + 8
        if self.kind == "vector":
            return max(1, self.width) * self.type.value_type.byte_width
        return 8 if self.kind == "time" else -(-self.type.bit_width // 8)


def kind_of(name: str, dtype: pa.DataType) -> Kind:
    """The kind of a column of this Arrow type."""
    types = pa.types
    if types.is_null(dtype):
        return "empty"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype) or types.is_time(dtype):
        return "number"
    if types.is_date(dtype) or types.is_timestamp(dtype):
        return "time"
    if types.is_dictionary(dtype):
        return "category"
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return "text"
    if is_list(dtype) and types.is_floating(dtype.value_type):
        return "vector"
    raise InputError(f"Column {name!r} holds {dtype}; only numbers, vectors, text and dates can be read")


def is_list(dtype: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(dtype, lists) and not pa.types.is_map(dtype)


def index_columns(columns: Sequence[Column]) -> list[str]:
    """Those that are declared a frame's index, or that are numbers under such a name."""
    named = index_like([column.name for column in columns])
    return [each.name for each in columns if each.is_index or (each.name in named and each.kind == "number")]


def are_local_dates(words: Iterable[str]) -> bool:
    """01/02/2024 has two readings, and is a category under neither."""
    return all(map(_LOCAL_DATE.fullmatch, words))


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

    def field(self, name: str, is_declared: bool = False) -> Field:
        """A column that its writer declared a category stays one, however rare its levels."""
        if not self.count:
            return Field(name, pa.null())
        few = self.levels is not None and len(self.levels) <= max(FEW_LEVELS, self.count // 2)
        if self.levels and (is_declared or (few and not are_local_dates(self.levels))):
            return category(name, self.levels)
        return Field(name, pa.large_string(), text_bytes=int(np.ceil(self.size / self.count)))
