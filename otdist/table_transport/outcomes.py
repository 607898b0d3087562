"""Which rows a matching has given partners, and why it has left the others without."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..execution.executor import Executor
from ..kernels.cpu.softmin import DOT
from ..transport.exact.pricing import price
from ..transport.exact.sides import Side
from ..transport.exact.solver import TIME_LIMIT
from ..transport.matching.result import Matching
from .balance import Matched

REASONS = {
    "no_group": "in a group that the other table lacks",
    "no_weight": "without a weight",
    "missing_value": "with a gap under a caliper",
    "beyond_calipers": "beyond the calipers",
    "not_chosen": "passed over for others",
}


class Outcome(NamedTuple):
    matching: Matching
    pairs: int
    """Of whole rows; 0 for a plan."""
    matched: tuple[Matched, Matched] | None
    """None if every row is matched in full."""
    unmatched: tuple[Counter, Counter]
    """Each table's rows, by their key in `REASONS`."""
    short: int = 0
    """Rows of A that have some partners, but fewer than the ratio."""

    @property
    def may_lack_pairs(self) -> bool:
        """Whether time ran out before there was a bound, which would prove too that no matching has more pairs."""
        has_too_few = (self.short or self.unmatched[0]["not_chosen"]) and self.unmatched[1]["not_chosen"]
        return bool(has_too_few and self.matching.stopped == TIME_LIMIT and not self.matching.lower_bound)

    @classmethod
    def of(cls, matching: Matching, ratio: int, ranges: tuple[np.ndarray, np.ndarray] | None) -> "Outcome":
        if matching.kind != "partners":
            return cls(matching, matching.shape[0] * (matching.kind != "plan"), None, (Counter(), Counter()))
        pairs = [np.array(each[:2]) for each in matching.entries()]
        rows, partners = np.concatenate([np.zeros((2, 0), np.int64), *pairs], axis=1)
        cases, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
        order = np.argsort(partners)
        # As in MatchIt, a case's controls share its weight.
        matched = Matched(cases, np.ones(len(cases))), Matched(partners[order], 1 / counts[places[order]])
        first, second = (
            _reasons(matching.shape[side], matched[side], ranges and ranges[:: 1 - 2 * side])
            for side in range(2)
        )
        return cls(matching, len(rows), matched, (first, second), int(np.count_nonzero(counts < ratio)))


def _reasons(rows: int, matched: Matched, ranges: tuple[np.ndarray, ...] | None) -> Counter:
    left = rows - len(matched.positions)
    if not ranges:
        return +Counter(not_chosen=left)
    own = np.delete(ranges[0], matched.positions, axis=0)
    own = own[np.isfinite(own).all(axis=(1, 2))]
    reached = _within_reach(own, ranges[1][np.isfinite(ranges[1]).all(axis=(1, 2))])
    return +Counter(missing_value=left - len(own), beyond_calipers=len(own) - reached, not_chosen=reached)


def _within_reach(own: np.ndarray, others: np.ndarray) -> int:
    """How many rows overlap any of the others. It is a pricing pass in which every allowed pair is free."""
    if not (len(own) and len(others)):
        return 0
    rows, columns = (
        Side(np.zeros((len(each), 1)), np.ones(len(each), np.int64), each).merged()[0]
        for each in (own, others)
    )
    found = price(DOT, rows, columns, np.zeros(len(columns)), None, 1, Executor())
    return int(rows.masses[found.least == 0].sum())
