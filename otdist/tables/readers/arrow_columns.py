"""Arrow's many types, brought to the few that a table has. Files and frames share these rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..conversions import TODAY, ColumnConversions
from ..schema import MAX_LEVELS, MAX_VECTOR_WIDTH, Field, Words, is_list
from ..values import as_vectors, composed, spelt, vectors
from .decimals import nearest_floats
from .notations import TIME_OF_DAY

BATCH_ROWS = 2**17
WORDS = pa.large_string()
INDEX = "index"
CATEGORY = "category"
UNREAD = "unread"

_TICKS_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_STRINGS = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()
_HEXADECIMAL = np.array([list(f"{byte:02x}".encode()) for byte in range(256)], np.uint8)
_LONGEST_CODE = 1e15


def marked(column: pa.Field, mark: str, value: str = "1") -> pa.Field:
    """With what its writer says about it beyond its type."""
    return column.with_metadata({**(column.metadata or {}), f"otdist {mark}".encode(): value.encode()})


def mark_of(column: pa.Field, mark: str) -> str:
    return (column.metadata or {}).get(f"otdist {mark}".encode(), b"").decode()


def storage_type(arrow: pa.DataType) -> pa.DataType:
    return storage_type(arrow.storage_type) if isinstance(arrow, pa.BaseExtensionType) else arrow


def flat_fields(column: pa.Field) -> Iterator[pa.Field]:
    """A struct's members are columns, named as `a.b`."""
    if pa.types.is_struct(arrow := storage_type(column.type)) and arrow.num_fields:
        for member in arrow:
            yield from flat_fields(
                member.with_name(f"{column.name}.{member.name}").with_metadata(column.metadata or {})
            )
    else:
        yield marked(column, CATEGORY) if pa.types.is_dictionary(column.type) else column


def flat_arrays(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(arrow := storage_type(array.type)) and arrow.num_fields:
        for member in getattr(array, "storage", array).flatten():
            yield from flat_arrays(member)
    else:
        yield array


def flat_schema(schema: pa.Schema) -> list[pa.Field]:
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return [
        leaf for each in schema for leaf in flat_fields(marked(each, INDEX) if each.name in indexes else each)
    ]


def stored_type(arrow: pa.DataType, how: ColumnConversions = TODAY.columns) -> pa.DataType | None:
    """The type that a table keeps it in, if any. Strings and lists are provisional until they are surveyed."""
    types = pa.types
    if types.is_dictionary(arrow):
        return (
            WORDS if types.is_struct(storage_type(arrow.value_type)) else stored_type(arrow.value_type, how)
        )
    if _is_uuid(arrow) or (arrow := storage_type(arrow)) in _STRINGS:
        return WORDS
    if types.is_float16(arrow):
        return pa.float32()
    if types.is_decimal(arrow):
        return pa.float64() if arrow.scale else pa.int64()
    if types.is_duration(arrow) or types.is_interval(arrow):
        return pa.int64() if types.is_duration(arrow) and not how.reads_times else pa.float64()
    if types.is_time(arrow):
        return TIME_OF_DAY if how.reads_times else WORDS
    if types.is_date(arrow):
        return pa.date32()
    if is_list(arrow):
        item = arrow.value_type
        if types.is_null(item):
            return item
        if types.is_integer(item) or types.is_floating(item) or types.is_decimal(item):
            is_short = item.bit_width <= 16 or types.is_float32(item)
            return pa.large_list(pa.float32() if is_short else pa.float64())
    plain = types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp, types.is_null
    return arrow if any(is_a(arrow) for is_a in plain) else None


def _is_uuid(arrow: pa.DataType) -> bool:
    return getattr(arrow, "extension_name", None) == "arrow.uuid"


def converted(array: pa.Array, arrow: pa.DataType, how: ColumnConversions = TODAY.columns) -> pa.Array:
    """In a type from `stored_type`, or a wider one. Strings keep their dictionary, which saves hashing every row."""
    types = pa.types
    if types.is_null(arrow) or array.null_count == len(array):
        return pa.nulls(len(array), arrow)
    if types.is_dictionary(array.type):
        values = converted(array.dictionary, arrow, how)
        if arrow == WORDS and not values.null_count:
            return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)
        return values.take(array.indices)
    if _is_uuid(array.type):
        return _uuid_text(array.storage)
    if isinstance(array, pa.ExtensionArray):
        return converted(array.storage, arrow, how)
    if types.is_struct(array.type):
        # The bins that pandas' `cut` makes.
        return pa.array([" to ".join(map(str, each.values())) for each in array.to_pylist()], WORDS)
    if is_list(array.type):
        return _lists(array, arrow, how)
    if types.is_decimal(array.type) and types.is_floating(arrow) and how.nearest_decimals:
        array = nearest_floats(array)
    elif types.is_interval(array.type):
        parts = np.frombuffer(array.buffers()[1], "<i4,<i4,<i8", len(array), 16 * array.offset)
        array = interval_seconds(parts["f0"], parts["f1"], parts["f2"] / 1e9, array)
    elif types.is_duration(array.type) and how.reads_times:
        array = pc.divide(
            array.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS_A_SECOND[array.type.unit]
        )
    # Only nanoseconds are lost, and only beside times that they cannot reach.
    array = array.cast(arrow, safe=not (types.is_temporal(arrow) and getattr(array.type, "unit", "") == "ns"))
    return composed(array) if arrow == WORDS and how.composes_accents else array


def interval_seconds(months: np.ndarray, days: np.ndarray, seconds: np.ndarray, like: pa.Array) -> pa.Array:
    """A month counts 30 days, as it does when a database compares intervals."""
    return pa.array(
        (months * 30.0 + days) * 86_400 + seconds, mask=like.is_null().to_numpy(zero_copy_only=False)
    )


def _lists(array: pa.Array, arrow: pa.DataType, how: ColumnConversions) -> pa.Array:
    if not (width := getattr(arrow, "list_size", 0)):
        # Only its lengths are wanted yet.
        return array
    if pa.types.is_decimal(array.type.value_type) and how.nearest_decimals:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        array = pa.LargeListArray.from_arrays(np.r_[0, lengths.cumsum()], nearest_floats(array.flatten()))
    rows = vectors(array.cast(pa.large_list(arrow.value_type), safe=False), width)
    return as_vectors(rows, pc.list_value_length(array).fill_null(0).to_numpy() == 0)


def _uuid_text(array: pa.Array) -> pa.Array:
    data = np.frombuffer(array.buffers()[1], np.uint8, 16 * len(array), 16 * array.offset)
    text = np.insert(_HEXADECIMAL[data].reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    words = pa.Array.from_buffers(pa.binary(36), len(array), [None, pa.py_buffer(np.ascontiguousarray(text))])
    return pc.if_else(array.is_valid(), words.cast(pa.large_binary()).cast(WORDS), None)


def may_not_fit(arrow: pa.DataType) -> bool:
    """Whether only its values can tell if `converted` takes it."""
    return pa.types.is_decimal(arrow) and not arrow.scale and arrow.precision > 18


@dataclass(frozen=True)
class Draft:
    """A column before its values are surveyed."""

    field: Field
    declared: pa.DataType
    is_category: bool = False
    may_not_fit: bool = False

    @property
    def needs_survey(self) -> bool:
        kind = self.field.kind
        return kind in ("text", "vector") or (kind == "number" and self.is_category) or self.may_not_fit

    @classmethod
    def of(cls, name: str, arrow: pa.DataType | None, *declared: pa.Field) -> "Draft":
        """From what each file declares. Without a type, it is not read."""
        first = next((each for each in declared if each.type != pa.null()), declared[0])
        unread = mark_of(first, UNREAD) or ("" if arrow is not None else _described(first.type))
        return cls(
            Field(name, pa.null() if unread else arrow, is_index=bool(mark_of(first, INDEX)), unread=unread),
            first.type,
            any(mark_of(each, CATEGORY) for each in declared),
            any(may_not_fit(each.type) for each in declared),
        )

    def settled_by(self, array: pa.Array, how: ColumnConversions = TODAY.columns) -> Field:
        """The field, if these are all of its values."""
        try:
            return Seen.of(converted(array, self.field.type, how), self).settle(self)
        except pa.ArrowException:
            return Seen(fits=False).settle(self)

    def unread(self, what: str | None = None) -> Field:
        return replace(self.field, type=pa.null(), unread=what or _described(self.declared))


def _described(arrow: pa.DataType) -> str:
    if pa.types.is_map(arrow):
        return "maps"
    if is_list(arrow):
        return "lists of other things than numbers"
    is_binary = pa.types.is_fixed_size_binary(arrow) or arrow in _STRINGS
    return "binary data" if is_binary else f"values of type {arrow}"


@dataclass(frozen=True)
class Seen:
    """What some converted values say about their column. It adds up."""

    words: Words = field(default_factory=lambda: Words(set()))
    values: frozenset[float] | None = frozenset()
    """The lengths of lists, or a category's numbers; None once there are too many."""
    fits: bool = True

    @classmethod
    def of(cls, array: pa.Array, draft: Draft, with_levels: bool = True) -> "Seen":
        if draft.field.kind == "text":
            return cls(Words.of(array, with_levels=with_levels))
        if draft.field.kind == "vector":
            lengths = pc.unique(pc.list_value_length(array)).to_pylist()
            return cls(values=frozenset(filter(None, lengths)))
        distinct = pc.unique(array).drop_null()[: MAX_LEVELS + 1] if draft.is_category else pa.nulls(0)
        return cls(values=frozenset(value for value in distinct.to_pylist() if value == value))

    def __add__(self, other: "Seen") -> "Seen":
        values = None if self.values is None or other.values is None else self.values | other.values
        is_few = values is not None and len(values) <= MAX_LEVELS
        return Seen(self.words + other.words, values if is_few else None, self.fits and other.fits)

    def settle(self, draft: Draft) -> Field:
        own = draft.field
        if not self.fits:
            return replace(own, type=WORDS, text_bytes=40) if draft.may_not_fit else draft.unread()
        if own.kind == "text":
            return replace(self.words.field(own.name, draft.is_category), is_index=own.is_index)
        if own.kind == "vector":
            return self._as_vector(draft)
        values = sorted(self.values or ())
        is_coded = pa.types.is_integer(own.type) or pa.types.is_floating(own.type)
        if is_coded and len(values) <= MAX_LEVELS and all(abs(value) < _LONGEST_CODE for value in values):
            return replace(own, levels=tuple(dict.fromkeys(spelt(value, "number") for value in values)))
        return own

    def _as_vector(self, draft: Draft) -> Field:
        if self.values is None or len(self.values) > 1:
            return draft.unread("lists of several lengths")
        if not self.values:
            return replace(draft.field, type=pa.null())
        if (width := int(min(self.values))) > MAX_VECTOR_WIDTH:
            return draft.unread(f"lists of over {MAX_VECTOR_WIDTH:,} numbers")
        return replace(draft.field, type=pa.list_(draft.field.type.value_type, width))
