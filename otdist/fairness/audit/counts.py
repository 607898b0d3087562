"""Tests of the rows in each cell. They need no rows: an honest sample's counts are hypergeometric."""

import numpy as np

from .families import GAP, AuditTest, family_tests, lower_tail, upper_tail

_MOST_FOR_HYPERGEOMETRIC = 10**9
_LEAST_EXPECTED = 5


class CountTests:
    """For samples of `size` rows from a pool with these counts, by [group], [group, outcome] or with a label.

    With a size for each stratum, all counts have the stratum as their first axis.
    """

    def __init__(
        self, pool: np.ndarray, size: int | np.ndarray, draws: int, rng: np.random.Generator
    ) -> None:
        sizes = np.atleast_1d(size)
        self._drawn = np.flatnonzero(sizes)
        strata = pool.reshape(len(sizes), -1)[self._drawn]
        self._shape = pool.shape[np.ndim(size) :]
        self._weights = strata.sum(axis=1) / sizes[self._drawn]
        self._pool = strata.sum(axis=0).reshape(self._shape)
        self.expected = (1 / self._weights @ strata).reshape(self._shape)
        self._can_vary = any(np.count_nonzero(each) > 1 for each in strata)
        rows, weighted = np.zeros((2, draws, strata.shape[1]))
        for counts, own, weight in zip(strata, sizes[self._drawn], self._weights, strict=True):
            if counts.sum() < _MOST_FOR_HYPERGEOMETRIC:
                honest = rng.multivariate_hypergeometric(counts, own, draws)
            else:
                # Beyond NumPy's limit, a sample that fits in memory hardly depletes the pool.
                honest = rng.multinomial(own, counts / counts.sum(), draws)
            rows += honest
            weighted += weight * honest
        self.honest = self._statistics(rows, weighted)

    def test(self, counts: np.ndarray) -> list[AuditTest]:
        strata = counts.reshape(-1, self._pool.size)[self._drawn]
        found = self._statistics(strata.sum(axis=0)[None], (self._weights @ strata)[None])
        values = {name: np.append(own, self.honest[name]) for name, own in found.items()}
        spread = upper_tail("cell counts" if len(self._shape) > 1 else "group counts", values.pop("counts"))
        gaps = family_tests(GAP, [lower_tail(name, each) for name, each in values.items()])
        return gaps + family_tests("counts", [spread] if self._can_vary else [])

    def _statistics(self, rows: np.ndarray, weighted: np.ndarray) -> dict[str, np.ndarray]:
        expected = self.expected.ravel()
        # A cell that is nearly always empty would otherwise own the tail of the distribution.
        squares = (rows - expected) ** 2 / np.maximum(expected, _LEAST_EXPECTED)
        pool, samples, estimates = (
            rate_tables(each.reshape(-1, *self._shape)) for each in (self._pool, rows, weighted)
        )
        shown = {
            name: _slope(table[0], samples[name].sum(axis=2), estimates[name])
            for name, table in pool.items()
            if _has_gap(table[0])
        }
        return {"counts": squares.sum(axis=1), **shown}


def rate_tables(counts: np.ndarray) -> dict[str, np.ndarray]:
    """For each gap, the tables [any, group, outcome] that it is read from."""
    if counts.ndim < 4:
        return {"parity gap": counts} if counts.ndim == 3 else {}
    return {
        "parity gap": counts.sum(axis=2),
        "true-positive-rate gap": counts[:, :, 1],
        "false-positive-rate gap": counts[:, :, 0],
    }


def _excess_rates(pool: np.ndarray) -> np.ndarray:
    rows = pool.sum(axis=1)
    return np.where(rows > 0, pool[:, 1] / np.maximum(rows, 1) - pool[:, 1].sum() / max(1, rows.sum()), 0)


def _has_gap(pool: np.ndarray) -> bool:
    return bool(np.abs(_excess_rates(pool)).max() > 1e-12)


def _slope(pool: np.ndarray, rows: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """How much of the pool's differences between groups each sample shows: about 1 if honest, and 0 at parity.

    This is the slope of the sample's rates on the pool's, weighted by rows. Unlike the highest rate less the
    lowest, it is not swayed by a group of three people.
    """
    excess = _excess_rates(pool)
    positives = rows * estimates[:, :, 1] / np.maximum(estimates.sum(axis=2), 1e-300)
    centred = excess - (rows @ excess / np.maximum(rows.sum(axis=1), 1))[:, None]
    spread = np.sum(rows * centred**2, axis=1)
    # A sample with a single group shows no gap at all.
    return np.sum(positives * centred, axis=1) / np.where(spread > 1e-24, spread, np.inf)
