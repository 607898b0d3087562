"""Histograms of placed rows, and the FastSBS pass. Rows stay on the device, and tables come to the host."""

from typing import Any, NamedTuple

import numpy as np

from .runtime import Array, cupy, kernels, upload

_BLOCK = 512
_ROWS_A_BLOCK = 512 * 16


class Inclusion(NamedTuple):
    mu: Array
    surplus: Array


def _over_rows(kernel: str, cells: Array, width: int, *arguments: Any) -> None:
    slices, rows = cells.shape
    grid = (-(-rows // _ROWS_A_BLOCK),)
    kernels("tables", CELL=cells.dtype).launch(kernel, grid, _BLOCK, cells, rows, slices, width, *arguments)


def scatter(cells: Array, mass: Array | np.ndarray | None, table: np.ndarray) -> None:
    """table[s, cells[s, i]] += mass[i], or 1."""
    sums = cupy().zeros(table.shape, np.float64)
    _over_rows("scatter", cells, table.shape[1], None if mass is None else upload(mass, np.float64), sums)
    table += sums.get()


def absolute_dot(lengths: Array, flows: Array | np.ndarray) -> float:
    total = cupy().zeros(1, np.float64)
    arguments = lengths, upload(flows, np.float64), len(lengths), total
    kernels("tables", CELL=np.dtype(np.uint16)).each("absolute_dot", len(lengths), *arguments)
    return float(total.get()[0])


def include(
    cells: Array,
    leaf: Array,
    groups: Array,
    iterate: Any,
    sizes: tuple[int, int] = (1, 1),
    weights: np.ndarray | None = None,
    histogram: np.ndarray | None = None,
) -> Inclusion:
    """Each row's probability under `iterate`, and its surplus, which is also added to `histogram`.

    `sizes` are the sample's and the population's. `weights` multiply the surplus, by group.
    """
    found = Inclusion(*(cupy().empty(len(groups), np.float64) for _ in range(2)))
    sums = None if histogram is None else cupy().zeros(histogram.shape, np.float64)
    by_group = iterate.offsets, np.ones(len(iterate.offsets)) if weights is None else weights
    potentials, offsets, factors = (upload(each, np.float64) for each in (iterate.potentials, *by_group))
    scalars = iterate.neutral, iterate.age, 1 / sizes[0], 1 / sizes[1]
    arguments = potentials, leaf, groups, offsets, factors, *scalars, *found, sums
    _over_rows("include", cells, potentials.shape[1], *arguments)
    if sums is not None:
        histogram += sums.get()
    return found


def tally(mu: Array, groups: Array, rate: float, group_count: int) -> np.ndarray:
    marks = cupy().empty(len(mu), np.float64)
    sums = np.zeros((2, 1, group_count))
    kernels("tables", CELL=groups.dtype).each("mark_resting", len(mu), mu, len(mu), rate, marks)
    for mass, table in zip((mu, marks), sums, strict=True):
        scatter(groups.reshape(1, -1), mass, table)
    return sums[:, 0]
