import numpy as np
import pytest

from otdist.execution import Executor
from otdist.execution.subsample import even_marks, golden_marks, positions_at
from otdist.points.cloud import Cloud, draw_by_weight, positions_by_weight


def sparse_counts(rng, rows):
    """Whole weights, with none at either end nor over a long stretch."""
    weights = rng.integers(4, size=rows)
    weights[[0, -1]] = weights[rows // 4 : 3 * rows // 4] = 0
    weights[1] = 1
    return weights


@pytest.mark.parametrize("rows", [5, 300, 70_000])
def test_marks_fall_as_they_would_among_repeated_rows(rows):
    rng = np.random.default_rng(rows)
    weights, order, marks = sparse_counts(rng, rows), rng.permutation(rows), np.sort(rng.random(500))
    places = (marks * weights.sum()).astype(int)
    expected = np.repeat(np.arange(rows), weights)[places]
    assert np.array_equal(positions_at(marks, weights), expected)
    assert np.array_equal(positions_at(marks, weights, order), np.repeat(order, weights[order])[places])
    cloud = Cloud.of(np.arange(float(rows))[:, None], weights.astype(float))
    assert np.array_equal(positions_by_weight(cloud, marks, Executor()), expected)
    assert np.array_equal(np.sort(draw_by_weight(cloud, marks, rng, Executor())[:, 0]), expected)


def test_marks_at_the_very_ends_fall_on_rows_with_weight():
    ends = np.array([0.0, 1.0])
    assert positions_at(ends, np.array([0, 0.1, 0.2, 0])).tolist() == [1, 2]
    assert positions_at(ends, 7).tolist() == [0, 6]


def test_even_marks_give_each_row_its_share_to_within_one():
    weights = np.random.default_rng(0).exponential(size=200)
    counts = np.bincount(positions_at(even_marks(1000), weights), minlength=200)
    assert np.abs(counts - 1000 * weights / weights.sum()).max() < 1


@pytest.mark.parametrize("period", [2, 7, 24, 100])
def test_golden_marks_do_not_fall_in_step_with_periodic_rows(period):
    phases = positions_at(golden_marks(1000), 1000 * period) % period
    assert np.bincount(phases, minlength=period).max() < 2 * 1000 / period
