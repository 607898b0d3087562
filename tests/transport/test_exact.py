"""Exact transport against POT and SciPy, and its proof against the dense costs."""

import logging
import warnings

import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

import otdist
from otdist.kernels.cpu.bidding import raise_prices
from otdist.kernels.cpu.boxes import TILE
from otdist.transport.exact import between, network, pricing
from otdist.transport.exact.plans import Plan
from otdist.transport.exact.sides import Side
from otdist.transport.geometry import KINDS

METRICS = {"sqeuclidean": "sqeuclidean", "euclidean": "euclidean", "l1": "cityblock", "cosine": "cosine"}


def shares(weights, count):
    return np.full(count, 1 / count) if weights is None else weights / weights.sum()


def check_proof(found, x, y, a=None, b=None, cost="sqeuclidean"):
    costs, plan = cdist(x, y, METRICS[cost]), found.plan().toarray()
    a, b, f, g = shares(a, len(x)), shares(b, len(y)), found.f[:], found.g[:]
    assert (f[:, None] + g <= costs + 4e-16 * (cost == "cosine")).all()
    assert found.lower_bound == pytest.approx(a @ f + b @ g, rel=1e-9, abs=1e-14 * np.abs(f) @ a)
    np.testing.assert_allclose(np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b], rtol=1e-7, atol=1e-16)
    assert plan.min() >= 0 and np.count_nonzero(plan) < len(x) + len(y)
    assert found.cost == pytest.approx((plan * costs).sum(), rel=1e-9, abs=1e-15)
    return a, b, costs


def hard_points(kind, rng, n, m, d):
    x, y = rng.normal(size=(n, d)), rng.normal(0.3, 1.5, (m, d))
    if kind == "ties":
        return x.round() + 0.5, y.round() + 0.5
    if kind == "heavy tails":
        return x / rng.random((n, 1)), y / rng.random((m, 1))
    if kind == "clusters":
        return x + 300 * rng.integers(3, size=(n, 1)), y + 300 * rng.integers(3, size=(m, 1))
    if kind == "outliers":
        x[0], y[-1, 0] = 99_999, -9999
    scale, offset, shift = {
        "offset": (1, 1e9, 0),
        "shift": (1, 0, 1e4),
        "tiny": (1e-60, 0, 0),
        "huge": (1e60, 0, 0),
    }.get(kind, (1, 0, 0))
    return scale * x + offset, scale * y + offset + shift


@pytest.mark.parametrize(
    ("kind", "cost"),
    [
        (kind, cost)
        for kind in ("plain", "ties", "heavy tails", "clusters", "outliers", "tiny", "huge")
        for cost in METRICS
    ]
    + [(kind, cost) for kind in ("offset", "shift") for cost in METRICS if cost != "cosine"],
)
def test_the_proof_holds_and_the_cost_is_pots(kind, cost):
    rng = np.random.default_rng(len(kind + cost))
    for n, m, d in (
        (1, 1, 2),
        (1, 40, 3),
        (300, 1, 2),
        (700, 700, 2),
        (450, 1100, 1 + 2 * (cost == "cosine")),
        (900, 330, 19),
    ):
        x, y = hard_points(kind, rng, n, m, d)
        a = b = None
        if (n + m) % 20:
            a, b = (rng.lognormal(0, 3, k) * (np.arange(k) % 7 != 3) for k in (n, m))
        found = otdist.exact_transport(x, y, a, b, cost=cost)
        a, b, costs = check_proof(found, x, y, a, b, cost)
        assert found.converged and found.gap <= 1e-6
        unit = costs.max()
        assert found.cost == pytest.approx(
            unit * ot.emd2(a, b, costs / unit, numItermax=10**7), rel=2e-6, abs=1e-9 * unit
        )


def test_a_sentinel_or_a_shift_leaves_the_other_pairs_as_good():
    x, y = np.random.default_rng(0).normal(size=(2, 1000, 4))
    best = otdist.exact_transport(x, y).plan().indices
    assert (otdist.exact_transport(x, y + 1e5).plan().indices == best).all()
    for far in (9_999_999, 9_999_999), (1e7, 2e7):
        found = otdist.exact_transport(np.r_[x, [[far[0]] * 4]], np.r_[y, [[far[1]] * 4]])
        assert found.converged and (found.plan().indices[:-1] == best).all()


def test_far_clusters_that_balance_on_paper_exchange_no_mass():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 2)), rng.normal(size=(400, 2))
    a, b = np.full(600, 0.1), np.full(400, 0.1)
    a[:300], b[:200] = 0.3, 0.3
    near = (
        0.75 * otdist.exact_transport(x[:300], y[:200]).cost
        + 0.25 * otdist.exact_transport(x[300:], y[200:]).cost
    )
    x[:300] += 1e5
    y[:200] += 1e5
    found = otdist.exact_transport(x, y, a, b)
    assert found.converged and found.cost == pytest.approx(near, rel=3e-6)


def test_a_copy_costs_nothing_and_repeats_are_merged():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3)).astype(np.float32)
    assert (
        found := otdist.exact_transport(x, rng.permutation(x))
    ).converged and found.cost == found.lower_bound == 0
    x, y = rng.integers(1, 6, (2, 200_000, 3))
    (u, a), (v, b) = (np.unique(each @ [100, 10, 1], return_counts=True) for each in (x, y))
    u, v = (each[:, None] // [100, 10, 1] % 10 for each in (u, v))
    found = otdist.exact_transport(x, y)
    assert found.cost == pytest.approx(
        ot.emd2(a / a.sum(), b / b.sum(), cdist(u, v, "sqeuclidean")), rel=1e-6
    )
    assert sorted(found.plan().indices) == list(range(len(y)))


def test_a_known_optimum_is_found_where_most_tiles_are_ruled_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 2))
    y = 3 + x * [2, 0.5] + np.tanh(x.sum(axis=1, keepdims=True))
    found = otdist.exact_transport(x, rng.permutation(y), tolerance=1e-9)
    best = np.mean(np.sum((x - y) ** 2, axis=1))
    assert found.lower_bound <= best and found.cost == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1"])
@pytest.mark.parametrize("kind", ["plain", "ties", "clusters", "outliers", "offset", "shift"])
def test_pricing_finds_the_cheapest_allowed_columns_whatever_the_prices(kind, cost):
    rng = np.random.default_rng(0)
    for width, size in (2, 1e-3), (2, 1e6), (21, 1):
        ends = [
            np.sort(rng.integers(50, size=(k, 1, 2)), axis=2).astype(np.float32) for k in (TILE + 5, 3000)
        ]
        points = hard_points(kind, rng, TILE + 5, 3000, width)
        x, y = (
            Side(each, np.ones(len(each), int), own).merged()[0]
            for each, own in zip(points, ends, strict=True)
        )
        prices = size * (rng.random(len(y)) + 1e3 * (y.points[:, 0] > np.median(y.points[:, 0])))
        guide = Plan(np.arange(len(x)), rng.integers(len(y), size=len(x)), x.masses)
        found = pricing.price(KINDS[cost], x, y, prices, guide, 5, otdist.execution.Executor())
        allowed = (x.ranges[:, 0, :1] <= y.ranges[:, 0, 1]) & (y.ranges[:, 0, 0] <= x.ranges[:, 0, 1:])
        values = np.where(allowed, cdist(x.points, y.points, METRICS[cost]) + prices, np.inf)
        np.testing.assert_allclose(
            np.take_along_axis(values, found.partners, 1), np.sort(values)[:, :5], 1e-14
        )


def test_at_any_time_limit_the_plan_and_the_bound_are_valid(monkeypatch, caplog):
    x, y = np.random.default_rng(0).normal(size=(2, 1100, 3))
    gaps = []
    for looks in 1, 60, 110, 125, 140, 10_000:
        clock = iter(range(10**6))
        with monkeypatch.context() as patch, caplog.at_level(logging.DEBUG, "otdist.exact"):
            patch.setenv("OTDIST_THREADS", "1")
            for module in "api", "solver", "network", "pricing":
                patch.setattr(f"otdist.transport.exact.{module}.time", Clock(clock))
            with (
                pytest.warns(otdist.ConvergenceWarning, match="time_limit")
                if looks < 100
                else warnings.catch_warnings(action="ignore")
            ):
                found = otdist.exact_transport(x, y, time_limit=looks)
        check_proof(found, x, y)
        gaps.append(found.gap)
    assert gaps == sorted(gaps, reverse=True) and any(1e-6 < each < 0.9 for each in gaps) and found.converged
    assert "the gap is" in caplog.text


class Clock:
    """It moves on by a second whenever it is read."""

    def __init__(self, seconds):
        self.time = seconds.__next__
        self.monotonic = float


def test_workers_give_the_same_plan(client, monkeypatch):
    monkeypatch.setattr(pricing, "_WORTH_A_CLUSTER", 10**6)
    x, y = np.random.default_rng(0).normal(size=(2, 1500, 5))
    here, there = (otdist.exact_transport(x, y[:1200], client=each) for each in (None, client))
    assert (here.plan() != there.plan()).nnz == 0 and (here.g[:] == there.g[:]).all()


def test_what_would_not_fit_or_is_wrong_is_refused_at_once(monkeypatch):
    x = np.random.default_rng(0).normal(size=(50, 2))
    for options, message in (
        ({"cost": "l3"}, "cost"),
        ({"tolerance": 0}, "tolerance"),
        ({"a": -x[:, 0]}, "negative"),
    ):
        with pytest.raises(otdist.InputError, match=message):
            otdist.exact_transport(x, x, **options)
    with pytest.raises(otdist.InputError, match="rescale"):
        otdist.exact_transport(x * 1e200, x)
    monkeypatch.setattr(between, "_BYTES_A_BIDDER", 10**12)
    with pytest.raises(otdist.InputError, match="GB for its arcs"):
        otdist.exact_transport(x, x + 1)


def test_medians_that_differ_by_chance_do_not_loosen_the_tolerance():
    x, y = np.random.default_rng(0).normal(size=(2, 1200, 2))
    a, b = np.r_[np.ones(700), np.full(500, 1.4)], np.r_[np.full(500, 1.4), np.ones(700)]
    x[700:] += 100
    y[500:] += 100
    for shift in 0, 1:
        assert otdist.exact_transport(x, y + shift, a, b, tolerance=1e-3).gap <= 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_crumbs_of_mass_start_no_endless_bidding(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, 600, 3))
    rises = iter(range(3000))
    monkeypatch.setattr(network, "raise_prices", lambda *args: (next(rises), raise_prices(*args)))
    for a, b in 10 ** rng.uniform(-30, 0, (2, 600)), [np.r_[1e9, np.ones(599)]] * 2:
        assert otdist.exact_transport(x, y, a, b).converged
    x[:20, 0] = y[:20, 0] = 9_999_999
    assert otdist.exact_transport(x, y[5:]).converged


def test_near_copies_and_the_largest_float32_are_proved():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 500, 3))
    assert otdist.exact_transport(x, x.astype(np.float32)).converged
    x[:20, 0] = y[:20, 0] = 3.4e38
    found = otdist.exact_transport(x, y)
    assert found.converged
    check_proof(found, x, y)


@pytest.mark.parametrize("seed", range(4))
def test_passes_end_where_rounding_hides_the_rest(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 230, 1))
    x[:9] = 1e15
    found = otdist.exact_transport(x, y, time_limit=20)
    assert found.converged and found.passes < 25


def test_a_bound_is_never_negative():
    x = np.random.default_rng(0).normal(size=(300, 5))
    with pytest.warns(otdist.ConvergenceWarning, match="float64"):
        found = otdist.exact_transport(x, x.astype(np.float32), cost="cosine")
    assert found.lower_bound == 0 and found.gap == 1
