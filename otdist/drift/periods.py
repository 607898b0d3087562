"""Cut time into periods, and say which of them are alike."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..tables.values import microseconds, numbers

UNKNOWN = -(2**62)
"""The period of a row without a time."""
_MINUTE = 60 * 10**6
_DAY = 1440 * _MINUTE
_UNITS = {"s": 10**6, "min": _MINUTE, "h": 60 * _MINUTE, "d": _DAY, "w": 7 * _DAY}
_MONDAY = 4 * _DAY
"""The first one after the epoch."""
_LEAST_LEARNING = 14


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
    """For times that have one; by default their own."""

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
        if length < _MINUTE or (_DAY % length and length % _DAY):
            raise InputError(
                f"`every` must divide a day into whole minutes, or be whole days or 1mo, not {every!r}"
            )
        return cls(length, zone)

    def numbers(self, columns: Sequence[pa.Array], name: str) -> np.ndarray:
        """Each row's period, from one column of times, or from columns of the year, the month and so on."""
        columns = [_iso_times(columns[0])] if len(columns) == 1 else columns
        if (
            len(columns) == 1
            and pa.types.is_temporal(columns[0].type)
            and not pa.types.is_time(columns[0].type)
        ):
            (array,) = columns
            if own := getattr(array.type, "tz", None):
                array = array.cast(pa.timestamp("us", self.zone or own), safe=False)
                array = array if array.type.tz == "UTC" else pc.local_timestamp(array)
            moments = microseconds(array).fill_null(UNKNOWN).to_numpy()
        else:
            moments = _from_numbers(columns, name)
        return np.where(moments == UNKNOWN, UNKNOWN, self._number(moments))

    def _number(self, moments: np.ndarray) -> np.ndarray:
        if self.length:
            return (moments - _MONDAY) // self.length
        return moments.astype("M8[us]").astype("M8[M]").astype(np.int64)

    def last_ended(self, now: datetime, wait: int) -> int:
        """The latest period that ended at least `wait` microseconds ago."""
        wall = np.datetime64(now.astimezone(ZoneInfo(self.zone or "UTC")).replace(tzinfo=None), "us")
        return int(self._number(np.array(wall.astype(np.int64) - wait))) - 1

    def start(self, number: int) -> str:
        if not self.length:
            return f"{np.datetime64(number, 'M')}-01"
        moment = np.datetime64(number * self.length + _MONDAY, "us")
        return str(moment.astype("M8[s]" if self.length < _DAY else "M8[D]"))

    @property
    def learning(self) -> int:
        """How many periods pass before any is judged."""
        return max(_LEAST_LEARNING, 3 * _DAY // (self.length or _DAY))

    def cycles(self, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels that like periods share: by the weekday, and by whether it is a weekend; each with the time of day."""
        if not 0 < self.length <= _DAY:
            return np.zeros(len(periods), int), np.zeros(len(periods), int)
        days, times = np.divmod(periods, _DAY // self.length)
        return 7 * times + days % 7, 2 * times + (days % 7 >= 5)


def _iso_times(array: pa.Array) -> pa.Array:
    """Text such as 2024-01-31 as times, since frames and Parquet often hold dates so. Anything else is unchanged."""
    plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_string(plain.type) or pa.types.is_large_string(plain.type):
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):
                return plain.cast(pa.timestamp("us", zone))
    return array


def _from_numbers(columns: Sequence[pa.Array], name: str) -> np.ndarray:
    if any(pa.types.is_null(each.type) for each in columns):
        return np.full(len(columns[0]), UNKNOWN)
    if not all(pa.types.is_integer(each.type) or pa.types.is_floating(each.type) for each in columns):
        raise InputError(
            f"`time`: {name} holds no dates or times. Dates such as 01/02/2024 need `date_order` in a text file, and "
            "must be converted in a frame or in Parquet"
        )
    parts = np.array([numbers(each) for each in columns], np.float64)
    known = np.isfinite(parts).all(axis=0)
    moments = np.full(parts.shape[1], UNKNOWN)
    if known.any():
        moments[known] = _as_moments(parts[:, known], name)
    return moments


def _as_moments(parts: np.ndarray, name: str) -> np.ndarray:
    """A year, month, day and hour; one number that spells them, such as 20240131; or a count since 1970."""
    low = parts[0].min()
    high = parts[0].max()
    if len(parts) == 1:
        for pairs in 1, 2, 3:
            if (
                low >= 1900 * 100**pairs
                and high < 2100 * 100**pairs
                and _is_a_date(spelt := _digits(parts[0], pairs))
            ):
                return _as_moments(spelt, name)
        for unit in 1e6, 1e3, 1.0, 1e-3:
            if low * unit >= 1e14 and high * unit < 5e15:
                return (parts[0] * unit).astype(np.int64)
    elif _is_a_date(parts):
        whole = np.tile([[0], [1], [1], [0]], parts.shape[1])
        whole[: len(parts)] = parts
        year, month, day, hour = whole
        first = (12 * (year - 1970) + month - 1).astype("M8[M]").astype("M8[us]").astype(np.int64)
        return first + (day - 1) * _DAY + hour * _UNITS["h"]
    raise InputError(
        f"`time`: {name} holds numbers, such as {low:.15g}, that are neither dates such as 20240131, nor counts of "
        "seconds or their fractions since 1970, nor a year, month, day and hour in that order"
    )


def _digits(values: np.ndarray, pairs: int) -> np.ndarray:
    return np.array([values // 100**pairs, *(values // 100**at % 100 for at in reversed(range(pairs)))])


def _is_a_date(parts: np.ndarray) -> bool:
    limits = (1, 9999), (1, 12), (1, 31), (0, 23)
    return len(parts) <= 4 and all(
        a <= each.min() and each.max() <= b for each, (a, b) in zip(parts, limits, strict=False)
    )
