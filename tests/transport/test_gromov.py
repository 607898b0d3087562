import numpy as np
import ot
import pytest
import zarr
from scipy.special import rel_entr

import otdist
from otdist.execution import memory_limit


def spaces(seed, n=30, m=22):
    rng = np.random.default_rng(seed)
    return rng.random((n, 2)) * [2, 1], rng.random((m, 4)), rng.random(n), rng.random(m)


def by_definition(plan, x, y):
    gaps = ot.dist(x)[:, None, :, None] - ot.dist(y)[None, :, None, :]
    return np.einsum("ijkl,ij,kl->", gaps**2, plan, plan)


@pytest.mark.parametrize("sizes", [(30, 22), (22, 30)])
def test_the_plan_is_a_fixed_point_of_pots_iteration_and_no_worse_than_its_own(sizes):
    x, y, a, b = spaces(0, *sizes)
    found = otdist.gromov_wasserstein(x, y, a, b, epsilon=0.1, tolerance=1e-8)
    a, b, plan = a / a.sum(), b / b.sum(), found.plan()
    problem = ot.dist(x), ot.dist(y), a, b

    def objective(plan):
        return by_definition(plan, x, y) + 0.1 * rel_entr(plan, np.outer(a, b)).sum()

    assert (found.cost, found.objective) == pytest.approx((by_definition(plan, x, y), objective(plan)), 1e-6)
    again = ot.gromov.entropic_gromov_wasserstein(*problem, epsilon=0.1, G0=plan, max_iter=1)
    np.testing.assert_allclose(again, plan, atol=1e-7)
    assert found.objective <= objective(ot.gromov.entropic_gromov_wasserstein(*problem, epsilon=0.1)) + 1e-7
    np.testing.assert_allclose(found.barycentric_map(), plan @ y / a[:, None], atol=1e-6)
    np.testing.assert_allclose(found.transposed().barycentric_map(), plan.T @ x / b[:, None], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_copy_in_a_wider_space_is_found_far_from_the_origin(seed):
    rng = np.random.default_rng(seed)
    x, order = rng.normal(size=(60, 3)), rng.permutation(60)
    y = x[order] @ np.linalg.qr(rng.normal(size=(5, 3)))[0].T
    found = otdist.gromov_wasserstein(y + 1e6, x - 1e6, epsilon=0.01)
    assert found.best_matches().rows[:].ravel().tolist() == order.tolist()
    assert found.cost < 0.01


def test_integers_and_points_without_weight_give_the_closed_form():
    found = otdist.gromov_wasserstein([[0], [1], [50]], [[0, 0], [0, 2]], [1, 1, 0], epsilon=1e-3)
    assert found.cost == pytest.approx((1 - 4) ** 2 / 2)
    assert otdist.gromov_wasserstein([[0], [1]], [[7, 7]]).cost == pytest.approx(1 / 2)


def test_a_store_on_a_cluster_gives_the_cost_in_memory(client, tmp_path):
    x, y, *_ = spaces(1, 20_000, 12)
    zarr.create_array(tmp_path / "x", data=x, chunks=(10_000, 2))
    expected = otdist.gromov_wasserstein(x, y, starts=2, tolerance=1e-2)
    with memory_limit(2**19):
        found = otdist.gromov_wasserstein(tmp_path / "x", y, starts=2, tolerance=1e-2, client=client)
    assert found.objective == pytest.approx(expected.objective, 1e-2)


def test_an_early_stop_warns_and_bad_input_is_named():
    x, y, *_ = spaces(2)
    with pytest.warns(otdist.ConvergenceWarning):
        assert not otdist.gromov_wasserstein(x, y, tolerance=1e-9, max_iterations=1).converged
    for points, settings, message in [
        (x * np.nan, {}, "x has NaN"),
        (x * 1e100, {}, "rescale"),
        (x, {"epsilon": -1}, "epsilon"),
        (x, {"epsilon": 1e-30}, "rounding"),
        (x, {"starts": 0}, "starts"),
    ]:
        with pytest.raises(otdist.InputError, match=message):
            otdist.gromov_wasserstein(points, y, **settings)
