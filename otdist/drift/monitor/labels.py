"""Columns that only label a period, such as its month or a holiday's flag. Their values change by design."""

import re
from collections.abc import Collection

import numpy as np

from ...tables.names import simplified
from ...tables.sketch.columns import TIMES
from ..findings.measures import Statistic
from .series import Series

_CALENDAR_NAME = re.compile(
    r"(.*[\W_])?(year|yr|quarter|month|mnth|mon|week|week_?(of_?year|number)|day|day_?of_?(month|year|week)|weekday|dow"
    r"|season|holiday|weekend|work(ing)?_?day)"
)
_LARGEST_LABEL = 60


@np.errstate(invalid="ignore")
def labelling_periods(series: Series, name: str, time: Collection[str]) -> np.ndarray:
    """The periods in which the column is known to be a label, by its name or by its past."""

    def line(measure: str, level: str = "") -> np.ndarray:
        return series.line(Statistic(measure, name, level=level))

    if np.any(line("holds", TIMES) > 0):
        return np.zeros(len(series.periods), bool)
    if simplified(name) in map(simplified, time):
        return np.ones(len(series.periods), bool)
    is_single = line("commonest") == 1
    is_word, is_whole, mean = ~np.isnan(line("length")), line("whole") == 1, line("mean")
    mostly_single = 5 * _before(is_single) > 4 * _before(series.rows > 0)
    if _CALENDAR_NAME.fullmatch(name.lower()):
        # Such a name may also end that of a measure, as in sales_per_day.
        return (is_word | is_whole) & (
            mostly_single | (simplified(name) == name.lower()) | (line("new levels") >= 0)
        )
    is_date = (mean > 1900e4) & (mean < 2100e4)
    values = np.where(is_word, line("length") + np.nancumsum(line("new levels")), mean)
    has_changed = _before(np.fmax.accumulate(values) > np.fmin.accumulate(values)) > 0
    return (
        is_single
        & mostly_single
        & has_changed
        & (is_word | (is_whole & ((abs(mean) <= _LARGEST_LABEL) | is_date)))
    )


def _before(flags: np.ndarray) -> np.ndarray:
    """For each period, how many earlier ones have the flag."""
    return flags.cumsum() - flags
