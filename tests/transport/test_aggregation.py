import numpy as np
import ot
import pytest

import otdist
from otdist.transport.sinkhorn import aggregation, ascent, sweeps


@pytest.fixture
def islands(monkeypatch):
    """Clusters that hold other shares of each side, solved as a problem too large for Newton's method would be."""
    monkeypatch.setattr(aggregation, "_LEAST_PAIRS", 0)
    monkeypatch.setattr(aggregation, "_WORK_A_GROUP", 5000)
    monkeypatch.setattr(ascent, "_NEWTON_COLUMNS", 0)
    rng = np.random.default_rng(0)
    centres = 4 * rng.normal(size=(12, 4))
    return [centres[rng.integers(12, size=n)] + rng.normal(size=(n, 4)) for n in (2500, 150)]


@pytest.mark.parametrize(
    ("cost", "metric", "epsilon"), [("sqeuclidean",) * 2 + (2.0,), ("l1", "cityblock", 0.5)]
)
def test_groups_of_rows_reach_pots_plan_in_fewer_sweeps(islands, monkeypatch, cost, metric, epsilon):
    x, y = islands
    a = np.random.default_rng(1).random(len(x)) * (x[:, 0] < np.quantile(x[:, 0], 0.9))
    grouped = otdist.sinkhorn(x, y, a, epsilon=epsilon, cost=cost, tolerance=1e-7)
    kept = a > 0
    costs = ot.dist(x[kept], y, metric)
    expected = ot.sinkhorn(a[kept] / a.sum(), ot.unif(len(y)), costs, epsilon, numItermax=10**5)
    assert np.abs(grouped.plan()[kept] - expected).sum() < 1e-5
    assert grouped.passes == grouped.iterations

    monkeypatch.setattr(aggregation, "_LEAST_PAIRS", 2**62)
    plain = otdist.sinkhorn(x, y, a, epsilon=epsilon, cost=cost, tolerance=1e-7)
    assert grouped.iterations < plain.iterations / 1.5
    assert grouped.f[:] == pytest.approx(plain.f[:], abs=1e-2)


def test_a_cluster_gives_the_same_potentials(islands, monkeypatch, client):
    monkeypatch.setattr(sweeps, "_WORTH_A_CLUSTER", 0)
    here, there = (otdist.sinkhorn(*islands, epsilon=2.0, client=each) for each in (None, client))
    np.testing.assert_array_equal(here.f, there.f)
