"""Whether a rule holds in enough of a subsample to be worth checking on all rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .domains import Columns
from .flags import most_exceptions
from .rules import Rule

PROPOSED_EXCEPTIONS = 0.06
"""The most in a subsample, where a small group's exceptions count for more than in the table."""
TIMES_RARER = 3
BEYOND_NOISE = 5


class Proposal(NamedTuple):
    rule: Rule
    chance: float
    """The share of rows that would break it, were its columns independent."""


def tally(rules: Sequence[Rule], rows: Columns) -> np.ndarray:
    """For each rule, the rows that break it and the rows that have all its values."""
    gaps = {name: missing for name, values in rows.items() if (missing := np.isnan(values)).any()}
    size = len(next(iter(rows.values())))

    def complete(rule: Rule) -> int:
        own = [gaps[name] for name in rule.needs if name in gaps]
        return size - int(np.count_nonzero(np.any(own, axis=0))) if own else size

    return np.array([[np.count_nonzero(rule.fails(rows)), complete(rule)] for rule in rules], np.int64)


def plausible(rules: Sequence[Rule], sample: Columns) -> list[Proposal]:
    found = []
    for rule in rules:
        ((exceptions, rows),) = tally([rule], {name: sample[name] for name in rule.columns})
        if may_hold(rule, exceptions, rows, sample):
            found.append(Proposal(rule, _chance(rule, sample)))
    return found


def may_hold(rule: Rule, exceptions: int, rows: int, sample: Columns) -> bool:
    """Laxer than `confirmed`, since the `rows` are only a subsample."""
    if exceptions > most_exceptions(PROPOSED_EXCEPTIONS, rows):
        return False
    return not exceptions or _chance(rule, sample) * rows >= TIMES_RARER * exceptions / 2 + BEYOND_NOISE / 2


def _chance(rule: Rule, sample: Columns) -> float:
    """Each column starts one row later than the last, which makes them independent."""
    count = len(sample[rule.columns[0]]) - len(rule.columns) + 1
    shifted = {name: sample[name][k : k + max(0, count)] for k, name in enumerate(rule.columns)}
    ((broken, rows),) = tally([rule], shifted)
    return float(broken / max(1, rows))
