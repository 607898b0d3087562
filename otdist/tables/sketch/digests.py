"""A sample of the distinct values of a column, or of a table's rows, which tells how often they repeat."""

from dataclasses import dataclass

import numpy as np

from .numbers import totals_by

_DROPPED_BITS = np.uint64(8)
"""They would take room in a stored sketch, and the others tell a billion values apart."""


def sampled_form(digests: np.ndarray) -> np.ndarray:
    return (digests >> _DROPPED_BITS).view(np.int64)


@dataclass(frozen=True, eq=False)
class LeastDigests:
    """The `most` least digests, and the rows with each. A value is sampled with all of its rows, or not at all."""

    most: int
    digests: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, most: int, digests: np.ndarray, counts: np.ndarray | None = None) -> "LeastDigests":
        """A digest of 0 stands for a missing value."""
        # Digests are even, so about twice as many as are wanted lie below this share, unless they repeat.
        share = 2 * most / max(1, len(digests))
        while True:
            kept = np.flatnonzero(digests - np.uint64(1) < np.uint64(min(int(share * 2**64), 2**64 - 1)))
            own = None if counts is None else counts[kept]
            distinct, totals = totals_by(sampled_form(digests[kept]), own)
            if len(distinct) > most or share >= 1:
                return cls(most, distinct[:most], totals[:most])
            share *= 2 * most / max(1, len(distinct))

    def __add__(self, other: "LeastDigests") -> "LeastDigests":
        most = min(self.most, other.most)
        both = np.concatenate([self.digests, other.digests])
        digests, counts = totals_by(both, np.concatenate([self.counts, other.counts]), are_runs=True)
        return LeastDigests(most, digests[:most], counts[:most])

    @property
    def is_complete(self) -> bool:
        return len(self.digests) < self.most

    @property
    def reach(self) -> int:
        """Every digest up to this one is in the sample."""
        return 2**56 if self.is_complete else int(self.digests[-1])

    @property
    def distinct(self) -> float:
        """How many values there are: exactly if the sample is complete, and else an estimate."""
        return (len(self.digests) - (not self.is_complete)) * 2**56 / max(1, self.reach)

    def shared_with(self, other: "LeastDigests") -> tuple[np.ndarray, np.ndarray]:
        """For each value here that the other sample would hold if it occurred there: its rows here, and there."""
        count = int(self.digests.searchsorted(other.reach, "right"))
        if not len(other.digests):
            return self.counts[:count], np.zeros(count, np.int64)
        places = other.digests.searchsorted(self.digests[:count]).clip(max=len(other.digests) - 1)
        return self.counts[:count], other.counts[places] * (other.digests[places] == self.digests[:count])
