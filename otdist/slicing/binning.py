"""Passes that count a cloud into cells."""

from functools import partial
from typing import Any

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..points.cloud import Cloud, Validator
from .cells import Slices
from .fine import FineCells


def fine_histogram(executor: Executor, cloud: Cloud, cells: FineCells) -> np.ndarray:
    """The cloud's histogram (slices + 1, cells), with the cloud's own weights."""
    fold = cells.counting(
        "count cells", partial(_count_fine, cells, cloud.validator), weighted=cloud.weights is not None
    )
    histogram = run(Rows(executor, *cloud.sources), fold)[0][:, 0]
    cloud.validator.checked_total(histogram[0].sum())
    return histogram


def _count_fine(
    cells: FineCells, validator: Validator, histogram: np.ndarray, start: int, *blocks: Any
) -> None:
    x, weights = validator.checked(start, *blocks)
    cells.count(x, histogram, weights)


def histogram_of_shares(executor: Executor, cloud: Cloud, slices: Slices) -> np.ndarray:
    """The cloud's histogram (slices, cells), with normalised weights."""
    fold = Fold("count cells", partial(_count, slices, cloud.validator), zeros=slices.edges.zeros, gpu=True)
    (histogram,) = run(Rows(executor, *cloud.sources), fold)
    return histogram / cloud.validator.checked_total(histogram[0].sum())


def _count(slices: Slices, validator: Validator, histogram: np.ndarray, start: int, *blocks: Any) -> None:
    x, weights = validator.checked(start, *blocks)
    slices.place(x).histogram(weights, into=histogram)
