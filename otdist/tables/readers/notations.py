"""Numbers, dates and durations as spreadsheets and data frames write them.

Each notation reads all of some cells or none, so that a column can be tried in every one.
"""

import re
from collections.abc import Callable
from datetime import date
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .read_options import DATE_ORDERS

MARKS = ".", ","
CLOCK = "clock"
TIME_OF_DAY = pa.time64("us")
FIRST_SHORT_YEAR = 1930
"""Years of two digits run from this one, as in Excel."""

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d+|[a-z]{3,})(?:st|nd|rd|th)?(\. |[-/. ])"
    r"(\d+|[a-z]{3,})(?:st|nd|rd|th)?(?:\2|[,.]? )(\d+)"
)
_DATE_AND_CLOCK = r"^(?P<date>\w[^:]{4,30}?)(?:(?:,? +|T)(?P<clock>\d\d?:\d\d.*))?$"
_SECONDS = r"(?P<s>[0-5]\d)(?:[.,](?P<f>\d{1,9}))?"
_TIME_OF_DAY = rf"^(?P<h>[01]?\d|2[0-3]):(?P<m>[0-5]\d)(?::{_SECONDS})?\pZ?(?P<half>(?i:[AP]M))?$"
_DURATIONS = (
    # pandas and DuckDB give the days a sign of their own; Spark and ISO 8601 give the whole one.
    rf"^(?:(?P<d>-?\d+) days?,? ?)?(?:(?P<minus>[+-])?(?P<h>\d+):(?P<m>[0-5]\d):{_SECONDS})?$",
    rf"^INTERVAL '(?P<negative>-)?(?P<d>\d+) (?P<h>\d\d):(?P<m>\d\d):{_SECONDS}' DAY TO SECOND$",
    r"^(?P<negative>-)?P(?:(?P<d>\d+)D)?(?:T(?:(?P<h>\d+)H)?(?:(?P<m>\d+)M)?(?:(?P<s>\d+)(?:\.(?P<f>\d+))?S)?)?$",
)
_DAY = 86_400


def cast_or_none(values: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    try:
        values[:16].cast(arrow)  # Arrow goes on to the end after a failure, and slowly.
        return values.cast(arrow)
    except pa.ArrowInvalid:
        return None


def all_match(cells: pa.Array, pattern: str) -> bool:
    """The first few cells settle it for most columns."""
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (cells[:16], cells)
    )


def with_point(cells: pa.Array, mark: str) -> pa.Array:
    """With a decimal comma, 1.234 may be a thousand and more, so it must not pass for a fraction."""
    return cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")


def plain_numbers(cells: pa.Array, mark: str) -> pa.Array | None:
    if cast_or_none(with_point(cells[:16], mark), pa.float64()) is None:
        return None
    return cast_or_none(with_point(cells, mark), pa.float64())


def dressed_numbers(mark: str, cells: pa.Array) -> pa.Array | None:
    """With thousands separators, a currency or percent sign, or an accountant's minus. 15% is 0.15."""
    other = "," if mark == "." else r"\."
    spaces = r"['\x{2019}\pZ]"
    whole = rf"\d+|[1-9]\d?\d?(({other}\d{{3}})+|({spaces}\d{{3}})+)|[1-9]\d?({other}\d\d)+{other}\d{{3}}"
    body = rf"(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    sign = r"[+\x{2212}-]"
    amount = rf"(\p{{Sc}}\pZ*{body}|{body}(\pZ*[%\p{{Sc}}])?)"
    signed = rf"{sign}?{amount}|\({amount}\)|{amount}-|\p{{Sc}}\pZ*({sign}{body}|\({body}\))"
    if not all_match(cells, f"^({signed})$"):
        return None
    digits = pc.replace_substring_regex(cells, rf"^[^\d.,]+|\D+$|{spaces}|{other}", "")
    if pc.any(percent := pc.match_substring(cells, "%")).as_py():
        digits = pc.if_else(percent, pc.binary_join_element_wise(digits, "e-2", ""), digits)
    is_whole = pc.all(pc.ascii_is_decimal(digits), min_count=0).as_py()
    if (values := cast_or_none(with_point(digits, mark), pa.int64() if is_whole else pa.float64())) is None:
        return None
    return pc.if_else(pc.match_substring_regex(cells, r"^\D*[(\x{2212}-]|-$"), pc.negate(values), values)


def units_of(cells: pa.Array) -> set[str]:
    """The currency and percent signs among some numbers, with "" if any has none."""
    return set(pc.unique(pc.replace_substring_regex(cells, r"[^%\p{Sc}]+", "")).drop_null().to_pylist())


def local_dates(order: str, cells: pa.Array) -> pa.Array | None:
    """Such as 31/01/2024, 1 Feb 2024 or 2024/01/31 2:30 PM. `order` matters only where the cell leaves it open."""
    if len(cells) > 1 and local_dates(order, cells.drop_null()[:1]) is None:
        return None
    parts = pc.extract_regex(cells, _DATE_AND_CLOCK)
    if parts.null_count > cells.null_count:
        return None
    written, clocks = parts.flatten()
    coded = written.dictionary_encode()
    days = pa.array([_date(order, text) for text in coded.dictionary.to_pylist()], pa.date32())
    if days.null_count:
        return None
    days = days.take(coded.indices)
    if not pc.any(timed := pc.not_equal(clocks, "")).as_py():
        return days
    if (times := _times_of_day(pc.if_else(timed, clocks, "0:00"))) is None:
        return None
    return pc.add(days.cast(pa.timestamp("us")), times.cast(pa.int64()).cast(pa.duration("us")))


@lru_cache(maxsize=2**16)
def _date(order: str, text: str) -> date | None:
    if not (found := _DATE.fullmatch(text.lower())):
        return None
    first, separator, second, third = found.groups()
    if len(first) == 4 and first.isdigit():
        order = "ymd"
    elif first.isalpha() or second.isalpha():
        order = "mdy" if first.isalpha() else "dmy"
    elif separator == " " or (separator == "." and len(third) < 4 and len(text) != len("31.01.24")):
        return None  # More likely a list or a version.
    parts = dict(zip(order, (first, second, third), strict=True))
    months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(parts["m"])]
    if len(parts["y"]) not in (2, 4):
        return None
    try:
        year = int(parts["y"])
        year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100 if len(parts["y"]) == 2 else year
        return date(year, months[0] if months else int(parts["m"]), int(parts["d"]))
    except (ValueError, OverflowError):
        return None


def has_short_year(cell: str) -> bool:
    return not re.search(r"\d{4}", cell.partition(":")[0])


def clock_readings(cells: pa.Array) -> pa.Array | None:
    """Times of day if all are that, or else durations in seconds. A bare 10:30 may be hours or minutes."""
    if not all_match(cells, r":\d\d:|(?i:\d\pZ?[AP]M$)|\d days?$|^-?P\d+D$|^-?P(\d+D)?T\d"):
        return None
    if (times := _times_of_day(cells)) is not None:
        return times
    for pattern in _DURATIONS:
        if all_match(cells, pattern):
            seconds, nanoseconds = _seconds(pc.extract_regex(cells, pattern))
            return pa.array(seconds + nanoseconds / 1e9, mask=cells.is_null().to_numpy(zero_copy_only=False))
    return None


def _times_of_day(cells: pa.Array) -> pa.Array | None:
    if not all_match(cells, _TIME_OF_DAY):
        return None
    seconds, nanoseconds = _seconds(pc.extract_regex(cells, _TIME_OF_DAY))
    ticks = (seconds * 1e6 + nanoseconds // 1000).astype(np.int64)
    return pa.array(ticks, mask=cells.is_null().to_numpy(zero_copy_only=False)).cast(TIME_OF_DAY)


def _seconds(found: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Whole seconds and nanoseconds, from the groups that a clock's pattern has."""
    parts = {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}
    parts["f"] = pc.utf8_slice_codeunits(pc.ascii_rpad(parts["f"], 9, "0"), 0, 9)
    nothing = pa.repeat("", len(found))

    def amount(name: str) -> np.ndarray:
        return pc.ascii_lpad(parts.get(name, nothing), 1, "0").cast(pa.float64()).to_numpy()

    def has(name: str, start: str) -> np.ndarray:
        return pc.starts_with(pc.ascii_upper(parts.get(name, nothing)), start).to_numpy(zero_copy_only=False)

    hours = np.where(
        has("half", "A") | has("half", "P"), amount("h") % 12 + 12 * has("half", "P"), amount("h")
    )
    of_all = np.where(has("negative", "-"), -1, 1)
    of_clock = np.where(has("minus", "-"), -1, of_all)
    clock = (hours * 60 + amount("m")) * 60 + amount("s")
    return of_all * amount("d") * _DAY + of_clock * clock, of_clock * amount("f")


NOTATIONS: dict[str, Callable[[pa.Array], pa.Array | None]] = {
    **{mark: partial(dressed_numbers, mark) for mark in MARKS},
    **{order: partial(local_dates, order) for order in DATE_ORDERS},
    CLOCK: clock_readings,
}


def widest(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Of two types that one notation gave."""
    if first == second:
        return first
    return pa.timestamp("us") if pa.date32() in (first, second) else pa.float64()
