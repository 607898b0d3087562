"""Deciding a text column's type from all of its cells, and converting them to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...schema import Field
from ...values import numbers
from ..notations import FIRST_SHORT_YEAR, MARKS, NOTATIONS, TIME_OF_DAY, cast_or_none, plain_numbers
from ..read_options import DATE_ORDERS, Purpose
from .cell_statistics import DRESSED_NUMBER, FEW_STRAYS, TIME_TYPES, CellStatistics, iso_times
from .cells import may_start_with

# Where these are used, a comma before three digits marks thousands.
_POINT_CURRENCIES = {"$", "£", "¥", "₹"}


class Reading(NamedTuple):
    """How a column's cells become values."""

    field: Field
    notation: str | None = None
    """None for words, booleans and ISO 8601."""
    caution: str | None = None


def decide(name: str, evidence: CellStatistics, reads_times: bool = True) -> Reading:
    """The one type that holds every cell. Without `reads_times`, local dates and durations stay words."""
    present = evidence.words.count
    counts = evidence.counts
    if not present:
        return Reading(Field(name, pa.null()))
    if evidence.is_codes:
        return Reading(evidence.words.field(name))
    if evidence.notations.keys() & MARKS:
        return _as_numbers(name, evidence)
    if counts.get("boolean") == present:
        return Reading(Field(name, pa.bool_()))
    if counts.get("time") == present and evidence.time_types:
        return Reading(Field(name, time_type(evidence)))
    if evidence.notations and reads_times:
        return _as_dates_or_durations(name, evidence)
    if 2 * counts.get("time", 0) >= present:
        cell = evidence.first.get("bad time") or evidence.first.get("not a time")
        raise InputError(
            f"Column {name!r} holds ISO dates or times, but {cell or 'some'} cannot be read with the rest "
            "(all or none must have a time zone). Mend it, mark it as missing with `na`, or read the "
            f"column as words with `text={name!r}`."
        )
    if _mostly_numbers(evidence):
        raise InputError(_stray_message(name, evidence))
    return Reading(evidence.words.field(name))


def decide_all(
    evidence: Mapping[str, CellStatistics], purpose: Purpose, delimiter: str = ","
) -> dict[str, Reading]:
    """For the columns of one table. One that is not used is text if it has no other type."""
    readings = {}
    for name, each in evidence.items():
        if each.counts.get("spaced offset") and not purpose.reads_spaced_offsets(name):
            readings[name] = Reading(each.words.field(name))
            continue
        try:
            readings[name] = decide(name, each, purpose.conversions.of(name).reads_times)
        except InputError:
            if purpose.uses(name):
                raise
            readings[name] = Reading(replace(each.words, levels=None).field(name))
    # 1.234 is a fraction, unless the rest of the file says otherwise.
    sure = {each.notation for name, each in readings.items() if len(evidence[name].notations) == 1}
    for name, reading in readings.items():
        if reading.notation != "." or not evidence[name].doubt or not purpose.uses(name):
            continue
        if "," in sure:
            raise InputError(_two_readings(name, evidence[name]))
        if "." not in sure and delimiter == ";":
            readings[name] = reading._replace(
                caution=f"{_two_readings(name, evidence[name])} A point is assumed."
            )
    return readings


def time_type(evidence: CellStatistics) -> pa.DataType:
    """The coarsest that holds every cell of ISO 8601, or failing that, all but their nanoseconds."""
    choose = max if "nanoseconds" in evidence.counts else min
    return TIME_TYPES[choose(evidence.time_types)]


def _mostly_numbers(evidence: CellStatistics) -> bool:
    """By rows or, when a marker such as '?' fills most rows, by distinct values."""
    count = evidence.counts.get("number", 0)
    levels = evidence.words.levels
    strays = len(evidence.strays)
    if 2 * (count + evidence.counts.get("dressed", 0)) >= evidence.words.count:
        return True
    return count > 0 and strays <= FEW_STRAYS and (levels is None or len(levels) > 2 * strays)


def _as_numbers(name: str, evidence: CellStatistics) -> Reading:
    mark = next(mark for mark in MARKS if mark in evidence.notations)
    arrow = evidence.notations[mark]
    units = evidence.units
    is_plain = evidence.counts.get("number") == evidence.words.count
    if arrow != pa.int64() and (cell := evidence.first.get("padded") or evidence.first.get("long")):
        raise InputError(
            f"Column {name!r} holds fractions, but {cell} would lose digits as one. "
            f"If the column holds codes, read it as words with `text={name!r}`."
        )
    if len(units if "%" in units else units - {""}) > 1:
        signs = " and ".join(repr(unit) if unit else "no sign" for unit in sorted(units))
        raise InputError(
            f"Column {name!r} holds numbers with {signs}, which cannot be compared. Write them in one currency or "
            f"unit, or read the column as words with `text={name!r}`."
        )
    if (cell := evidence.doubt) and not is_plain and not ("," in cell.value and units & _POINT_CURRENCIES):
        raise InputError(_two_readings(name, evidence))
    return Reading(Field(name, arrow), mark)


def _two_readings(name: str, evidence: CellStatistics) -> str:
    return (
        f"Column {name!r} can be read in two ways: {evidence.doubt} has a decimal mark or a thousands separator. "
        "Say which the decimal mark is, with `decimal='.'` or `decimal=','`."
    )


def _as_dates_or_durations(name: str, evidence: CellStatistics) -> Reading:
    if cell := evidence.doubt:
        choices = " or ".join(f"`date_order={order}`" for order in DATE_ORDERS if order in evidence.notations)
        caution = (
            f"Column {name!r} is read as text, since its dates, such as {cell}, are ambiguous. "
            f"Give the order of day, month and year with {choices}."
        )
        return Reading(evidence.words.field(name), None, caution)
    notation, arrow = next(iter(evidence.notations.items()))
    if cell := evidence.first.get("short year"):
        years = f"{FIRST_SHORT_YEAR} to {FIRST_SHORT_YEAR + 99}"
        return Reading(
            Field(name, arrow), notation, f"Column {name!r} has short years, as in {cell}: read as {years}."
        )
    return Reading(Field(name, arrow), notation)


def _stray_message(name: str, evidence: CellStatistics) -> str:
    cell = evidence.first.get("no number") or evidence.first["not a number"]
    if pc.match_substring_regex(cell.value, DRESSED_NUMBER).as_py():
        problem = "is not written like the rest, or as `decimal` says"
        fix = "give every row the same decimal mark and thousands separator"
    else:
        problem = "is not one"
        fix = f"if it means a missing value, pass `na={cell.value[:60]!r}`; otherwise mend or remove the row"
        if not cell.row:
            fix += " (`skip_rows` skips lines at the top)"
    return (
        f"Column {name!r} holds numbers, but {cell} {problem}: "
        f"{fix}, or read the column as words with `text={name!r}`."
    )


def convert(cells: pa.Array, reading: Reading) -> pa.Array:
    """Numbers and times in their type; words stay strings."""
    arrow = reading.field.type
    if reading.field.kind not in ("number", "time"):
        return cells
    if arrow == pa.bool_():
        return cells.cast(arrow)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), arrow)
    values = None
    if reading.notation in MARKS and arrow == pa.int64():
        values = cast_or_none(pc.ascii_ltrim(cells, "+") if may_start_with(cells, "+") else cells, arrow)
    elif reading.notation in MARKS:
        values = plain_numbers(cells, reading.notation)
    elif reading.field.kind == "time":
        values = iso_times(cells, arrow)
    if values is None and reading.notation:
        values = NOTATIONS[reading.notation](cells)
    if values is None:
        raise pa.ArrowInvalid(f"column {reading.field.name!r} has a new kind of value")
    if values.type == TIME_OF_DAY != arrow:
        return pa.array(numbers(values), from_pandas=True)
    return values.cast(arrow, safe=False)
