"""Passes that count a cloud into cells."""

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Blocks, Rows
from ..kernels.cpu.picking import keep_at_rates
from ..points.cloud import Cloud, Label
from .cells import Slices
from .fine import FineCells, add_packed, packed


def fine_histogram(executor: Executor, cloud: Cloud, cells: FineCells) -> np.ndarray:
    """(slices + 1, cells), with the cloud's own weights."""
    rows, state = Rows(executor, *cloud.sources), (cells, cloud.label)
    histogram = rows.fold("count cells", _count_fine, state, add_packed, cells.zeros()[:, 0], gpu=True)
    cloud.label.checked_total(histogram[0].sum())
    return histogram


def _count_fine(state: tuple[FineCells, Label], blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    cells, label = state
    histogram = cells.zeros()
    for _, x, weights in label.checked(blocks):
        cells.count(x, histogram, weights)
    return packed(histogram)


def histogram_of_shares(executor: Executor, cloud: Cloud, slices: Slices) -> np.ndarray:
    """(slices, cells), with normalised weights."""
    histogram = Rows(executor, *cloud.sources).fold("count cells", _count, (slices, cloud.label), gpu=True)
    return histogram / cloud.label.checked_total(histogram[0].sum())


def _count(state: tuple[Slices, Label], blocks: Blocks) -> np.ndarray:
    slices, label = state
    histogram = slices.edges.zeros()
    for _, x, weights in label.checked(blocks):
        slices.place(x).histogram(weights, into=histogram)
    return histogram


def subsample(executor: Executor, cloud: Cloud, rows: int, key: np.uint64) -> np.ndarray:
    """About `rows` rows at random, or all if there are no more, less those that weigh nothing."""
    state = (cloud.label, key, np.array([rows / len(cloud)]))
    return np.concatenate(Rows(executor, *cloud.sources).fold("subsample", _pick, state, gpu=True))


def _pick(state: tuple, blocks: Blocks) -> list[np.ndarray]:
    label, key, rate = state
    pieces = []
    for start, x, weights in label.checked(blocks):
        kept = keep_at_rates(key, start, np.zeros(len(x), np.uint16), rate)
        pieces.append(x[kept if weights is None else kept[weights[kept] > 0]])
    return [np.concatenate(pieces)]
