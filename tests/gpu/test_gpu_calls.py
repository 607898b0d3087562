"""Each public call on the GPU against the same call on the CPU."""

import numpy as np
import pytest

import otdist
from otdist.execution import devices, fold, outputs
from otdist.execution import gpu_cache as gpu_cache
from otdist.fairness.sampling import measurement, problem
from otdist.kernels.gpu import softmin

_rng = np.random.default_rng(0)
X, Y = (_rng.normal(shift, 1, (rows, 5)).astype(np.float32) for shift, rows in ((0, 1500), (0.5, 90)))
A, B = _rng.random(len(X)), _rng.random(len(Y))


@pytest.fixture(params=["numpy", "cupy"])
def both(request, cp, monkeypatch):
    """Call a function on the CPU, and on the GPU with NumPy or CuPy arrays, in blocks of ragged length."""
    monkeypatch.setattr(gpu_cache, "_BLOCK_ROWS", 601)

    def call(function, *arrays, **options):
        given = [cp.asarray(each) if request.param == "cupy" else each for each in arrays]
        with devices.recording_gpus() as used:
            found = function(*given, **options, device="cuda")
        assert used
        return found, function(*arrays, **options)

    return call


@pytest.mark.parametrize("method", ["exact", "cells"])
@pytest.mark.parametrize("weights", [(), (A, B)])
def test_sliced_distances(both, method, weights):
    found, expected = both(otdist.sliced_wasserstein, X, Y, *weights, slices=5, method=method)
    assert (found.value, found.error_bound) == pytest.approx((expected.value, expected.error_bound), rel=1e-5)
    found, expected = both(otdist.wasserstein_1d, X[:, 0].copy(), Y[:, 0].copy(), *weights, method=method)
    assert found == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1"])
def test_exact_transport(both, cost):
    found, expected = both(otdist.exact_transport, X[:300], Y, A[:300], cost=cost)
    assert found.converged and found.cost == pytest.approx(expected.cost, rel=1e-6)


def test_matching_within_calipers(cp):
    a, b = ({"u": each[:, 0], "v": each[:, 1]} for each in (Y, X[:200]))
    found, expected = (otdist.match_tables(a, b, caliper="u=0.02", device=each) for each in ("cuda", "cpu"))
    assert found.pairs["b_row"] == expected.pairs["b_row"]


def test_tree_sliced_distance(both):
    found, expected = both(otdist.tree_sliced_wasserstein, X, Y, A, trees=3)
    assert found.value == pytest.approx(expected.value, rel=1e-8)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("sliced_subgradient", {"slices": 5}),
        ("sliced_subgradient", {"slices": 5, "method": "cells"}),
        ("tree_sliced_subgradient", {"trees": 2}),
    ],
)
def test_subgradients(both, function, options):
    found, expected = both(getattr(otdist, function), X.astype(float), A, **options)
    assert found.value == pytest.approx(expected.value, rel=1e-7)
    # Past a slice's outermost rows the flow is a rounding error, whose sign moves those rows by part of a bin.
    gaps = np.abs(found.gradient - expected.gradient - np.median(found.gradient - expected.gradient))
    assert np.count_nonzero(gaps > 1e-9) <= 10 and gaps.max() < 1e-3


@pytest.mark.parametrize(
    ("both", "slicing", "kept"),
    [("cupy", "projections", True), ("numpy", "projections", False), ("numpy", "trees", True)],
    indirect=["both"],
)
def test_fast_sbs(both, slicing, kept, monkeypatch):
    monkeypatch.setattr(problem, "_WHOLE_TABLE_ROWS", 0)
    monkeypatch.setattr(
        problem.Problem, "subsample", lambda self, seed, **_: self.subsample_of(self.counts / 4, seed)
    )
    monkeypatch.setattr(gpu_cache, "_BLOCK_ROWS", 5001)
    if not kept:
        for module in outputs, measurement:
            monkeypatch.setattr(module, "keeps_rows", lambda inputs: False)
    x = np.random.default_rng(1).normal(size=(9000, 3)).astype(np.float32)
    groups = (x[:, 0] > 0.5).astype(int)
    found, expected = both(otdist.fast_sbs, x, groups, np.array([100, 100]), slicing=slicing, slices=4)
    assert (found.held_out, found.case_control) == pytest.approx(
        (expected.held_out, expected.case_control), rel=1e-4
    )
    np.testing.assert_allclose(found.inclusion, expected.inclusion, rtol=1e-3)
    np.testing.assert_allclose(np.bincount(groups, found.inclusion), 100, rtol=1e-8)
    assert np.bincount(groups[found.draw()]).tolist() == [100, 100]
    found, expected = both(otdist.case_control, x, groups, np.array([100, 100]))
    assert found.held_out == pytest.approx(expected.held_out, rel=1e-7)


@pytest.mark.parametrize(("cost", "dtype"), [("sqeuclidean", np.float32), ("cosine", np.float64)])
def test_sinkhorn(both, cost, dtype):
    found, expected = both(otdist.sinkhorn, X[:700].astype(dtype), Y.astype(dtype), A[:700], B, cost=cost)
    assert (found.cost, found.objective) == pytest.approx((expected.cost, expected.objective), rel=1e-4)
    assert np.abs(found.transposed().apply(np.ones(700)) - B / B.sum()).sum() <= 1e-4


@pytest.mark.parametrize("relaxed", [{"relax": 2.0}, {"mass": 0.7}])
def test_relaxed_sinkhorn_with_several_spans_to_a_partial_sum(both, relaxed, monkeypatch):
    monkeypatch.setattr(softmin, "_SPAN", 128)
    monkeypatch.setattr(softmin, "_MOST_PARTIAL_SUMS", 2 * len(Y))
    found, expected = both(
        otdist.sinkhorn, X[:700], Y, A[:700] / A[:700].sum(), epsilon=2.0, tolerance=1e-6, **relaxed
    )
    figures = [(each.cost, each.objective, each.mass) for each in (found, expected)]
    assert figures[0] == pytest.approx(figures[1], rel=1e-5)
    np.testing.assert_allclose(found.f, expected.f, atol=1e-3)


def test_a_cost_matrix_and_a_divergence(both, rng):
    costs = np.where(rng.random((70, 40)) < 0.2, np.inf, rng.random((70, 40)))
    found, expected = both(otdist.solve, costs, tolerance=1e-6)
    np.testing.assert_allclose(found.apply(np.eye(40)), expected.apply(np.eye(40)), atol=1e-6)
    found, expected = both(otdist.sinkhorn_divergence, X[:60], Y)
    assert found.value == pytest.approx(expected.value, rel=1e-4)


def test_batches(both):
    found, expected = both(otdist.sinkhorn_batch, X[:60].reshape(3, 20, 5), Y.reshape(3, 30, 5))
    np.testing.assert_allclose(found.cost, expected.cost, rtol=3e-4)
    found, expected = both(otdist.sinkhorn_minibatch, X, Y, batch_size=16, batches=3)
    assert found.cost == pytest.approx(expected.cost, rel=3e-4)


@pytest.mark.parametrize("method", ["exact", "cells"])
def test_bad_values_are_named(both, method):
    x = X.copy()
    x[1300, 2] = np.nan
    with pytest.raises(otdist.InputError, match=r"NaN .* row 1300, column 2"):
        both(otdist.sliced_wasserstein, x, Y, slices=2, method=method)


def test_the_threads_use_the_callers_gpu_and_no_other(cp, monkeypatch):
    if cp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    monkeypatch.setenv("OTDIST_THREADS", "2")
    monkeypatch.setattr(fold, "_RUNS_AT_ONCE_ON_A_GPU", 1)
    x, options = np.tile(X, (22, 1)), {"slices": 2, "method": "cells"}
    with cp.cuda.Device(1):
        there = cp.asarray(x)
        found = otdist.sliced_wasserstein(there, Y, **options, device="cuda")
    assert found.value == pytest.approx(otdist.sliced_wasserstein(there, Y, **options).value)
    with pytest.raises(otdist.InputError, match="lies on GPU 1, but the current one is 0"):
        otdist.sliced_wasserstein(there, Y, **options, device="cuda")


def test_work_without_kernels_is_not_quietly_done_on_the_cpu(cp):
    with pytest.raises(otdist.InputError, match="no GPU kernels"):
        otdist.projected_wasserstein(X, Y, device="cuda")


def test_a_matching_is_as_good_as_the_cpus(cp, rng, monkeypatch):
    from otdist.execution.devices import recording_gpus
    from otdist.transport.matching import api, pairs, rounds

    monkeypatch.setattr(rounds, "EXACT_PAIRS", 0)
    monkeypatch.setattr(api, "may_be_quick", lambda *_: False)
    monkeypatch.setattr(pairs, "BLOCK", 64)
    x, y = rng.normal(size=(2, 400, 4))
    with recording_gpus() as used:
        found = otdist.match(x, y, rounds=4, device="cuda")
    assert used and found.cost == pytest.approx(np.mean(np.sum((x - y[found.partner[:]]) ** 2, axis=1)))
    assert found.cost == pytest.approx(otdist.match(x, y, rounds=4).cost, 0.05)
    with pytest.raises(otdist.InputError, match="no GPU kernels"):
        otdist.match(x, y[:300], device="cuda")
