"""Tests of the rows in each cell. They need no rows: an honest sample's counts are hypergeometric."""

import numpy as np

from .findings import GAP, AuditTest, family_tests, large, small

_MOST_FOR_HYPERGEOMETRIC = 10**9
_LEAST_EXPECTED = 5


class CountTests:
    """For samples of `size` rows from an urn with these counts, by [group], [group, outcome] or with a label."""

    def __init__(self, urn: np.ndarray, size: int, draws: int, rng: np.random.Generator) -> None:
        self.urn = urn
        self.size = size
        if urn.sum() < _MOST_FOR_HYPERGEOMETRIC:
            honest = rng.multivariate_hypergeometric(urn.ravel(), size, draws)
        else:
            # Beyond NumPy's limit, a sample that fits in memory hardly depletes the urn.
            honest = rng.multinomial(size, urn.ravel() / urn.sum(), draws)
        self.honest = self._statistics(honest.reshape(draws, *urn.shape))

    def test(self, counts: np.ndarray) -> list[AuditTest]:
        values = {
            name: np.append(own, self.honest[name]) for name, own in self._statistics(counts[None]).items()
        }
        spread = large("cell counts" if counts.ndim > 1 else "group counts", values.pop("counts"))
        gaps = family_tests(GAP, [small(name, each) for name, each in values.items()])
        return gaps + family_tests("counts", [spread] if np.count_nonzero(self.urn) > 1 else [])

    def _statistics(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        urn = self.urn
        expected = urn.ravel() * (self.size / urn.sum())
        # A cell that is nearly always empty would otherwise own the tail of the distribution.
        squares = (samples.reshape(len(samples), -1) - expected) ** 2 / np.maximum(expected, _LEAST_EXPECTED)
        strata = {}
        if urn.ndim == 2:
            strata = {"parity gap": (urn, samples)}
        elif urn.ndim == 3:
            strata = {
                "parity gap": (urn.sum(axis=1), samples.sum(axis=2)),
                "true-positive-rate gap": (urn[:, 1], samples[:, :, 1]),
                "false-positive-rate gap": (urn[:, 0], samples[:, :, 0]),
            }
        shown = {name: _share_of_gap(*each) for name, each in strata.items() if _has_gap(each[0])}
        return {"counts": squares.sum(axis=1), **shown}


def _excess_rates(urn: np.ndarray) -> np.ndarray:
    rows = urn.sum(axis=1)
    return np.where(rows > 0, urn[:, 1] / np.maximum(rows, 1) - urn[:, 1].sum() / max(1, rows.sum()), 0)


def _has_gap(urn: np.ndarray) -> bool:
    return bool(np.abs(_excess_rates(urn)).max() > 1e-12)


def _share_of_gap(urn: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """How much of the urn's differences between groups each sample shows: about 1 if honest, and 0 at parity.

    This is the slope of the sample's rates on the urn's, weighted by rows. Unlike the highest rate less the
    lowest, it is not swayed by a group of three people.
    """
    excess = _excess_rates(urn)
    rows = samples.sum(axis=2)
    centred = excess - (rows @ excess / np.maximum(rows.sum(axis=1), 1))[:, None]
    spread = np.sum(rows * centred**2, axis=1)
    # A sample with a single group shows no gap at all.
    return np.sum(samples[:, :, 1] * centred, axis=1) / np.where(spread > 1e-24, spread, np.inf)
