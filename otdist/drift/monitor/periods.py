"""Cut time into periods, and say which of them are alike."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...tables.dated_text import as_times
from ...tables.values import DAY, microseconds, numbers, on_own_clock

UNKNOWN = -(2**62)
"""The period of a row without a time."""
MAX_PERIODS = 20_000
_MINUTE = 60 * 10**6
_UNITS = {"s": 10**6, "min": _MINUTE, "h": 60 * _MINUTE, "d": DAY, "w": 7 * DAY}
_MONDAY = 4 * DAY
"""The first one after the epoch."""
_LEAST_LEARNING = 14
COUNTED_UNTIL = 5 * 10**15
"""In microseconds since 1970: the latest time that a number can count up to."""
_YEARS = np.array(["1600", "2262"], "M8[us]").astype(np.int64)
"""A time outside them, such as 9999-12-31, stands for "unknown"."""
_FIELDS = np.array([(1900, 2099), (1, 12), (1, 31), (0, 23), (0, 59), (0, 59)])
"""The ranges of the numbers that spell a time, from its year to its second."""


def duration(text: str, name: str) -> int:
    """In microseconds."""
    if not (found := re.fullmatch(r"(\d{1,6}) ?(s|min|h|d|w)", text.strip().lower())):
        raise InputError(
            f"`{name}` must be a whole number and a unit, such as 30min, 6h, 1d or 1w, not {text!r}"
        )
    return int(found[1]) * _UNITS[found[2]]


@dataclass(frozen=True)
class Calendar:
    """Periods are numbered from 1970, on the wall clock. Weeks start on Monday."""

    length: int
    """In microseconds; 0 for calendar months."""
    zone: str | None = None
    """By default, that of the times themselves."""

    @classmethod
    def of(cls, every: str, zone: str | None = None) -> "Calendar":
        try:
            ZoneInfo(zone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(
                f"`timezone` {zone!r} is unknown; give one such as Europe/Paris or UTC"
            ) from None
        if every.strip().lower() == "1mo":
            return cls(0, zone)
        length = duration(every, "every")
        if length < _MINUTE or (DAY % length and length % DAY):
            raise InputError(
                f"`every` must divide a day into whole minutes, or be whole days or 1mo, not {every!r}"
            )
        return cls(length, zone)

    def numbers(self, columns: Sequence[pa.Array], name: str) -> np.ndarray:
        """Each row's period, from one column of times, or from columns of the year, the month and so on."""
        return self.periods_of(self.moments(columns, name))

    def periods_of(self, moments: np.ndarray) -> np.ndarray:
        return np.where(moments == UNKNOWN, UNKNOWN, self.holding(moments))

    def moments(self, columns: Sequence[pa.Array], name: str) -> np.ndarray:
        """Each row's microsecond on the wall clock, or `UNKNOWN`."""
        first, *others = [_from_text(columns[0], name)] if len(columns) == 1 else columns
        if others or not pa.types.is_temporal(first.type) or pa.types.is_time(first.type):
            first = _from_numbers([first, *others], name)
        moments = microseconds(first).fill_null(UNKNOWN).to_numpy()
        is_known = (_YEARS[0] <= moments) & (moments < _YEARS[1])
        if own := getattr(first.type, "tz", None):
            moments = _on_the_wall(np.where(is_known, moments, 0), self.zone or own)
        return np.where(is_known, moments, UNKNOWN)

    def holding(self, moments: np.ndarray) -> np.ndarray:
        """The periods of these microseconds on the wall clock."""
        if self.length:
            return (moments - _MONDAY) // self.length
        return moments.astype("M8[us]").astype("M8[M]").astype(np.int64)

    def starts(self, periods: np.ndarray) -> np.ndarray:
        """In microseconds on the wall clock."""
        return (
            periods * self.length + _MONDAY
            if self.length
            else periods.astype("M8[M]").astype("M8[us]").astype(np.int64)
        )

    def labels(self, periods: np.ndarray) -> list[str]:
        unit = "M8[s]" if 0 < self.length < DAY else "M8[D]"
        return self.starts(periods).astype("M8[us]").astype(unit).astype(str).tolist()

    def label(self, period: int) -> str:
        return self.labels(np.array([period]))[0]

    def named(self, text: str, name: str) -> range:
        """The periods that a date or a time touches."""
        try:
            start = np.datetime64(datetime.fromisoformat(text).replace(tzinfo=None), "us").astype(np.int64)
        except ValueError:
            raise InputError(
                f"{name}: give a date such as 2025-03-24, or 2025-03-24T06:00, not {text!r}"
            ) from None
        first, last = self.holding(
            start + np.array([0, (DAY - 1) * (len(text) <= len("2025-03-24"))])
        ).tolist()
        return range(first, last + 1)

    def wall_clock(self, now: datetime) -> int:
        return int(_on_the_wall(np.array([round(now.timestamp() * 1e6)]), self.zone or "UTC")[0])

    def exposures(self, periods: np.ndarray) -> np.ndarray:
        """Each period's true length over the usual: 0 for an hour that the clock skips, and 2 for one it repeats."""
        if self.zone in (None, "UTC") or not 0 < self.length <= DAY:
            return np.ones(len(periods))
        step = int(np.gcd(self.length, 15 * _MINUTE))
        instants = np.arange(self.starts(periods[0]) - DAY, self.starts(periods[-1]) + 2 * DAY, step)
        places = self.holding(_on_the_wall(instants, self.zone)) - periods[0]
        return np.bincount(places[places >= 0])[periods - periods[0]] * step / self.length

    @property
    def learning(self) -> int:
        """How many periods pass before any is judged."""
        return max(_LEAST_LEARNING, 3 * DAY // (self.length or DAY))

    def cycles(self, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels that like periods share: by the weekday, and by whether it is a weekend; each with the time of day."""
        if not 0 < self.length <= DAY:
            return np.zeros(len(periods), int), np.zeros(len(periods), int)
        days, times = np.divmod(periods, DAY // self.length)
        return 7 * times + days % 7, 2 * times + (days % 7 >= 5)

    def anniversaries(self, period: int) -> list[list[int]]:
        """Runs of earlier periods that have this one's place in their month, or in their year."""
        start = self.starts(np.array(period))
        day = np.datetime64(int(start), "us").astype("M8[D]")
        months = day.astype("M8[M]") - np.arange(4)
        firsts, ends = months.astype("M8[D]"), (months + 1).astype("M8[D]")
        runs = [firsts[1:] + (day - firsts[0]), ends[1:] + (day - ends[0])] if 0 < self.length <= DAY else []
        if runs and np.is_busday(day):
            runs += [
                np.busday_offset(each[1:], np.busday_count(each[0], day), "forward")
                for each in (firsts, ends)
            ]
        runs.append(np.array([(months[0] - 12).astype("M8[D]") + (day - firsts[0])]))
        return [self.holding(each.astype("M8[us]").astype(np.int64) + start % DAY).tolist() for each in runs]


def too_many_periods(calendar: Calendar, first: int, last: int) -> InputError:
    return InputError(
        f"From {calendar.label(first)} to {calendar.label(last)} there are {last - first + 1:,} periods, and the "
        f"limit is {MAX_PERIODS:,}. Make `every` longer, or choose rows with `where`"
    )


def _on_the_wall(instants: np.ndarray, zone: str | None) -> np.ndarray:
    if zone == "UTC":
        return instants
    return on_own_clock(pa.array(instants, pa.timestamp("us", zone))).cast(pa.int64()).to_numpy()


def _from_text(array: pa.Array, name: str) -> pa.Array:
    """Text such as 2024-01-31 as times, and 20240131 as numbers, since frames and Parquet often hold dates so."""
    plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_string(plain.type) or pa.types.is_large_string(plain.type):
        is_dated = pc.match_substring_regex(plain, r"^[1-9]\d{3}-(0[1-9]|1[0-2])-[0-3]\d")
        if not pc.any(is_dated).as_py():
            is_number = pc.match_substring_regex(plain, r"^\d{1,18}$")
            return pc.if_else(is_number, plain, None).cast(pa.int64()) if pc.any(is_number).as_py() else array
        return as_times(pc.if_else(is_dated, plain, None), f"`time`: {name}")
    return array


def _from_numbers(columns: Sequence[pa.Array], name: str) -> pa.Array:
    """A year, month, day and hour; one number that spells them, such as 20240131; or a count since 1970.

    A number that is none of these, such as 0, is a missing time.
    """
    if any(each.null_count == len(each) for each in columns):
        return pa.nulls(len(columns[0]), pa.timestamp("us"))
    if len(columns) > 4 or not all(
        pa.types.is_integer(each.type) or pa.types.is_floating(each.type) for each in columns
    ):
        raise InputError(
            f"`time`: {name} holds no dates or times. Dates such as 01/02/2024 need `date_order` in a text file, and "
            "must be converted in a frame or in Parquet"
        )
    parts = np.nan_to_num(np.array([numbers(each) for each in columns], np.float64), posinf=0, neginf=0)
    if len(parts) > 1:
        return _dated(parts)
    (values,) = parts
    counted = np.zeros(len(values))
    for unit in 1e6, 1e3, 1.0, 1e-3:
        counted += np.where((values * unit >= 1e14) & (values * unit < COUNTED_UNTIL), values * unit, 0)
    readings = [pa.array(counted.astype(np.int64), pa.timestamp("us", "UTC"), mask=counted == 0)]
    for pairs in range(1, len(_FIELDS)):
        years = values // 100**pairs
        if np.any((years >= 1900) & (years < 2100)):
            fields = [years, *(values // 100**at % 100 for at in reversed(range(pairs)))]
            readings.insert(0, _dated(np.array(fields)))
    # Few counts spell a time by chance, but 2024013112 and its misspellings all count seconds too.
    return max(readings, key=lambda each: (len(each) - each.null_count) / (2 if each.type.tz else 1))


def _dated(parts: np.ndarray) -> pa.Array:
    whole = np.tile(_FIELDS[:, :1], parts.shape[1])
    whole[: len(parts)] = parts.clip(-1, 9999)
    is_valid = np.all((_FIELDS[:, :1] <= whole) & (whole <= _FIELDS[:, 1:]), axis=0)
    year, month, day, hour, minute, second = whole
    first = (12 * (year - 1970) + month - 1).astype("M8[M]").astype("M8[us]").astype(np.int64)
    clock = hour * _UNITS["h"] + minute * _MINUTE + second * _UNITS["s"]
    return pa.array(first + (day - 1) * DAY + clock, pa.timestamp("us"), mask=~is_valid)
