import numpy as np
import pytest
from references import best_within_quotas, biased_population, path_edges, sliced_distance, unit_directions

import otdist


def problems():
    for seed in range(4):
        yield pytest.param(*biased_population(150, seed, noise=0.3 * seed), id=f"noise-{seed}")
    x, groups, quotas = biased_population(160, 5, size=70, rate=0.5, noise=0.2)
    yield pytest.param(x, groups, quotas, id="probabilities-reach-1")
    yield pytest.param(np.round(x), groups, quotas, id="ties")
    yield pytest.param(np.exp(x), groups, quotas, id="skewed")
    yield pytest.param(x * 1e4 + 1e9, groups, quotas, id="far-from-the-origin")
    yield pytest.param(x, groups, [0, np.sum(groups == 1), 10, 20], id="fixed-groups")


@pytest.mark.parametrize(("x", "groups", "quotas"), list(problems()))
def test_a_tight_solve_reaches_the_linear_program(x, groups, quotas):
    directions = unit_directions(6, x.shape[1])
    centred = x - x.mean(axis=0)
    optimum = best_within_quotas(*path_edges(centred, directions), groups, quotas)

    result = otdist.fast_sbs(x, groups, quotas, directions=directions, tolerance=0.01)

    reached = sliced_distance(centred, result.inclusion, directions)
    assert result.converged
    assert optimum * (1 - 1e-6) <= reached <= 1.02 * optimum
    assert result.objective == pytest.approx(reached, rel=1e-3)
    assert 0.9 * optimum <= result.lower_bound <= optimum * (1 + 1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_bound_never_exceeds_the_optimum(seed):
    x, groups, quotas = biased_population(150, seed, noise=0.1)
    directions = unit_directions(6, 3)
    optimum = best_within_quotas(*path_edges(x, directions), groups, quotas)
    assert 0 < otdist.fast_sbs(x, groups, quotas, directions=directions).lower_bound <= optimum


@pytest.mark.parametrize("rows", [5_000, 150_000], ids=["held whole", "by passes"])
def test_binned_solves_meet_a_closed_form(rows):
    # With the groups on either side of 1/2, any probabilities leave a flow of 0.2 there, which ends soonest
    # if the quota's surplus, at probability 1, and its shortfall, at probability 0, both lie next to 1/2.
    x = ((np.arange(rows) + 0.5) / rows)[:, None]
    groups, quotas = (x[:, 0] > 0.5).astype(int), [int(0.03 * rows), int(0.07 * rows)]
    optimum = 0.2**2 / 2 * (1 + 1 / 9)

    result = otdist.fast_sbs(x, groups, quotas, tolerance=0.02)

    assert sliced_distance(x, result.inclusion, np.ones((1, 1))) == pytest.approx(optimum, rel=0.025)
    assert 0.95 * optimum <= result.lower_bound <= optimum
    by_default = otdist.fast_sbs(x, groups, quotas)
    assert by_default.objective <= 1.1 * optimum
    assert 0.7 * optimum <= by_default.lower_bound <= optimum
