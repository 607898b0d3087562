"""Deciding a text column's type from all of its cells, and converting them to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ..schema import Field, Words
from .csv_cells import may_start_with
from .read_options import ReadOptions

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# What people mean as a number but has more than one reading: 1,234.5 and $12 and 15% and (3).
_DRESSED_NUMBER = (
    r"^[(+\x{2212}-]?\p{Sc}?\pZ?[+-]?(\d+|\d{1,3}([,.'\x{2019}\pZ]\d\d\d)+)([.,]\d+)?([eE][+-]?\d+)?"
    r"\pZ?[%\p{Sc}]?[)-]?$"
)
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_TIME_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")))
_FEW_STRAYS = 3


class Cell(NamedTuple):
    source: str | int
    """The file; or, while the spans are read apart, the number of the span."""
    row: int
    value: str

    def __str__(self) -> str:
        return f"{self.value[:60]!r} in data row {self.row + 1:,} of {self.source}"


@dataclass
class Evidence:
    """What some cells say about their column's type. Evidence from consecutive blocks adds up."""

    words: Words = field(default_factory=lambda: Words(set()))
    counts: dict[str, int] = field(default_factory=dict)
    """How many cells are a number, an integer, a time and so on."""
    first: dict[str, Cell] = field(default_factory=dict)
    """The first cell that stands in the way of a type, by the reason."""
    strays: set[str] = field(default_factory=set)
    """A few of the distinct values that are not numbers."""
    time_types: set[int] = field(default_factory=lambda: set(range(len(_TIME_TYPES))))
    """The places of those that can hold every cell."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.words + other.words,
            {key: self.counts.get(key, 0) + other.counts.get(key, 0) for key in self.counts | other.counts},
            other.first | self.first,
            self.strays | other.strays if len(self.strays) <= _FEW_STRAYS else self.strays,
            self.time_types & other.time_types,
        )

    def located(self, where: Callable[[Cell], Cell]) -> "Evidence":
        return replace(self, first={reason: where(cell) for reason, cell in self.first.items()})

    @property
    def is_codes(self) -> bool:
        """Whether these are integers that int64 would alter."""
        altered = "padded" in self.first or bool(self.counts.get("overflow"))
        return altered and self.counts.get("integer") == self.words.count

    @property
    def lacks_levels(self) -> bool:
        """Whether the column may be a category after all, though some of its numbers were not listed."""
        is_words = self.is_codes or 2 * self.counts.get("number", 0) < self.words.count
        return is_words and "unlisted" in self.counts and self.words.levels is not None

    def note(self, reason: str, cells: pa.Array, where: pa.Array) -> None:
        if where.true_count:
            row = pc.index(where, True).as_py()
            self.first[reason] = Cell("", row, cells[row].as_py())

    def count(self, key: str, where: pa.Array) -> int:
        self.counts[key] = where.true_count
        return self.counts[key]


def missing_markers(options: ReadOptions, forced: bool) -> list[str]:
    """In a column forced to be words, NA may well be Namibia."""
    return ["", *(marker.strip() for marker in options.na), *(() if forced else MISSING)]


def with_nulls(cells: pa.Array, markers: Sequence[str]) -> pa.Array:
    if may_start_with(cells, markers):
        missing = pc.is_in(cells, pa.array(markers))
    else:
        missing = pc.invert(pc.binary_length(cells).cast(pa.bool_()))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def examine(cells: pa.Array, decimal: str, *, forced: bool, with_levels: bool) -> Evidence:
    if forced or cells.null_count == len(cells):
        return Evidence(Words.of(cells, with_levels=with_levels))
    if (numbers := _cast(_with_point(cells, decimal), pa.float64())) is None:
        return _examine_times(cells, with_levels) or _examine_words(cells, decimal, with_levels)
    # Listing the distinct numbers of every column would take most of the time and memory.
    evidence = Evidence(replace(Words.of(cells, with_levels=False), levels=set()))
    evidence.counts = dict.fromkeys(("number", "unlisted"), evidence.words.count)
    _examine_integers(evidence, cells, numbers)
    return evidence


def _examine_integers(evidence: Evidence, cells: pa.Array, numbers: pa.Array) -> None:
    digits = pc.ascii_ltrim(cells, "+-") if may_start_with(cells, "+-") else cells
    whole = pc.ascii_is_decimal(digits)
    if not evidence.count("integer", whole):
        return
    sizes = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(sizes, pa.scalar(1, sizes.type)))
    evidence.note("padded", cells, pc.and_(whole, padded))
    if pc.max(sizes).as_py() > 15:
        long = pc.and_(whole, pc.greater_equal(pc.abs(numbers), 2.0**53))
        integers = pc.ascii_ltrim(cells.filter(long), "+")
        evidence.counts["overflow"] = _cast(integers, pa.int64()) is None
        precise = pc.greater(pc.binary_length(pc.ascii_rtrim(digits, "0")), 15)
        evidence.note("long", cells, pc.and_(long, precise))


def _examine_times(cells: pa.Array, with_levels: bool) -> Evidence | None:
    """None unless every cell looks like a time. Such cells seldom repeat, so listing them first would not pay."""
    if not all(
        pc.all(pc.match_substring_regex(part, _TIME), min_count=0).as_py() for part in (cells[:16], cells)
    ):
        return None
    evidence = Evidence(Words.of(cells, with_levels=with_levels))
    evidence.counts["time"] = evidence.words.count
    evidence.note("not a number", cells, cells.is_valid())
    evidence.strays = set(pc.unique(cells.drop_null()[:1024])[: _FEW_STRAYS + 1].to_pylist())
    evidence.time_types = {at for at, arrow in enumerate(_TIME_TYPES) if _cast(cells, arrow) is not None}
    if not evidence.time_types:
        evidence.note("bad time", cells, pc.equal(cells, _first_bad_time(cells)))
    return evidence


def _examine_words(cells: pa.Array, decimal: str, with_levels: bool) -> Evidence:
    encoded = cells.dictionary_encode()
    evidence = Evidence(Words.of(encoded, with_levels=with_levels))
    distinct = encoded.dictionary

    def matching(pattern: str, values: pa.Array = distinct) -> pa.Array:
        return pc.match_substring_regex(values, pattern).take(encoded.indices)

    number = matching(_NUMBER, _with_point(distinct, decimal))
    evidence.count("number", number)
    evidence.count("dressed", pc.and_not(matching(_DRESSED_NUMBER), number))
    evidence.count("boolean", matching("(?i)^(true|false)$"))
    evidence.note("not a number", cells, pc.invert(number))
    strays = pc.unique(encoded.indices.filter(pc.invert(number)))[: _FEW_STRAYS + 1]
    evidence.strays = set(distinct.take(strays).to_pylist())
    time = matching(_TIME)
    evidence.count("time", time)
    evidence.note("not a time", cells, pc.invert(time))
    return evidence


def _first_bad_time(values: pa.Array) -> pa.Scalar:
    """The first value that no one type can hold together with those before it."""
    good = 0
    bad = len(values)
    while bad - good > 1:
        middle = (good + bad) // 2
        fits = any(_cast(values[:middle], arrow) is not None for arrow in _TIME_TYPES)
        good, bad = (middle, bad) if fits else (good, middle)
    return values[good]


def _cast(values: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    try:
        values[:16].cast(arrow)  # Arrow goes on to the end after a failure, and slowly.
        return values.cast(arrow)
    except pa.ArrowInvalid:
        return None


def _with_point(cells: pa.Array, decimal: str) -> pa.Array:
    """With a decimal comma, 1.234 may be a thousand and more, so it must not pass for a number."""
    return cells if decimal == "." else pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")


def decide(name: str, evidence: Evidence, decimal: str) -> Field:
    """The type that holds every cell unaltered."""
    present = evidence.words.count
    counts = evidence.counts
    numbers = counts.get("number", 0)
    times = counts.get("time", 0)
    if not present:
        return Field(name, pa.null())
    if numbers == present:
        return _number_field(name, evidence)
    if counts.get("boolean") == present:
        return Field(name, pa.bool_())
    if times == present and evidence.time_types:
        return Field(name, _TIME_TYPES[min(evidence.time_types)])
    if 2 * times >= present:
        cell = evidence.first.get("bad time") or evidence.first.get("not a time")
        raise InputError(
            f"Column {name!r} holds ISO dates or times, but {cell or 'some'} cannot be read with the rest "
            "(all or none must have a time zone). Mend it, mark it as missing with `na`, or read the "
            f"column as words with `text={name!r}`."
        )
    if _mostly_numbers(evidence):
        raise InputError(_stray_message(name, evidence.first["not a number"], decimal))
    return evidence.words.field(name)


def _mostly_numbers(evidence: Evidence) -> bool:
    """By rows or, when a marker such as '?' fills most rows, by distinct values."""
    numbers = evidence.counts.get("number", 0)
    levels = evidence.words.levels
    strays = len(evidence.strays)
    if 2 * (numbers + evidence.counts.get("dressed", 0)) >= evidence.words.count:
        return True
    return numbers > 0 and strays <= _FEW_STRAYS and (levels is None or len(levels) > 2 * strays)


def _number_field(name: str, evidence: Evidence) -> Field:
    if evidence.counts.get("integer") == evidence.words.count:
        return evidence.words.field(name) if evidence.is_codes else Field(name, pa.int64())
    if cell := evidence.first.get("padded") or evidence.first.get("long"):
        raise InputError(
            f"Column {name!r} holds fractions, but {cell} would lose digits as one. "
            f"If the column holds codes, read it as words with `text={name!r}`."
        )
    return Field(name, pa.float64())


def _stray_message(name: str, cell: Cell, decimal: str) -> str:
    if pc.match_substring_regex(cell.value, _DRESSED_NUMBER).as_py():
        other = "," if decimal == "." else "."
        fix = "write it plainly (ASCII minus in front; no thousands, currency or percent signs)"
        if other in cell.value and decimal not in cell.value:
            fix = f"if {other!r} is the decimal mark, pass `decimal={other!r}`; otherwise {fix}"
    else:
        fix = f"if it means a missing value, pass `na={cell.value[:60]!r}`; otherwise mend or remove the row"
        if not cell.row:
            fix += " (`skip_rows` skips lines at the top)"
    return (
        f"Column {name!r} holds numbers, but {cell} is not one: "
        f"{fix}, or read the column as words with `text={name!r}`."
    )


def convert(cells: pa.Array, target: Field, decimal: str) -> pa.Array:
    """Numbers and times in their type; words stay strings."""
    if target.type == pa.int64():
        return (pc.ascii_ltrim(cells, "+") if may_start_with(cells, "+") else cells).cast(target.type)
    if target.type == pa.float64():
        return _with_point(cells, decimal).cast(target.type)
    return cells.cast(target.type) if target.kind in ("number", "time") else cells
