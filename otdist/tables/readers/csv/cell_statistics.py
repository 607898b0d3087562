"""What the cells of a text column say about its type."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import combinations
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...schema import Words
from ..notations import (
    MARKS,
    NOTATIONS,
    all_match,
    cast_or_none,
    dressed_numbers,
    has_short_year,
    plain_numbers,
    units_of,
    widest,
    with_point,
)
from ..read_options import DATE_ORDERS, ReadOptions
from .cells import may_end_with, may_start_with

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
TIME_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")))
FEW_STRAYS = 3
_MOST_REMEMBERED_BYTES = 2**12

NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# What people mean as a number, whether or not one notation reads it: 1,234.5 and $12 and 15% and (3).
DRESSED_NUMBER = (
    r"^[(+\x{2212}-]?\p{Sc}?\pZ?[+-]?(\d+|\d{1,3}([,.'\x{2019}\pZ]\d\d\d)+)([.,]\d+)?([eE][+-]?\d+)?"
    r"\pZ?[%\p{Sc}]?[)-]?$"
)
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z| UTC| ?[+-]\d\d(:?\d\d)?)?)?$"


class Cell(NamedTuple):
    source: str | int
    """The file; or, while the spans are read apart, the number of the span."""
    row: int
    value: str

    def __str__(self) -> str:
        return f"{self.value[:60]!r} in data row {self.row + 1:,} of {self.source}"

    def moved(self, source: str | int, rows_before: int) -> "Cell":
        return Cell(source, rows_before + self.row, self.value)


@dataclass
class CellStatistics:
    """What some cells say about their column's type. CellStatistics from consecutive blocks adds up."""

    words: Words = field(default_factory=lambda: Words(set()))
    counts: dict[str, int] = field(default_factory=dict)
    """How many cells are a number, an integer, a time and so on."""
    first: dict[str, Cell] = field(default_factory=dict)
    """The first cell that stands in the way of a type, by the reason."""
    strays: set[str] = field(default_factory=set)
    """A few of the distinct values that are not numbers."""
    time_types: set[int] = field(default_factory=lambda: set(range(len(TIME_TYPES))))
    """The places of those that can hold every cell."""
    notations: dict[str, pa.DataType] = field(default_factory=dict)
    """Those that can read every cell, with the type that each gives."""
    units: set[str] = field(default_factory=set)
    offset: str | None = None
    """As in "-08:00", if every cell is a time with this one."""

    def __add__(self, other: "CellStatistics") -> "CellStatistics":
        if not (self.words.count and other.words.count):
            return self if self.words.count else other
        shared = [name for name in self.notations if name in other.notations]
        return CellStatistics(
            self.words + other.words,
            {key: self.counts.get(key, 0) + other.counts.get(key, 0) for key in self.counts | other.counts},
            other.first | self.first,
            self.strays | other.strays if len(self.strays) <= FEW_STRAYS else self.strays,
            self.time_types & other.time_types,
            {name: widest(self.notations[name], other.notations[name]) for name in shared},
            self.units | other.units,
            self.offset if self.offset == other.offset else None,
        )

    def located(self, where: Callable[[Cell], Cell]) -> "CellStatistics":
        return replace(self, first={reason: where(cell) for reason, cell in self.first.items()})

    @property
    def is_codes(self) -> bool:
        """Whether these are integers that int64 would alter."""
        altered = "padded" in self.first or bool(self.counts.get("overflow"))
        return altered and self.counts.get("integer") == self.words.count

    @property
    def lacks_levels(self) -> bool:
        """Whether the column may be a category after all, though some of its numbers were not listed."""
        is_words = self.is_codes or (
            not self.notations and 2 * self.counts.get("number", 0) < self.words.count
        )
        return is_words and "unlisted" in self.counts and self.words.levels is not None

    @property
    def doubt(self) -> Cell | None:
        """A cell to which two of the notations give different values."""
        keys = (" ".join(pair) for pair in combinations(sorted(self.notations), 2))
        return next((self.first[key] for key in keys if key in self.first), None)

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


def examine(
    cells: pa.Array, options: ReadOptions, *, forced: bool = False, with_levels: bool = True
) -> CellStatistics:
    return examine_and_parse(cells, options, forced=forced, with_levels=with_levels)[0]


def examine_and_parse(
    cells: pa.Array, options: ReadOptions, *, forced: bool, with_levels: bool
) -> tuple[CellStatistics, pa.Array | None]:
    """With the cells' values, if all are plain numbers."""
    if forced or cells.null_count == len(cells):
        return CellStatistics(Words.of(cells, with_levels=with_levels)), None
    marks = (options.decimal,) if options.decimal else MARKS
    orders = (options.date_order,) if options.date_order else DATE_ORDERS
    for mark in marks:
        if (numbers := plain_numbers(cells, mark)) is not None:
            return _examine_numbers(cells, numbers, mark, marks), numbers
    others = [name for name in NOTATIONS if name in (*marks, *orders) or name not in (*MARKS, *DATE_ORDERS)]
    return examine_times(cells, with_levels) or _examine_words(cells, others, with_levels), None


def _examine_numbers(cells: pa.Array, numbers: pa.Array, mark: str, marks: Sequence[str]) -> CellStatistics:
    # Listing the distinct numbers of every column would take most of the time and memory.
    evidence = CellStatistics(replace(Words.of(cells, with_levels=False), levels=set()), units={""})
    evidence.counts = dict.fromkeys(
        ("number" if mark == marks[0] else "dressed", "unlisted"), evidence.words.count
    )
    _examine_integers(evidence, cells, numbers)
    if evidence.counts["integer"] == evidence.words.count:
        evidence.notations = dict.fromkeys(marks, pa.int64())
        return evidence
    if mark != marks[0]:
        evidence.note("not a number", cells, pc.match_substring(cells, mark))
    others = {
        other: dressed_numbers(other, cells) for other in marks if other != mark and _may_group(cells, mark)
    }
    _note_notations(evidence, cells, {mark: numbers, **others})
    return evidence


def _may_group(numbers: pa.Array, mark: str) -> bool:
    """False if the first few show that the `mark` parts no thousands. Compiling the full pattern takes far longer."""
    parts = (text.partition(mark) for text in numbers[:16].drop_null().to_pylist())
    return all(not found or (len(after) >= 3 and not after[3:4].isdigit()) for _, found, after in parts)


def _note_notations(
    evidence: CellStatistics,
    cells: pa.Array,
    readings: dict[str, pa.Array | None],
    places: pa.Array | None = None,
) -> None:
    """With `places`, the readings are of the distinct cells, among which those are each row's place."""
    read = {name: values for name, values in readings.items() if values is not None}
    evidence.notations = {name: values.type for name, values in read.items()}
    for first, second in combinations(sorted(read), 2):
        arrow = widest(read[first].type, read[second].type)
        differs = pc.not_equal(read[first].cast(arrow, safe=False), read[second].cast(arrow, safe=False))
        evidence.note(f"{first} {second}", cells, differs if places is None else differs.take(places))


def _examine_integers(evidence: CellStatistics, cells: pa.Array, numbers: pa.Array) -> None:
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
        evidence.counts["overflow"] = cast_or_none(integers, pa.int64()) is None
        precise = pc.greater(pc.binary_length(pc.ascii_rtrim(digits, "0")), 15)
        evidence.note("long", cells, pc.and_(long, precise))


def iso_times(cells: pa.Array, arrow: pa.DataType, *, exactly: bool = False) -> pa.Array | None:
    """Unless `exactly`, digits past the microsecond may be dropped."""
    if may_end_with(cells, "C"):
        cells = pc.replace_substring(cells, " UTC", "Z")
    times = cast_or_none(cells, arrow)
    # If the first time has no zone, no search of the others can help.
    if (
        times is None
        and getattr(arrow, "tz", None)
        and not _starts_without_zone(cells)
        and _has_spaced_offsets(cells)
    ):
        cells = pc.replace_substring(pc.replace_substring(cells, " -", "-"), " +", "+")
        times = cast_or_none(cells, arrow)
    if times is not None or exactly or getattr(arrow, "unit", None) != "us":
        return times
    return cast_or_none(pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1"), arrow)


def _starts_without_zone(cells: pa.Array) -> bool:
    return cells[:1].null_count == 0 and cast_or_none(cells[:1], pa.timestamp("us")) is not None


def _has_spaced_offsets(cells: pa.Array) -> bool:
    return any(pc.match_substring(cells, each).true_count for each in (" -", " +"))


def _only_offset(cells: pa.Array) -> str | None:
    """Of times that all have a zone."""
    present = cells.drop_null()
    if not len(present) or not (found := re.search(r"([+-]\d\d):?(\d\d)?$", present[0].as_py())):
        return None
    offset = f"{found[1]}:{found[2] or '00'}"
    return offset if offset[1:] != "00:00" and pc.all(pc.ends_with(present, found[0])).as_py() else None


def examine_times(cells: pa.Array, with_levels: bool) -> CellStatistics | None:
    """None unless every cell looks like a time. Such cells seldom repeat, so listing them first would not pay."""
    if not all_match(cells, _TIME):
        return None
    evidence = CellStatistics(Words.of(cells, with_levels=with_levels))
    evidence.counts["time"] = evidence.words.count
    evidence.note("not a number", cells, cells.is_valid())
    evidence.strays = set(pc.unique(cells.drop_null()[:1024])[: FEW_STRAYS + 1].to_pylist())
    exact = {at for at, arrow in enumerate(TIME_TYPES) if iso_times(cells, arrow, exactly=True) is not None}
    evidence.time_types = exact
    if not any(getattr(TIME_TYPES[at], "unit", None) == "us" for at in exact):
        # Nanoseconds reach only from 1678 to 2261, so a column with other years must do without them.
        evidence.time_types |= {
            at for at, arrow in enumerate(TIME_TYPES) if iso_times(cells, arrow) is not None
        }
        evidence.counts["nanoseconds"] = 1
    if not evidence.time_types:
        evidence.note("bad time", cells, pc.equal(cells, first_bad_time(cells)))
    elif not getattr(arrow := TIME_TYPES[min(evidence.time_types)], "tz", None):
        evidence.notations = dict.fromkeys(DATE_ORDERS, arrow)
    else:
        evidence.offset = _only_offset(cells)
        evidence.counts["spaced offset"] = _has_spaced_offsets(cells)
    return evidence


class _Looks(NamedTuple):
    """For each of some distinct cells, what it could be."""

    number: pa.Array
    dressed: pa.Array
    boolean: pa.Array
    time: pa.Array
    readings: dict[str, pa.Array | None]


def _looks_of(distinct: pa.Array, notations: Sequence[str]) -> _Looks:
    matching = partial(pc.match_substring_regex, distinct)
    return _Looks(
        pc.match_substring_regex(with_point(distinct, notations[0]), NUMBER),
        matching(DRESSED_NUMBER),
        matching("(?i)^(true|false)$"),
        matching(_TIME),
        {name: NOTATIONS[name](distinct) for name in notations},
    )


@lru_cache(maxsize=1024)
def _looks_of_levels(levels: tuple[str, ...], notations: tuple[str, ...]) -> _Looks:
    """Most blocks of a category have the same levels, and the patterns take longer to compile than to match."""
    return _looks_of(pa.array(levels), notations)


def _examine_words(cells: pa.Array, notations: Sequence[str], with_levels: bool) -> CellStatistics:
    encoded = cells.dictionary_encode()
    evidence = CellStatistics(Words.of(encoded, with_levels=with_levels))
    distinct, places = encoded.dictionary, encoded.indices
    if distinct.nbytes <= _MOST_REMEMBERED_BYTES:
        levels = distinct.sort()
        looks = _looks_of_levels(tuple(levels.to_pylist()), tuple(notations))
        places = pc.index_in(distinct, levels).take(places)
    else:
        looks = _looks_of(distinct, notations)
    number, dressed, boolean, time = (each.take(places) for each in looks[:4])
    evidence.count("number", number)
    evidence.count("dressed", pc.and_not(dressed, number))
    evidence.count("boolean", boolean)
    evidence.note("not a number", cells, pc.invert(number))
    strays = pc.unique(encoded.indices.filter(pc.invert(number)))[: FEW_STRAYS + 1]
    evidence.strays = set(distinct.take(strays).to_pylist())
    evidence.count("time", time)
    evidence.counts["spaced offset"] = bool(time.true_count) and _has_spaced_offsets(distinct)
    evidence.note("not a time", cells, pc.invert(time))
    _note_notations(evidence, cells, looks.readings, places)
    if evidence.notations.keys() & MARKS:
        evidence.units = units_of(distinct)
    elif evidence.notations.keys() & DATE_ORDERS and has_short_year(distinct[0].as_py()):
        evidence.note("short year", cells, cells.is_valid())
    elif not evidence.notations:
        evidence.note("no number", cells, pc.invert(pc.or_(number, dressed)))
    return evidence


def first_bad_time(values: pa.Array) -> pa.Scalar:
    """The first value that no one type can hold together with those before it."""
    good = 0
    bad = len(values)
    while bad - good > 1:
        middle = (good + bad) // 2
        fits = any(iso_times(values[:middle], arrow) is not None for arrow in TIME_TYPES)
        good, bad = (middle, bad) if fits else (good, middle)
    return values[good]
