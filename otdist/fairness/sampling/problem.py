"""A checked sampling problem, and the rows of it that the driver holds."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import kept_if_small
from ...execution.subsample import Chooser, at_rates, subsampling, taken, thinned
from ...kernels.cpu.picking import keep_at_rates
from ...points.conversion import as_array, as_column, as_floats, as_points, require_finite
from ...randomness import row_key
from ...rows.source import Source

MAX_GROUPS = 4096
_WHOLE_TABLE_ROWS = 2**16
_FEWEST_A_GROUP = 64
_WIDENING = 8
_TYPICAL_ROWS = 4096


@dataclass(frozen=True)
class StratifiedSample:
    """Rows in memory, sorted by group, that stand for the whole table."""

    x: np.ndarray
    groups: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    """How many of the table's rows each stands for."""
    members: list[slice]
    """Where each group's rows are."""
    wider: tuple[np.ndarray, np.ndarray] | None = None
    """The points and groups of a larger stratified sample, in the table's order."""


class Problem:
    """Points, their groups and one quota a group."""

    def __init__(self, x: Any, groups: Any, quotas: Any, executor: Executor) -> None:
        self.executor = executor
        self.x = as_points(x)
        self.groups = as_column(groups, len(self.x), "groups")
        self.quotas = _checked_quotas(quotas)
        counts = self.groups.value_counts
        if counts is None:
            (counts,) = run(
                Rows(executor, self.groups), Fold("count groups", partial(_count, len(self.quotas)))
            )
        self.counts: np.ndarray = counts
        self.size = int(self.quotas.sum())
        self.population = len(self.x)
        for group in np.flatnonzero(self.quotas > self.counts)[:1]:
            fits = np.min(self.counts[self.quotas > 0] / self.quotas[self.quotas > 0])
            raise InputError(
                f"group {group} has {self.counts[group]:,} rows but a quota of {self.quotas[group]:,}; "
                f"in these proportions the largest size that works is {int(fits * self.size + 1e-9):,}"
            )
        self.rate = self.size / self.population
        self.rows = Rows(executor, self.x, self.groups)
        self.typical_rows = np.empty((0, self.x.width))
        """A few of the last subsample, which are enough to lay out cells."""

    @property
    def rates(self) -> np.ndarray:
        """Each group's inclusion probability under case-control sampling."""
        return self.quotas / np.maximum(self.counts, 1)

    def by_row(self, values: Source) -> Source:
        return kept_if_small("probabilities", values, self.executor, self.rows.sources)

    def surplus(self, mu: np.ndarray) -> np.ndarray:
        return surplus(mu, self.size, self.population)

    def subsample(self, seed: int, with_wider: bool = False) -> StratifiedSample:
        """A small table whole, or else a stratified sample in which rare groups are well represented."""
        size = int(np.clip(self.population // 64, 2**15, 2**17))
        size = max(2**13, min(size, values_in_memory() // self.x.width))
        if self.population <= min(_WHOLE_TABLE_ROWS, 2 * size):
            return self.subsample_of(self.counts, seed)
        # A wider sample must be several times the first to correct it, and a small part of the table to save time.
        widening = min(_WIDENING, values_in_memory() / (size * self.x.width))
        worthwhile = with_wider and widening >= 4 and self.population >= 3 * widening * size
        wanted = size * (self.counts / self.population + self.quotas / self.size) / 2
        return self.subsample_of(wanted, seed, widening if worthwhile else 1)

    def subsample_of(self, wanted: np.ndarray, seed: int, widening: float = 1) -> StratifiedSample:
        (subsample,) = run(self.rows, self.subsampling(wanted, seed, widening))
        self.typical_rows = thinned(subsample.x, _TYPICAL_ROWS)
        return subsample

    def subsampling(self, wanted: np.ndarray, seed: int, widening: float = 1) -> Fold:
        """The fold that keeps about `wanted` rows of each group, and checks that every value is finite."""
        rates = widening * np.maximum(wanted, _FEWEST_A_GROUP) / np.maximum(self.counts, 1)
        choose = partial(_checking, self.x.names, at_rates(row_key(seed, "subsample"), rates))
        fold = subsampling(choose, self.rows.sources, gpu=True)

        def finish(pieces: list) -> StratifiedSample:
            rows, _, (x, groups) = fold.finish(pieces)
            groups = as_groups(groups)
            wider = (x, groups) if widening > 1 else None
            kept = np.arange(len(rows))
            if wider:
                kept = keep_at_rates(row_key(seed, "narrower"), 0, groups, np.maximum(rates, 1) / widening)
            kept = kept[np.argsort(groups[kept], kind="stable")]
            sizes = np.bincount(groups[kept], minlength=len(self.counts))
            members = [slice(stop - count, stop) for stop, count in zip(np.cumsum(sizes), sizes, strict=True)]
            weights = np.repeat(self.counts / np.maximum(sizes, 1), sizes)
            points = np.ascontiguousarray(as_floats(taken(x, kept)))
            return StratifiedSample(points, groups[kept], rows[kept], weights, members, wider)

        return replace(fold, finish=finish)


def surplus(mu: np.ndarray, size: int, population: int) -> np.ndarray:
    """Each row's share of the sample less its share of the population."""
    return mu * (1 / size) - 1 / population


def as_groups(block: np.ndarray) -> np.ndarray:
    return block.astype(np.uint16)


def _checked_quotas(given: Any) -> np.ndarray:
    if hasattr(given, "keys"):
        # A dict or a pandas Series says which group each count is for, and its order may be any.
        if sorted(map(str, given.keys())) != sorted(map(str, range(len(given)))):
            raise InputError(
                f"quotas must be labelled 0 to {len(given) - 1}, as the groups are, or be a list"
            )
        given = [count for _, count in sorted(given.items(), key=lambda item: int(item[0]))]
    quotas = as_array(given, "quotas")
    if quotas.ndim != 1 or not 0 < len(quotas) <= MAX_GROUPS:
        raise InputError(
            f"quotas must list one count for each of 1 to {MAX_GROUPS:,} groups, not {quotas.shape}"
        )
    for group in np.flatnonzero(~(quotas < 1e15) | (quotas < 0) | (quotas != np.floor(quotas)))[:1]:
        raise InputError(
            f"quotas must be whole numbers from 0 to 1e15, but group {group} has {quotas[group]}"
        )
    if not quotas.any():
        raise InputError("every quota is 0, so there is nothing to sample")
    return quotas.astype(np.int64)


def _count(group_count: int, start: int, groups: np.ndarray) -> np.ndarray:
    valid = (groups >= 0) & (groups < group_count)
    if groups.dtype.kind == "f":
        valid &= groups == np.floor(groups)
    if not valid.all():
        row = np.argmin(valid)
        raise InputError(
            f"groups must be whole numbers from 0 to {group_count - 1}, one for each quota, "
            f"but row {start + row} has {groups[row]}"
        )
    return np.bincount(groups.astype(np.intp, copy=False), minlength=group_count)


def _checking(
    names: tuple[str, ...] | None, choose: Chooser, start: int, x: Any, groups: np.ndarray
) -> tuple:
    require_finite(x, start, "x", names)
    return choose(start, x, groups)
