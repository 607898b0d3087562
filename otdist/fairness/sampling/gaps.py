"""Fairness figures from counts of rows by [group, outcome] or [group, label, outcome]."""

from dataclasses import dataclass

import numpy as np

MIN_GROUP = 30


@dataclass(frozen=True)
class Rates:
    """The share of positive outcomes in each group; None for a group with no rows, which no gap counts."""

    by_group: tuple[float | None, ...]
    gap: float
    """The highest rate less the lowest."""
    ratio: float | None
    """The lowest rate over the highest; None if no outcome is positive."""


@dataclass(frozen=True)
class Fairness:
    """Rates among all rows, and where there is a label, among the truly positive and the truly negative."""

    parity: Rates
    true_positive: Rates | None = None
    false_positive: Rates | None = None

    @property
    def odds_gap(self) -> float | None:
        """The larger of the true- and false-positive-rate gaps."""
        if self.true_positive is None or self.false_positive is None:
            return None
        return max(self.true_positive.gap, self.false_positive.gap)


def fairness(counts: np.ndarray) -> Fairness:
    if counts.ndim == 2:
        return Fairness(_rates(counts))
    return Fairness(_rates(counts.sum(axis=1)), _rates(counts[:, 1]), _rates(counts[:, 0]))


def are_large(sampled: np.ndarray, min_group: int) -> np.ndarray:
    """The groups that headline gaps are taken over, in the sample and in its population alike."""
    return sampled.reshape(len(sampled), -1).sum(axis=1) >= min_group


def _rates(counts: np.ndarray) -> Rates:
    by_group = tuple(yes / (no + yes) if no + yes else None for no, yes in counts.tolist())
    known = [rate for rate in by_group if rate is not None] or [0.0]
    return Rates(by_group, max(known) - min(known), min(known) / max(known) if max(known) else None)
