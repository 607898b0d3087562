"""One query's nearest documents, solving only those pairs that no lower bound rules out."""

from bisect import insort
from typing import NamedTuple

import numpy as np

from ..kernels.cpu.documents import dual_bounds, relaxed_bounds, to_floors
from .bags import Bag, Bags, exact_distance

_SLACK = 1e-9
"""Above the rounding of float64 in any bound or distance, as the points span about 1."""
_SHORTLIST = 3
"""This many documents for each neighbour get the tight bound before any is solved."""


class Corpus(NamedTuple):
    """Documents, of which none is empty, and what their bounds need."""

    bags: Bags
    points: np.ndarray
    centred: np.ndarray
    """In float32."""
    norms: np.ndarray
    """Squared, and shrunk by more than float32 can add to a squared distance."""
    centroids: np.ndarray

    @classmethod
    def of(cls, bags: Bags, points: np.ndarray) -> "Corpus":
        from scipy.sparse import csr_array

        centred = points - points.mean(axis=0)
        norms = np.einsum("ij,ij->i", centred, centred) * (1 - (points.shape[1] + 16) * 2.0**-23) - 1e-30
        counts = csr_array((bags.counts, bags.words, bags.starts), (len(bags.starts) - 1, len(points)))
        centroids = counts @ centred / counts.sum(axis=1)[:, None]
        return cls(bags, points, *(each.astype(np.float32) for each in (centred, norms, centroids)))


class Search:
    """The search for one query."""

    def __init__(self, corpus: Corpus, query: Bag, k: int) -> None:
        self._corpus = corpus
        self._query = query
        self._k = k
        self._floors = corpus.centred @ corpus.centred[query.words].T
        self._nearest = to_floors(self._floors, corpus.norms, corpus.norms[query.words])
        self.found: list[tuple[float, int]] = []
        """Distances and documents, in order."""
        self.solved = 0

    def run(self, left_out: int | None) -> None:
        bounds = self.quick_bounds()
        order = np.argsort(bounds, kind="stable")
        shortlist, others = np.split(order[order != left_out], [_SHORTLIST * self._k])
        self._solve(shortlist)
        # Each batch is twice the last, so that most documents meet a nearly final limit.
        size = len(shortlist)
        while len(others := others[bounds[others] <= self._limit]):
            batch, others = np.split(others, [size := 2 * size])
            self._solve(batch)

    def quick_bounds(self) -> np.ndarray:
        """For every document, the larger of the relaxations and the distance between centroids."""
        corpus = self._corpus
        words, counts = self._query
        gaps = corpus.centroids - (counts @ corpus.centred[words] / counts.sum()).astype(np.float32)
        width = gaps.shape[1]
        rounding = (width + 16) * 2.0**-22 * np.sqrt(width)
        apart = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) - rounding
        return np.maximum(apart, relaxed_bounds(self._floors, self._nearest, counts, *corpus.bags))

    def tight_bounds(self, documents: np.ndarray) -> np.ndarray:
        return dual_bounds(self._floors, *self._query, *self._corpus.bags, documents, self._limit)

    @property
    def _limit(self) -> float:
        """A document with a bound above this is no neighbour, not even by a tie."""
        return self.found[-1][0] + _SLACK if len(self.found) == self._k else np.inf

    def _solve(self, documents: np.ndarray) -> None:
        for bound, document in sorted(zip(self.tight_bounds(documents), documents.tolist(), strict=True)):
            if bound > self._limit:
                return
            distance = exact_distance(self._corpus.points, self._query, self._corpus.bags.bag(document))
            insort(self.found, (distance, document))
            del self.found[self._k :]
            self.solved += 1
