import numpy as np
import pytest
from scipy.optimize import linprog

from otdist import InputError
from otdist.transport.matrix import simplex
from otdist.transport.matrix.simplex import Arcs, network_simplex


def problem(seed):
    rng = np.random.default_rng(seed)
    supply, demand = rng.dirichlet(np.ones(7)), rng.dirichlet(np.ones(9))
    return supply, demand, rng.normal(size=(7, 9)), rng.random((7, 9)) < 0.9


def cheapest(supply, demand, costs, is_open):
    n, m = costs.shape
    sums = np.r_[np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))]
    bounds = [(0, None if each else 0) for each in is_open.ravel()]
    return linprog(costs.ravel(), A_eq=sums, b_eq=np.r_[supply, demand], bounds=bounds).fun


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("mass", "unit", "shift"), [(1, 1, 0), (1e9, 1e-20, 0), (1e-12, 1e20, -100)])
def test_plan_and_duals_are_optimal_at_any_scale(sparse, mass, unit, shift):
    for seed in range(5):
        supply, demand, costs, is_open = problem(seed)
        costs, is_open = costs + shift, is_open | (not sparse)
        given = Arcs(*np.nonzero(is_open), unit * costs[is_open]) if sparse else unit * costs
        flow = network_simplex(mass * supply, mass * demand, given)
        best, amounts = cheapest(supply, demand, costs, is_open), flow.amounts / mass
        assert flow.cost / mass / unit == pytest.approx(best, rel=1e-9)
        assert amounts @ costs[flow.sources, flow.sinks] == pytest.approx(best, rel=1e-9)
        assert is_open[flow.sources, flow.sinks].all()
        np.testing.assert_allclose(np.bincount(flow.sources, amounts), supply)
        np.testing.assert_allclose(np.bincount(flow.sinks, amounts), demand)
        assert (supply @ flow.f + demand @ flow.g) / unit == pytest.approx(best, rel=1e-9)
        assert (costs - np.add.outer(flow.f, flow.g) / unit)[is_open].min() > -1e-9


def test_arcs_that_cannot_carry_the_mass_are_refused():
    diagonal = Arcs(np.arange(2), np.arange(2), np.ones(2))
    with pytest.raises(InputError, match="no flow"):
        network_simplex(np.array([1.0, 2.0]), np.array([2.0, 1.0]), diagonal)


@pytest.mark.parametrize("sparse", [False, True])
def test_stopping_early_is_an_error(monkeypatch, sparse):
    monkeypatch.setattr(simplex, "_MAX_PIVOTS", 2)
    supply, demand, costs, is_open = problem(0)
    with pytest.raises(RuntimeError, match="stopped short"):
        network_simplex(supply, demand, Arcs(*np.nonzero(is_open), costs[is_open]) if sparse else costs)


@pytest.mark.parametrize(
    ("supply", "cost", "message"),
    [([1, 2], 1, "must equal"), ([2, 0], 1, "positive"), ([1, 1], np.nan, "finite")],
)
def test_bad_input_is_refused(supply, cost, message):
    with pytest.raises(InputError, match=message):
        network_simplex(np.array(supply), np.ones(2), np.full((2, 2), cost))
