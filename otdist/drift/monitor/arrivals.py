"""What the runs themselves have shown: when a period's rows come, and which of its values come later."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...tables.values import DAY
from .periods import Calendar

_REMEMBERED = 12
_FEWEST_TIMES = 3
_CURRENT_WITHIN = 3
"""In periods, or in days if those are longer."""
_FILLED = 0.1
_LONGEST_DELAY = 28


class Arrivals:
    """Times are microseconds on the wall clock. It keeps what it learns in `state`, which JSON can hold."""

    def __init__(self, state: dict[str, Any], calendar: Calendar, now: int) -> None:
        self._state = state
        self._calendar = calendar
        self._now = now
        self._newest_before: int | None = state.get("newest")

    def note_newest(self, period: int) -> None:
        """For a new period: how long after its end a run found it, and how long after its end one last did not."""
        state = self._state
        if self._newest_before is None or period > self._newest_before:
            end = int(self._calendar.starts(np.array(period + 1)))
            seen = [self._now, self._now - end, state.get("checked", -(2**62)) - end]
            state["seen"] = [*state.get("seen", []), seen][-_REMEMBERED:]
        state |= {"newest": period, "checked": self._now}

    def due(self) -> int | None:
        """The last period that should have come by now. None for a table that has never been seen to keep up."""
        times, found, lacked = np.array(self._state["seen"]).T
        length = self._calendar.length or 30 * DAY
        is_current = found <= _CURRENT_WITHIN * max(length, DAY)
        if not is_current.any() and (len(times) < _FEWEST_TIMES or np.ptp(found) > np.ptp(times) / 2):
            return None
        # Old rows that were loaded at first say nothing of when new ones come.
        found, lacked = (
            np.quantile(each[is_current if is_current.any() else slice(None)], 0.75)
            for each in (found, lacked)
        )
        slack = length // 12
        delay = max(0, found - slack, lacked + slack)
        return int(self._calendar.holding(np.array(self._now - int(delay)))) - 1

    def note_filling(self, before: pa.Table, after: pa.Table) -> None:
        """Note the age of the periods that have filled. `before` has their statistics as of the last run."""
        if (newest := self._newest_before) is None or not len(before):
            return
        old = self._fullness(before, newest)
        for (period, column), full in self._fullness(after, newest).items():
            if old.get((period, column), full) < full - _FILLED * (full if not column else 1):
                ages = self._state.setdefault("filled", {}).setdefault(column, {})
                ages[str(newest)] = max(ages.get(str(newest), 0), newest - period + 1)
                self._state["filled"][column] = dict(list(ages.items())[-_REMEMBERED:])

    def _fullness(self, statistics: pa.Table, newest: int) -> dict[tuple[int, str], float]:
        """By period, the share of each column that is present; and under "", the rows."""
        first, last = self._calendar.starts(np.array([newest - _LONGEST_DELAY + 1, newest])).astype("M8[us]")
        recent = statistics.filter(
            pc.and_(pc.greater_equal(statistics["period"], first), pc.less_equal(statistics["period"], last))
        )
        own = recent.filter(pc.is_in(recent["statistic"].cast(pa.string()), pa.array(["rows", "missing"])))
        periods = self._calendar.holding(own["period"].to_numpy().astype(np.int64)).tolist()
        cells = zip(periods, own["column"].to_pylist(), own["value"].to_pylist(), strict=True)
        return {(period, column): 1 - value if column else value for period, column, value in cells}

    def late(self) -> dict[str, int]:
        """For each column that keeps being filled in later, in how many of the last periods. "" stands for the rows."""
        found = {}
        for column, ages in self._state.get("filled", {}).items():
            recent = [
                age for newest, age in ages.items() if self._state["newest"] - int(newest) <= _LONGEST_DELAY
            ]
            if len(recent) >= _FEWEST_TIMES:
                found[column] = int(np.ceil(np.quantile(recent, 0.75)))
        return found
