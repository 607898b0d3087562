"""Judge which columns each period has, and what they hold."""

from collections import Counter, deque
from collections.abc import Callable

import numpy as np

from ...tables.sketch.columns import NOTHING
from ...tables.sketch.table import SKIPPED
from ..findings.statistics import RECENT
from .series import Series

Change = tuple[str, str | None, str | None]
"""A column, what it usually holds and what it holds now. None stands for no such column."""


class Schemas:
    """A column is as it should be if it has lately been so at least twice, or if that has been accepted."""

    def __init__(self, series: Series) -> None:
        self._named = [each for each in series.statistics if each.measure == "holds"]
        self._has = ~np.isnan(series.values[:, [series.places[each] for each in self._named]])
        self._recent: deque[dict[str, str]] = deque(maxlen=RECENT)
        self._last = -1
        self._unchanged = 0

    def changes(self, period: int, is_expected: Callable[[Change], bool]) -> list[Change]:
        """It also learns the period, with its usual state in the place of any change that is not expected."""
        is_same = self._last >= 0 and np.array_equal(self._has[period], self._has[self._last])
        self._unchanged = self._unchanged + 1 if is_same else 0
        self._last = period
        if self._unchanged > RECENT:
            return []
        now: dict[str, str] = {}
        for each in (self._named[at] for at in np.flatnonzero(self._has[period])):
            # A file in which a column is empty cannot disagree with another on what it holds.
            held = [state for state in (now.get(each.column), each.level) if state and state != NOTHING]
            now[each.column] = " and ".join(held) or NOTHING
        found = []
        names = dict.fromkeys(name for each in (now, *self._recent) for name in each)
        for name in names if any(each != now for each in self._recent) else ():
            states = [each.get(name) for each in self._recent]
            # A column that has come to stay was not absent before it came.
            since = next((at for at, state in enumerate(states) if state), 0)
            counts = Counter(states[since if states[-1] else 0 :])
            blanks = counts.pop(NOTHING, 0) + counts.pop(SKIPPED, 0)
            state = now.get(name)
            usual = counts.most_common(1)[0][0] if counts else NOTHING if states[-1] == NOTHING else state
            is_blank = (
                state == SKIPPED or (state == NOTHING and (usual or blanks)) or (state and usual == NOTHING)
            )
            if not (is_blank or usual == state or counts[state] >= 2 or is_expected((name, usual, state))):
                found.append((name, usual, state))
        self._recent.append(_with(now, {name: usual for name, usual, _ in found}))
        self._unchanged *= not found
        return found

    def accept(self, name: str, state: str | None, is_lasting: bool) -> None:
        """As if the column had been so twice; or, if it `is_lasting`, always."""
        for at in range(len(self._recent))[0 if is_lasting else -2 :]:
            self._recent[at] = _with(self._recent[at], {name: state})


def _with(states: dict[str, str], changed: dict[str, str | None]) -> dict[str, str]:
    return {name: state for name, state in (states | changed).items() if state}
