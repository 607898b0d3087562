"""Lower bounds on the mean squared distance of any plan between two clouds."""

from functools import partial

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...points.cloud import Cloud, block_shares
from ...rows.row_array import RowArray
from ...slicing.distances import sliced_wasserstein
from ...slicing.projections import Frame
from .pairs import Kind

_WIDEST = 1024
_WIDEST_SLICED = 128
_MOST_SEARCHED = 2**17
_WIDEST_SEARCHED = 12
_ROUNDING = 1e-5


def lower_bound(kind: Kind, x: Cloud, y: Cloud, frame: Frame, executor: Executor) -> float:
    return _for_partners(x, y) if kind == "partners" else _for_plans(x, y, frame, executor)


def _for_plans(x: Cloud, y: Cloud, frame: Frame, executor: Executor) -> float:
    """The Bures-Wasserstein distance of the two means and covariances, or the sum of the costs along one basis."""
    if x.points.width > _WIDEST:
        return 0.0
    (mean_x, first), (mean_y, second) = (mean_and_covariance(each, frame, executor) for each in (x, y))
    values, axes = np.linalg.eigh(first)
    root = axes * np.sqrt(values.clip(0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ second @ root).clip(0)).sum()
    spread = np.trace(first) + np.trace(second)
    bound = (np.sum((mean_x - mean_y) ** 2) + spread * (1 - 1e-6) - 2 * shared) * frame.unit**2
    if x.points.width <= _WIDEST_SLICED:
        sides = [RowArray(each.points) for each in (x, y)]
        weights = [each.weights and RowArray(each.weights) for each in (x, y)]
        basis = np.linalg.eigh(first + second)[1].T
        along = sliced_wasserstein(*sides, *weights, directions=basis, client=executor.client)
        slack = along.error_bound + 1e-6 * np.sqrt(spread) * frame.unit
        bound = max(bound, len(basis) * max(0.0, along.value - slack) ** 2)
    return max(0.0, float(bound) * (1 - _ROUNDING))


def mean_and_covariance(cloud: Cloud, frame: Frame, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
    fold = Fold("adding moments", partial(_add_moments, frame, cloud.total))
    ((mean, squares),) = run(Rows(executor, *cloud.sources), fold)
    return mean, squares - np.outer(mean, mean)


def _add_moments(frame: Frame, total: float, start: int, x: np.ndarray, *weights: np.ndarray) -> tuple:
    points = (x - frame.centre) / frame.unit
    weighted = points * block_shares(total, x, *weights)[:, None]
    return weighted.sum(axis=0), weighted.T @ points


def _for_partners(few: Cloud, many: Cloud) -> float:
    """No row's partner is nearer than its nearest row. Beyond a small search, nothing is known."""
    from scipy.spatial import KDTree

    width = few.points.width
    is_quick = len(few) * len(many) * width <= 2**30 or (
        width <= _WIDEST_SEARCHED and len(few) <= _MOST_SEARCHED
    )
    if not is_quick or len(many) * width > values_in_memory():
        return 0.0
    return float(np.mean(KDTree(many.points.read()).query(few.points.read())[0] ** 2)) * (1 - _ROUNDING)
