import numpy as np
import ot
import pytest
from scipy import sparse
from scipy.optimize import linprog

import otdist

each = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::otdist.ConvergenceWarning")


def problem(seed, n=19, m=14):
    """Whole costs, some zero or negative, and weights, some zero, that the stored pairs can carry."""
    rng = np.random.default_rng(seed)
    rows, columns = np.nonzero(rng.random((n, m)) < 0.4)
    flow = rng.random(len(rows)) * (rows != 1) * (columns != 2)
    cost = sparse.coo_array((rng.integers(-2, 6, len(rows)).astype(float), (rows, columns)), (n, m))
    return cost, np.bincount(rows, flow, n) / flow.sum(), np.bincount(columns, flow, m) / flow.sum()


def dense(cost):
    costs = np.full(cost.shape, np.inf)
    costs[cost.row, cost.col] = cost.data
    return costs


def optimum(cost, a, b):
    sums = np.r_[np.eye(len(a))[:, cost.row], np.eye(len(b))[:, cost.col]]
    return linprog(cost.data, A_eq=sums, b_eq=np.r_[a, b]).fun


@each("offset", [0, 1e9])
@each("seed", range(8))
def test_exact_agrees_with_a_linear_program_and_proves_it(seed, offset):
    cost, a, b = problem(seed)
    best = optimum(cost, a, b) + offset
    cost.data += offset
    result = otdist.solve(cost, a, b, method="exact")
    f, g, plan = np.asarray(result.f), np.asarray(result.g), result.plan()
    assert result.converged and result.marginal_error < 1e-12 and not plan[np.isinf(dense(cost))].any()
    assert [result.cost, a @ f + b @ g] == pytest.approx([best, best], abs=1e-9, rel=1e-14)
    assert (dense(cost) - np.add.outer(f, g)).min() > -1e-6


def test_exact_agrees_with_pot():
    cost, a, b = problem(0)
    cost.data += 2
    assert otdist.solve(cost, a, b, method="exact").cost == pytest.approx(ot.emd2(a, b, cost))


def test_a_huge_stored_cost_does_not_round_the_optimum():
    cost, a, b = problem(1)
    costs = np.minimum(dense(cost), 1e20)
    costs[costs == 5] = 5.001
    cost.data[cost.data == 5] = 5.001
    stored = sparse.coo_array((costs.ravel(), np.indices(cost.shape).reshape(2, -1)))
    assert otdist.solve(stored, a, b, method="exact").cost == pytest.approx(optimum(cost, a, b))


@each("form", ["coo", "csr", "csc", "dia"])
@each("method", ["exact", "sinkhorn"])
def test_a_stored_zero_is_free_and_duplicates_add_up(form, method):
    cost = sparse.coo_matrix(([0, 3, 4], ([0, 1, 1], [0, 1, 1]))).asformat(form)
    assert otdist.solve(cost, method=method).cost == pytest.approx(3.5)


def test_the_callers_matrix_is_left_alone():
    cost = sparse.csr_array(([1.0, 2.0], [0, 0], [0, 2]))
    assert otdist.solve(cost, method="exact").cost == 3
    assert cost.data.tolist() == [1, 2]


@each("method", ["sinkhorn", "greenkhorn", "smooth-dual", "semi-relaxed"])
def test_other_methods_forbid_the_gaps(method):
    cost, a, b = problem(2)
    got, wanted = (otdist.solve(c, a, b, method=method, epsilon=1).plan() for c in (cost, dense(cost)))
    np.testing.assert_array_equal(got, wanted)


def test_only_exact_takes_a_matrix_that_would_not_fit_dense():
    n = 200_000
    cost = sparse.diags_array(np.arange(n, dtype=float))
    with pytest.raises(otdist.InputError, match="keeps a sparse cost sparse"):
        otdist.solve(cost)
    weights = np.arange(n) % 100 == 0
    result = otdist.solve(cost, weights, weights, method="exact")
    assert result.cost == pytest.approx((n - 100) / 2) and result.plan(sparse=True).nnz == n // 100


def test_groups_that_balance_only_in_float32_are_solved():
    cost = sparse.block_diag([[[1.0], [2.0]], [[3.0]]])
    result = otdist.solve(cost, [0.1, 0.2, 0.7], [0.3 + 5e-8, 0.7 - 5e-8], method="exact")
    assert result.converged and result.cost == pytest.approx(2.6)


@each("method", ["exact", "sinkhorn", "apdagd"])
@each(
    "cost, cause",
    [
        (sparse.eye_array(2), "cannot carry the weights: 0.3 of"),
        (sparse.csr_array([[1, 1], [0, 0]]), "row 1 of cost"),
        (sparse.csr_array([[1, np.inf], [1, 0]]), "column 1 of cost"),
        (sparse.csr_array((2, 2)), "row 0 of cost"),
        (sparse.csr_array([[1, np.nan], [1, 1]]), "nan in row 0, column 1"),
        (sparse.eye_array(2, dtype=complex), "real numbers"),
        (sparse.coo_array([1, 2]), "must have shape"),
    ],
)
def test_bad_sparse_costs_are_refused(method, cost, cause):
    with pytest.raises(otdist.InputError, match=cause):
        otdist.solve(cost, [4, 1], method=method)


@each("form", [dense, sparse.csr_array])
@pytest.mark.filterwarnings("always::otdist.ConvergenceWarning")
def test_a_limit_on_pivots_gives_the_optimum_or_a_warning(form, recwarn):
    cost, a, b = problem(3)
    best = optimum(cost, a, b)
    outcomes = []
    for pivots in [*range(1, 90), 10**30]:
        recwarn.clear()
        # So loose a tolerance leaves it to the simplex to say that it stopped.
        result = otdist.solve(form(cost), a, b, method="exact", max_iterations=pivots, tolerance=9)
        outcomes.append(result.converged)
        if result.converged:
            assert result.cost == pytest.approx(best) and not recwarn
        else:
            assert f"after {pivots} pivots" in str(recwarn.pop(otdist.ConvergenceWarning).message)
    assert outcomes[-1] and not outcomes[0]
