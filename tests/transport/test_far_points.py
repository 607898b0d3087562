"""A solver that says it converged has the right cost, even if the marginals' error could hide a far point."""

import numpy as np
import ot
import pytest
from references import clouds_of_many_scales, cost_matrix, least_cost_in_fractions

import otdist


def light_far_points(dtype=np.float64):
    """The far points' weights differ by less than the tolerance, and carrying that much makes up the cost."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(90, 2)).astype(dtype), rng.normal(size=(40, 2)).astype(dtype)
    x[0] = y[0] = 3000
    a, b = np.r_[1e-5, np.full(89, (1 - 1e-5) / 89)], np.r_[4e-5, np.full(39, (1 - 4e-5) / 39)]
    return x, y, a, b


SOLVERS = {
    "points": lambda x, y, a, b: otdist.sinkhorn(x, y, a, b),
    "turned": lambda x, y, a, b: otdist.sinkhorn(y, x, b, a),
    "small epsilon": lambda x, y, a, b: otdist.sinkhorn(x, y, a, b, epsilon=0.01),
    "constrained": lambda x, y, a, b: otdist.sinkhorn(x, y, a, b, max_kl=1.0),
    "held exactly": lambda x, y, a, b: otdist.sinkhorn(x, y, a, b, relax=(None, 1e12)),
    "nearly all the mass": lambda x, y, a, b: otdist.sinkhorn(x, y, a, b, mass=1 - 1e-8),
    "batch": lambda x, y, a, b: otdist.sinkhorn_batch([x], [y], a, b),
    "histograms": lambda x, y, a, b: otdist.solve_batch(cost_matrix(x, y), a, b),
} | {
    method: lambda x, y, a, b, method=method: otdist.solve(cost_matrix(x, y), a, b, method=method)
    for method in ("sinkhorn", "greenkhorn", "apdagd", "smooth-dual", "smooth-semi-dual")
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mass_under_the_tolerance_is_carried_to_a_far_point(solver, dtype):
    x, y, a, b = light_far_points(dtype)
    result = SOLVERS[solver](x, y, a, b)
    assert result.converged
    assert result.cost == pytest.approx(ot.emd2(a, b, cost_matrix(x, y)), rel=5e-3)


def test_a_warm_start_that_starves_a_far_point_is_not_taken_for_the_answer():
    x, y, a, b = light_far_points()
    starved = otdist.sinkhorn(
        x, y, a, np.r_[a[0], b[1:] * (1 - a[0]) / b[1:].sum()], epsilon=0.3, tolerance=1e-6
    )
    resumed = otdist.sinkhorn(x, y, a, b, epsilon=0.3, warm_start=starved)
    assert starved.cost < 1 and resumed.cost == pytest.approx(ot.emd2(a, b, cost_matrix(x, y)), rel=5e-3)


@pytest.mark.parametrize("far_rows", [(0, 1), (1, 1), (1510, 1), (1490, 1), (3, 0)])
def test_a_sentinel_that_the_subsample_misjudges(far_rows):
    """On a line the optimum is known, and entropy adds at most epsilon log m to it."""
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(150_000, 1)), rng.normal(size=(30, 1))
    b = np.r_[0.01 if far_rows[0] > 1000 else 2e-5, np.full(29, 0.99 / 29)]
    x[: far_rows[0]] = y[: far_rows[1]] = 9999
    result = otdist.sinkhorn(x, y, None, b)
    best = ot.wasserstein_1d(x[:, 0], y[:, 0], None, b / b.sum(), p=2)
    assert best * (1 - 2e-3) <= result.cost <= best * (1 + 2e-3) + result.epsilon * np.log(30)


@pytest.mark.filterwarnings("ignore:Costs of about")
@pytest.mark.parametrize("seed", range(30))
def test_the_cost_lies_between_the_optimum_and_that_plus_the_entropy(seed):
    x, y, a, b = clouds_of_many_scales(seed)
    costs = cost_matrix(x, y)
    best = least_cost_in_fractions(costs, a, b)
    for result in (
        otdist.sinkhorn(x, y, a, b),
        otdist.solve(costs, a, b),
        otdist.sinkhorn_batch([x], [y], a, b),
    ):
        slack = 0.02 * (best + result.epsilon)
        assert best - slack <= result.cost <= best + result.epsilon * np.log(12) + slack


@pytest.mark.parametrize("kind", ["scattered sentinels", "heavy tails", "far clusters"])
def test_wide_gaps_take_few_sweeps(kind):
    rng = np.random.default_rng(2)
    centres = 30 * rng.normal(size=(3, 4))
    x, y = (
        {
            "scattered sentinels": np.where(rng.random((n, 4)) < 0.02, 9999, rng.normal(size=(n, 4))),
            "heavy tails": rng.standard_cauchy((n, 4)),
            "far clusters": rng.normal(size=(n, 4)) + rng.choice(centres, n),
        }[kind]
        for n in (500, 370)
    )
    result = otdist.sinkhorn(x, y)
    best = ot.emd2([], [], cost_matrix(x, y))
    assert result.iterations < 800
    assert best * (1 - 2e-3) <= result.cost <= best * (1 + 2e-3) + result.epsilon * np.log(370)


@pytest.mark.parametrize("method", ["sinkhorn", "smooth-dual"])
@pytest.mark.parametrize("huge", [1e3, 1e9])
def test_a_huge_cost_is_paid_where_the_cheap_pairs_cannot_carry_the_mass(method, huge):
    costs = cost_matrix(*np.random.default_rng(0).normal(size=(2, 150, 3)))
    costs[costs > np.quantile(costs, 0.05)] = huge
    assert otdist.solve(costs, method=method).cost == pytest.approx(ot.emd2([], [], costs), rel=2e-3)


def test_adults_raw_numbers_with_their_hundred_islands_converge(public_data):
    rows = np.loadtxt(public_data / "adult.data", delimiter=",", usecols=(0, 4, 10, 11, 12))
    x, y = rows[:1500], rows[-1100:]
    result = otdist.sinkhorn(x, y, max_iterations=600)
    assert result.cost == pytest.approx(ot.emd2([], [], cost_matrix(x, y), numItermax=10**7), rel=3e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("setting", [{}, {"mass": 0.8}])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_of_the_points_does_not_matter(setting, unit):
    x, y = (np.random.default_rng(size).normal(size=(size, 2)) for size in (300, 200))
    plain, scaled = (
        otdist.sinkhorn(x * each, y * each, epsilon=0.1 * each**2, **setting) for each in (1, unit)
    )
    assert scaled.converged and scaled.cost / unit**2 == pytest.approx(plain.cost, rel=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("unit", "fault"), [(1e-200, "underflow"), (1e160, "overflow")])
@pytest.mark.parametrize(
    "solve",
    [otdist.sinkhorn, otdist.sinkhorn_divergence, otdist.match, lambda x, y: otdist.sinkhorn_batch([x], [y])],
)
def test_a_unit_whose_square_is_no_float_is_refused(solve, unit, fault):
    x, y = (np.random.default_rng(size).normal(size=(size, 2)) for size in (30, 20))
    with pytest.raises(otdist.InputError, match=f"the costs {fault}; rescale"):
        solve(x * unit, y * unit)
