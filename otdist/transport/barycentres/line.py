"""The barycentre of clouds on a line, which has a closed form: the mean of their quantile functions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...points.cloud import Cloud, block_shares
from ...slicing.line import Line, couple
from ..centroids.fitting import Fitter


def line_barycentre(
    clouds: Sequence[Cloud], shares: np.ndarray, size: int, executor: Executor
) -> tuple[np.ndarray, float]:
    """The points, in order, and their objective. Point j is the mean of the j-th `size`-th of every cloud's mass."""
    parts = [_equal_parts(cloud, size, executor) for cloud in clouds]
    means, variances = (np.array(each) for each in zip(*parts, strict=True))
    points = means[0] + shares @ (means - means[0])
    return points, float(shares @ (variances + np.square(means - points).mean(axis=1)))


def _equal_parts(cloud: Cloud, size: int, executor: Executor) -> tuple[np.ndarray, float]:
    """The mean of each of `size` successive parts of equal mass, and the mean variance within them.

    Rows are counted into cells at and between the values of a subsample. That is exact for up to 65,536 rows, which are
    their own subsample. Beyond that, a cell that two parts share is taken to lie at its mean.
    """
    checked = Fitter(cloud, 1, executor).whole
    cuts = np.unique(checked.surveyed[0].points.read().astype(np.float64))
    rows = Rows(executor.local() if checked.rows.in_memory else executor, *checked.rows.sources)
    ((mass, sums, squares),) = run(rows, Fold("count cells", partial(_count, cuts, checked.rows.total)))
    offsets = sums / np.maximum(mass, 1e-300)
    cells = Line.binned(_origins(cuts) + offsets, mass)
    (places, parts), moved = couple(cells, Line.in_order(np.ones(size)))
    # Only rounding sends so little, and from a far cell it would add to the variance.
    moved = moved * (moved > 1e-9 * mass[cells.rows(places)])
    values, middle = cells.values[places], np.median(cells.values)
    means = middle + size * np.bincount(parts, moved * (values - middle), size)
    within_cells = max(0.0, float(np.sum(squares - sums * offsets)))
    return means, within_cells + float(moved @ np.square(values - means[parts]))


def _origins(cuts: np.ndarray) -> np.ndarray:
    """Cell 2k + 1 holds the value of cut k, and cell 2k + 2 those above it. Sums are measured from that cut."""
    return np.append(cuts[0], np.repeat(cuts, 2))


def _count(cuts: np.ndarray, total: float, start: int, x: np.ndarray, *weights: np.ndarray) -> tuple:
    values = x[:, 0].astype(np.float64)
    above = np.searchsorted(cuts, values, "right")
    offsets = values - cuts[np.maximum(above - 1, 0)]
    cells = 2 * above - (offsets == 0)
    shares = block_shares(total, x, *weights)
    return tuple(np.bincount(cells, shares * offsets**power, 2 * len(cuts) + 1) for power in range(3))
