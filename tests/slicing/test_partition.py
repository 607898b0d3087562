import numpy as np
import pytest

from otdist.slicing.partition import Cut, grow_partition
from otdist.transport.matching.task_trees import bins_of, grow_task_tree


def test_the_cell_that_gains_most_is_cut_first_and_each_sample_at_its_own_threshold():
    small = np.arange(8.0)[:, None]
    samples = [small, np.repeat(100 + 3 * small, 2, axis=0)]

    def favouring_the_top(node, members):
        return Cut(0, np.median, small[members[0]].max()) if len(members[0]) > 1 else None

    tree = grow_partition(samples, favouring_the_top, leaves=4)
    assert tree.route(samples[0]).tolist() == [1, 1, 1, 1, 3, 3, 5, 6]
    assert tree.route(samples[1], sample=1)[::2].tolist() == [1, 1, 1, 1, 3, 3, 5, 6]
    assert grow_partition(samples, favouring_the_top, leaves=100).leaves == 8


@pytest.mark.parametrize("axis", [1, np.array([0.6, 0.8])])
def test_rows_are_routed_to_the_cells_that_they_were_grown_into(axis):
    rng = np.random.default_rng(0)
    x, cells = rng.normal(size=(500, 2)), np.zeros(500, int)

    def at_random(node, members):
        cells[members[0]] = node
        return Cut(axis, np.mean, rng.random()) if len(members[0]) > 3 else None

    assert np.array_equal(grow_partition([x], at_random, leaves=40).route(x), cells)


@pytest.mark.parametrize("bins", [1, 16])
@pytest.mark.parametrize("spread", [0, 1])
def test_tasks_get_equal_shares_of_other_rows_even_if_all_are_alike(bins, spread):
    rng = np.random.default_rng(0)
    sides = [spread * rng.normal(size=(32_000, 3)), 5 + spread * rng.exponential(size=(32_000, 3))]
    tree = grow_task_tree([side[:8000] for side in sides], bins, rng)
    for sample, side in enumerate(sides):
        counts = np.bincount(bins_of(tree, side, np.arange(len(side)), sample))
        np.testing.assert_allclose(counts, np.full(bins, len(side) / bins), rtol=0.2)
