import warnings

import dask.array
import numpy as np
import ot
import pytest
from references import cost_matrix, entropic_plan, weighted_clouds
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import kl_div

import otdist
from otdist.kernels.cpu.greenkhorn import greedy_updates

ENTROPIC = [(method, "entropy") for method in ("greenkhorn", "apdagd", "smooth-dual", "smooth-semi-dual")]
SQUARED = [(method, "squared") for method in ("apdagd", "smooth-dual", "smooth-semi-dual")]
RELAXED = [("semi-relaxed", "squared"), ("semi-relaxed", "kl")]
EVERY = [("exact", None), *ENTROPIC, *SQUARED, *RELAXED]
CERTIFIED = ["sinkhorn", "greenkhorn", "apdagd"]
each = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::otdist.ConvergenceWarning")


def problem(seed, n=23, m=18):
    """Rectangular, with some negative costs and some weights of 0."""
    x, y, a, b = weighted_clouds(seed, n, m)
    a[1] = b[2] = 0
    return cost_matrix(x, y) - 3, a / a.sum(), b / b.sum()


def closed_pairs(shape):
    return np.random.default_rng(0).random(shape) < 0.3


def marginals(n, m):
    return sparse.vstack([sparse.kron(sparse.eye(n), np.ones(m)), sparse.kron(np.ones(n), sparse.eye(m))])


def optimum(costs, a, b):
    allowed = np.isfinite(costs).ravel()
    solved = linprog(
        costs.ravel()[allowed], A_eq=marginals(*costs.shape).tocsc()[:, allowed], b_eq=np.r_[a, b]
    )
    assert solved.success
    return solved.fun


def error(plan, a, b):
    assert plan.min() >= 0
    return np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum()


def assert_duals_prove(result, costs, a, b, bound):
    assert (np.add.outer(result.f, result.g) <= costs + 1e-9).all()
    assert a @ result.f + b @ result.g == pytest.approx(bound, abs=1e-9)


@each("seed", range(3))
@each("forbidding", [None, 1e9, 1e18, 1e30, np.inf])
def test_exact_matches_a_linear_program_however_pairs_are_forbidden(seed, forbidding):
    costs, a, b = problem(seed)
    closed = closed_pairs(costs.shape) & bool(forbidding)
    result = otdist.solve(np.where(closed, forbidding or 0, costs), a, b, method="exact")
    costs[closed] = np.inf
    assert result.converged and error(result.plan(), a, b) < 1e-14
    assert result.cost == result.objective == pytest.approx(optimum(costs, a, b), abs=1e-9)
    assert_duals_prove(result, costs, a, b, result.cost)


@each("forbidding, dtype", [(1e20, np.float64), (np.inf, np.float64), (np.inf, np.float32)])
def test_rounding_in_the_weights_of_separate_groups_is_not_charged_at_a_huge_cost(forbidding, dtype):
    rng = np.random.default_rng(0)
    costs, groups = rng.random((30, 30)), np.arange(30) // 10
    a, b = (weights / np.bincount(groups, weights)[groups] / 3 for weights in rng.random((2, 30)))
    apart = groups[:, None] != groups
    result = otdist.solve(
        np.where(apart, forbidding, costs), a.astype(dtype), b.astype(dtype), method="exact"
    )
    assert result.cost == pytest.approx(optimum(np.where(apart, np.inf, costs), a, b), abs=1e-7)


def test_exact_pays_a_huge_cost_that_it_cannot_avoid():
    assert otdist.solve([[0, 1e15], [1, 2]], [0.75, 0.25], method="exact").cost == pytest.approx(0.25e15)


@each("method, regulariser", ENTROPIC)
@each("epsilon", [2.0, 0.2])
def test_entropic_methods_give_the_plan_of_pot(method, regulariser, epsilon):
    costs, a, b = problem(1)
    result = otdist.solve(
        costs, a, b, method=method, regulariser=regulariser, epsilon=epsilon, tolerance=1e-9
    )
    expected, _, objective = entropic_plan(costs, a, b, epsilon)
    assert np.abs(result.plan() - expected).sum() < 1e-7
    formula = np.outer(a, b) * np.exp((np.add.outer(result.f, result.g) - costs) / epsilon)
    assert np.abs(formula - expected).sum() < 1e-7
    assert result.objective == pytest.approx(objective, abs=1e-6)


@each("method, regulariser", SQUARED)
@each("gamma", [100.0, 5.0])
def test_squared_methods_give_the_plan_of_pot(method, regulariser, gamma):
    costs, a, b = problem(2)
    result = otdist.solve(costs, a, b, method=method, regulariser=regulariser, epsilon=gamma, tolerance=1e-9)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        expected = ot.smooth.smooth_ot_dual(a, b, costs, gamma, "l2", stopThr=1e-15, numItermax=10**4)
    assert np.abs(result.plan() - expected).sum() < 1e-4
    # A feasible plan of this form is optimal.
    formula = np.maximum(np.add.outer(result.f, result.g) - costs, 0) / gamma
    assert error(result.plan(), a, b) <= 1e-9 and np.abs(formula - result.plan()).sum() < 1e-7
    assert result.objective == pytest.approx(np.vdot(formula, costs + gamma / 2 * formula), abs=1e-6)


@each("regulariser, gamma", [("squared", 0.01), ("squared", 1.0), ("kl", 0.05), ("kl", 1.0)])
def test_semi_relaxed_matches_a_general_convex_solver(regulariser, gamma):
    costs, a, b = problem(3, 7, 5)
    result = otdist.solve(
        costs, a, b, method="semi-relaxed", regulariser=regulariser, epsilon=gamma, tolerance=1e-9
    )
    rows = (a > 0) | (regulariser == "squared")

    def objective(flat):
        sums = flat.reshape(-1, 5).sum(axis=1)
        misses = kl_div(sums, a[rows]) if regulariser == "kl" else (sums - a) ** 2 / 2
        return flat @ costs[rows].ravel() + misses.sum() / gamma

    columns = {"type": "eq", "fun": lambda flat: flat.reshape(-1, 5).sum(axis=0) - b}
    start = np.outer(a[rows], b).ravel()
    expected = minimize(objective, start, bounds=[(0, 1)] * len(start), constraints=columns, tol=1e-13)
    assert result.objective == pytest.approx(expected.fun, abs=1e-5)
    assert result.objective == pytest.approx(objective(result.plan()[rows].ravel()))
    assert result.plan().sum(axis=0) == pytest.approx(b, abs=1e-9)
    assert result.marginal_error == pytest.approx(error(result.plan(), a, b))


@each("method, regulariser", SQUARED + RELAXED)
def test_plans_between_palettes_are_as_sparse_as_published(method, regulariser):
    rng = np.random.default_rng(0)
    costs, (a, b) = cost_matrix(rng.random((256, 3)) ** 2, rng.random((256, 3))), 0.1 + rng.random((2, 256))
    result = otdist.solve(costs, a, b, method=method, regulariser=regulariser)
    # No plan that reaches 256 columns has more zeros than 99.6%.
    assert 0.96 <= 1 - result.plan(sparse=True).nnz / costs.size <= 0.996
    assert result.cost == pytest.approx(ot.emd2(a / a.sum(), b / b.sum(), costs), rel=0.05)


@each("method, regulariser", EVERY)
def test_a_result_reads_as_its_plan_does(method, regulariser):
    costs, a, b = problem(4)
    result = otdist.solve(costs, 7 * a, b, method=method, regulariser=regulariser)
    result.plan()[:], result.plan(sparse=True).data[:] = 0, 0
    assert result.converged and len(result.history) == result.iterations
    assert result.cost == pytest.approx(np.vdot(result.plan(), costs))
    assert result.marginal_error == pytest.approx(error(result.plan(), a, b), abs=1e-12)
    for side, plan in ((result, result.plan()), (result.transposed(), result.plan().T)):
        values, has_mass = np.arange(2.0 * plan.shape[1]).reshape(-1, 2), plan.any(axis=1)
        assert np.array_equal(side.plan(sparse=True).toarray(), plan)
        assert (
            np.allclose(side.apply(values), plan @ values) and side.apply(values[:, 0]).shape == side.f.shape
        )
        rows, shares = (np.asarray(part)[has_mass, 0] for part in side.best_matches(2))
        assert np.array_equal(rows, plan.argmax(axis=1)[has_mass])
        assert np.allclose(shares * plan.sum(axis=1)[has_mass], plan.max(axis=1)[has_mass])
    with pytest.raises(otdist.InputError, match="needs points"):
        result.barycentric_map()


@each("method, regulariser", EVERY)
def test_the_plan_ignores_the_form_of_the_costs(method, regulariser):
    costs, a, b = problem(5)
    # Few enough digits that every form below holds them exactly.
    costs, closed = np.round(costs * 2**16) / 2**16, closed_pairs(costs.shape)
    options = {"method": method, "regulariser": regulariser, "tolerance": 1e-7}
    expected = otdist.solve(forbidden := np.where(closed, np.inf, costs), a, b, **options)
    assert not expected.plan()[closed].any() and np.isfinite(np.r_[expected.f[:], expected.g[:]]).all()
    for form in (np.where(closed, 1e12, costs), forbidden.astype(np.float32), forbidden - 2.0**30):
        result = otdist.solve(form, a, b, epsilon=expected.epsilon or None, **options)
        assert np.abs(result.plan() - expected.plan()).sum() < 1e-5
    tiny = otdist.solve(dask.array.from_array(forbidden * 2.0**-70), a, b, **options)
    assert np.abs(tiny.plan() - expected.plan()).sum() < 1e-5


@each("method, regulariser", EVERY)
@each("costs", [[[3.0]], [[1, 2, 6]], np.zeros((3, 5)), np.full((2, 2), -4)])
def test_trivial_problems(method, regulariser, costs):
    result = otdist.solve(costs, method=method, regulariser=regulariser)
    assert result.cost == pytest.approx(np.mean(costs), abs=1e-3)


@each("method, regulariser", EVERY)
def test_weights_over_hundreds_of_orders_of_magnitude(method, regulariser):
    costs, (a, b) = problem(7, 30, 61)[0], (np.exp(-((np.arange(k) - k / 3) ** 2) / 3) for k in (30, 61))
    result = otdist.solve(costs, a, b, method=method, regulariser=regulariser)
    assert result.converged and np.isfinite(np.r_[result.objective, result.f[:], result.g[:]]).all()


def test_hard_cases(hard_cases):
    for case in hard_cases.values():
        inputs = case["inputs"]
        if case["call"] not in ("exact", "sinkhorn"):
            continue
        costs = np.array(inputs.get("cost") or cost_matrix(inputs["x"], inputs["y"]), inputs.get("dtype"))
        for method, regulariser in ENTROPIC if case["call"] == "sinkhorn" else [("exact", None)]:
            arguments = costs, inputs.get("a"), inputs.get("b")
            options = {"method": method, "regulariser": regulariser, "epsilon": inputs.get("eps")}
            if case["expected"] == "error":
                with pytest.raises(otdist.InputError, match="each of 3 rows"):
                    otdist.solve(*arguments, **options)
                continue
            # Greenkhorn, like plain Sinkhorn, gains a digit only slowly where epsilon is tiny.
            with warnings.catch_warnings(action="ignore" if method == "greenkhorn" else "error"):
                cost = otdist.solve(*arguments, tolerance=1e-8, **options).cost
            assert cost == pytest.approx(case["expected"], case["tolerance"], case["tolerance"]), (
                case,
                method,
            )


@each("method, regulariser", EVERY[1:])
def test_stopping_early_warns(method, regulariser):
    with pytest.warns(otdist.ConvergenceWarning, match="after 3 steps"):
        result = otdist.solve(
            *problem(0), method=method, regulariser=regulariser, epsilon=0.01, max_iterations=3
        )
    assert not result.converged and np.isfinite(result.objective) and result.epsilon == 0.01


@each("method, regulariser", ENTROPIC + SQUARED)
def test_weights_that_the_allowed_pairs_cannot_carry_never_converge(method, regulariser):
    with pytest.warns(otdist.ConvergenceWarning, match="allowed pairs"):
        result = otdist.solve(
            [[0, np.inf], [1, 2]], [4, 1], method=method, regulariser=regulariser, max_iterations=300
        )
    assert not result.converged and np.isfinite(result.cost)


def test_greenkhorn_rescales_the_line_with_the_largest_rho():
    rng = np.random.default_rng(0)
    kernel, a, b = rng.random((70, 45)) ** 4, rng.dirichlet(np.ones(70)), rng.dirichlet(np.ones(45))
    plan, u, v = kernel.copy(), np.ones(70), np.ones(45)
    greedy_updates(kernel, kernel.T.copy(), a, b, u, v, kernel @ v, u @ kernel, 400)
    for _ in range(400):
        sums, targets = np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b]
        k = kl_div(targets, sums).argmax()
        plan[np.s_[k, :] if k < 70 else np.s_[:, k - 70]] *= targets[k] / sums[k]
    assert np.allclose(u[:, None] * kernel * v, plan)


@each("seed", range(4))
def test_rounding_meets_the_marginals_and_moves_little(seed):
    costs, a, b = problem(seed)
    plan = np.outer(a, b) * np.random.default_rng(seed).lognormal(0, 0.2, costs.shape) + 1e-6 * seed
    rounded = otdist.round_plan(sparse.csr_array(plan) if seed % 2 else plan, a, b)
    assert error(rounded, a, b) < 1e-14 and np.abs(rounded - plan).sum() <= 2 * error(plan, a, b)
    assert np.allclose(otdist.round_plan(rounded, a, b), rounded, rtol=0, atol=1e-15)


def test_rounding_keeps_off_forbidden_pairs_even_where_the_missing_mass_meets_one():
    plan = np.array([[0, 0.49], [0.49, 0.01]])
    assert otdist.round_plan(plan)[0, 0] > 0
    rounded = otdist.round_plan(plan, cost=[[np.inf, 1], [1, 1]])
    assert np.allclose(rounded, [[0, 0.5], [0.5, 0]]) and rounded[0, 0] == 0


@each("method", CERTIFIED)
@each("accuracy, forbidding", [(1.0, None), (0.01, None), (0.05, np.inf), (0.05, 1e12)])
def test_approximate_ot_proves_its_accuracy(method, accuracy, forbidding):
    costs, a, b = problem(6)
    closed = closed_pairs(costs.shape) & bool(forbidding)
    result = otdist.approximate_ot(
        np.where(closed, forbidding or 0, costs), a, b, accuracy=accuracy, method=method
    )
    best = optimum(np.where(closed, np.inf, costs), a, b)
    assert result.converged and error(result.plan(), a, b) < 1e-12 and not result.plan()[closed].any()
    assert result.cost == pytest.approx(np.vdot(result.plan(), costs))
    assert result.cost - accuracy <= result.lower_bound <= best + 1e-9 and best <= result.cost + 1e-9
    assert_duals_prove(result, np.where(closed, np.inf, costs), a, b, result.lower_bound)
    assert result.epsilon > accuracy / (4 * np.log(len(a)))


def test_approximate_ot_is_still_feasible_when_it_stops_early():
    costs, a, b = problem(0)
    with pytest.warns(otdist.ConvergenceWarning, match="proved only"):
        result = otdist.approximate_ot(costs, a, b, accuracy=1e-6, max_iterations=5)
    assert not result.converged and error(result.plan(), a, b) < 1e-12
    assert result.lower_bound <= optimum(costs, a, b) <= result.cost


ONES, HUGE = np.ones((2, 2)), np.broadcast_to(1.0, (10**6, 10**6))


@each(
    "call, cause",
    [
        (lambda: otdist.solve(ONES, method="simplex"), "method must be one of"),
        (lambda: otdist.solve(ONES, method="exact", max_kl=1), "takes no max_kl"),
        (lambda: otdist.solve(ONES, method="exact", max_iterations=0), "max_iterations must be"),
        (lambda: otdist.solve(ONES, regulariser="squared"), "regulariser of 'sinkhorn'"),
        (lambda: otdist.solve(ONES, method="semi-relaxed", regulariser="entropy"), "'squared', 'kl'"),
        (lambda: otdist.solve(ONES, method="apdagd", max_kl=1, out="f"), "takes no max_kl or out"),
        (lambda: otdist.solve(ONES, method="greenkhorn", device="cuda"), "no GPU kernels"),
        (lambda: otdist.solve(ONES, method="smooth-dual", epsilon=0), "epsilon must be"),
        (lambda: otdist.solve(np.eye(2), method="smooth-dual", epsilon=1e-30), "lost in the rounding"),
        (lambda: otdist.solve(HUGE, method="exact"), "use sinkhorn"),
        (lambda: otdist.approximate_ot(HUGE, accuracy=1), "use sinkhorn"),
        (lambda: otdist.solve([[0, np.nan]], method="exact"), "nan in row 0, column 1"),
        (lambda: otdist.solve([[0, 1], [1e30, np.inf]], method="apdagd"), "row 1 of cost"),
        (lambda: otdist.solve([[0, np.inf]], method="semi-relaxed"), "column 1 of cost"),
        (lambda: otdist.solve(ONES, [1, -1], method="exact"), "negative"),
        (lambda: otdist.solve([[0, np.inf], [1, 2]], [4, 1], method="exact"), "cannot carry"),
        (lambda: otdist.round_plan(ONES, [4, 1], cost=[[0, np.inf], [1, 2]]), "cannot carry"),
        (lambda: otdist.round_plan(-ONES), "negative entry"),
        (lambda: otdist.round_plan(ONES, cost=np.ones((3, 2))), "has shape"),
        (lambda: otdist.approximate_ot(ONES, accuracy=0), "accuracy must be"),
        (lambda: otdist.approximate_ot(ONES, accuracy=1, method="exact"), "method must be one of"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(otdist.InputError, match=cause):
        call()
