"""Which periods make a table's timeline. A few rows dated 1970, or a month ahead, must not stretch it."""

from collections.abc import Mapping

import numpy as np

from ...tables.values import DAY
from .periods import Calendar

_LONG_GAP = 60
_SHORT_GAP = 7
_DECADE = 3652 * DAY
_FEWEST_PERIODS = 3
_STRAY_SHARE = 0.05


def main_span(rows: Mapping[int, int], calendar: Calendar, now: int) -> tuple[int, int]:
    """The first and the last period. `rows` are by period, in order, and `now` is the present one."""
    periods = np.array(list(rows))
    a_day = max(1, DAY // (calendar.length or DAY))
    stretches = np.split(periods, np.flatnonzero(np.diff(periods) > _LONG_GAP * a_day) + 1)
    has_long = max(map(len, stretches)) >= _FEWEST_PERIODS
    while len(stretches) > 1 and len(stretches[-1]) < _FEWEST_PERIODS and stretches[-1][0] > now:
        stretches.pop()
    while len(stretches) > 1 and len(stretches[0]) < _FEWEST_PERIODS:
        if not has_long and np.ptp(calendar.starts(np.array([stretches[0][-1], stretches[1][0]]))) < _DECADE:
            break
        stretches.pop(0)
    periods = _without_a_misdated_load(np.concatenate(stretches), now, a_day)
    sizes = np.array([rows[period] for period in periods.tolist()])
    ordered = np.sort(sizes)
    # The size of the period that a typical row lies in, unless that is one huge load.
    typical = ordered[
        min(ordered.cumsum().searchsorted(sizes.sum() / 2), max(0, len(sizes) - _FEWEST_PERIODS))
    ]
    large = np.flatnonzero(sizes >= _STRAY_SHARE * (typical if len(sizes) > _FEWEST_PERIODS else ordered[-1]))
    first, last = large[0], large[-1]
    gaps = np.diff(periods)
    while first and gaps[first - 1] <= _SHORT_GAP * a_day:
        first -= 1
    usual_gap = gaps[max(first, last - _LONG_GAP * a_day) : last].max(initial=1)
    while last + 1 < len(periods) and (periods[last + 1] <= now or periods[last] > now):
        following = gaps[last + 1 : last + _FEWEST_PERIODS]
        goes_on = len(following) == _FEWEST_PERIODS - 1 and following.max() <= usual_gap
        if gaps[last] > usual_gap + 1 and not goes_on:
            break
        last += 1
    return int(periods[first]), int(periods[last])


def _without_a_misdated_load(periods: np.ndarray, now: int, a_day: int) -> np.ndarray:
    """A period or two that lie apart in the future are strays, however many rows they have."""
    gaps = np.diff(periods)
    for at in range(max(_FEWEST_PERIODS, len(periods) - _FEWEST_PERIODS + 1), len(periods)):
        if periods[at] > now and gaps[at - 1] > gaps[: at - 1][-_LONG_GAP * a_day :].max() + 1:
            return periods[:at]
    return periods
