import numpy as np
import pytest
from references import biased_population, sliced_distance

import otdist


def test_one_slice_follows_algorithm_1():
    x, groups, quotas = biased_population(400, noise=2.0)
    direction = np.array([0.6, 0.0, 0.8])
    z, size = x @ direction, quotas.sum()
    below = z[None, :] <= np.sort(z)[:-1, None]
    iterates, rates = [(quotas / np.bincount(groups))[groups]], 1 / (3 * size * np.sqrt(np.arange(1, 31)))
    for rate in rates:
        gradient = below.T @ (np.diff(np.sort(z)) * np.sign(below @ (iterates[-1] / size - 1 / len(x))))
        mu = iterates[-1] * np.exp(-rate * quotas[groups] * gradient)
        iterates.append(mu * (quotas / np.bincount(groups, mu))[groups])

    with pytest.warns(otdist.ConvergenceWarning):
        result = otdist.fast_sbs(x, groups, quotas, method="paper", directions=[direction], max_steps=30)

    np.testing.assert_allclose(result.inclusion, np.average(iterates[1:], axis=0, weights=rates), rtol=1e-9)


@pytest.mark.parametrize("fresh", [False, True])
def test_fixed_and_fresh_slices_beat_case_control(fresh):
    x, groups, quotas = biased_population(1000, noise=2.0)
    result = otdist.fast_sbs(x, groups, quotas, method="paper", fresh_slices=fresh)
    assert result.steps > 100
    assert sliced_distance(x, result.inclusion) < 0.4 * sliced_distance(
        x, otdist.case_control(x, groups, quotas).inclusion
    )


def test_probabilities_above_1_are_capped_and_the_moved_mass_is_reported():
    x, groups, quotas = biased_population(1000, size=500, rate=0.4, noise=0.0)
    result = otdist.fast_sbs(x, groups, quotas, method="paper")
    assert result.capped_mass > 0.01
    assert np.max(result.inclusion) == 1
    np.testing.assert_allclose(np.bincount(groups, result.inclusion), quotas)


@pytest.mark.parametrize("scale", [1e-8, 1e6])
def test_features_on_another_scale_are_solved_too(scale):
    x, groups, quotas = biased_population(1000, noise=2.0)
    result = otdist.fast_sbs(x * scale, groups, quotas, method="paper")
    assert result.held_out < 0.5 * result.case_control
