import numpy as np
import ot
import pytest
import zarr
from references import even_directions

import otdist
from otdist.execution import memory_limit


@pytest.mark.parametrize("p", [1, 2, 3])
def test_it_is_the_largest_of_a_fine_fan_of_slices(p):
    rng = np.random.default_rng(p)
    x, y = rng.normal(size=(200, 2)), rng.exponential(size=(150, 2)) @ [[1, 0.5], [0, 2]]
    a, b = rng.integers(3, size=200) / 1, rng.random(150)
    fan = np.reshape(even_directions(720), (-1, 2))
    most = ot.max_sliced_wasserstein_distance(x, y, a / a.sum(), b / b.sum(), p=p, projections=fan.T)
    found = otdist.max_sliced_wasserstein(x, y, a, b, p=p)
    along = ot.wasserstein_1d(x @ found.direction, y @ found.direction, a / a.sum(), b / b.sum(), p=p)
    assert found.value == pytest.approx(along ** (1 / p))
    assert 0.999 * most <= found.value <= 1.005 * most


def test_a_shift_of_far_integers_is_its_length():
    x = np.random.default_rng(0).integers(100, size=(300, 5)) + 10**12
    found = otdist.max_sliced_wasserstein(x, x + np.array([3, 0, 4, 0, 0]))
    assert found.value == pytest.approx(5, 1e-6)
    np.testing.assert_allclose(found.direction, [0.6, 0, 0.8, 0, 0], atol=1e-3)


def test_the_held_out_value_does_not_count_chance():
    x, y = np.random.default_rng(1).normal(size=(2, 1000, 50))
    found = otdist.max_sliced_wasserstein(x, y)
    assert found.held_out < found.value / 2


def test_one_stretched_direction_is_found_in_a_store_on_a_cluster(client, tmp_path):
    x, y = np.random.default_rng(2).normal(size=(2, 30_000, 20))
    y[:, 7] *= 2
    zarr.create_array(tmp_path / "y", data=y, chunks=(10_000, 20))
    with memory_limit(2**22):
        found = otdist.max_sliced_wasserstein(x, tmp_path / "y", client=client)
    assert found.direction[7] > 0.98
    assert (found.value, found.held_out) == pytest.approx((1, 1), abs=0.12)
