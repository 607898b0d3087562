"""A checked sampling problem, and the rows of it that the driver holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import kept_if_small
from ...execution.subsample import Chooser, at_rates, end_to_end, taken, thinned
from ...points.conversion import as_array, as_column, as_floats, as_points, require_finite
from ...randomness import row_key
from ...rows.source import Source

MAX_GROUPS = 4096
_WHOLE_TABLE_ROWS = 2**16
_FEWEST_A_GROUP = 64
_PICKING_BLOCK = 2**17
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

    def subsample(self, seed: int) -> StratifiedSample:
        """A small table whole, or else a stratified sample in which rare groups are well represented."""
        size = int(np.clip(self.population // 64, 2**15, 2**17))
        size = max(2**13, min(size, values_in_memory() // self.x.width))
        is_small = self.population <= min(_WHOLE_TABLE_ROWS, 2 * size)
        return self.subsample_of(self.counts if is_small else self.shared_out(size), seed)

    def shared_out(self, rows: float) -> np.ndarray:
        """Among the groups: half as in the population, and half as in the quotas."""
        return rows * (self.counts / self.population + self.quotas / self.size) / 2

    def chances(self, wanted: np.ndarray) -> np.ndarray:
        return np.minimum(1, np.maximum(wanted, _FEWEST_A_GROUP) / np.maximum(self.counts, 1))

    def subsample_of(self, wanted: np.ndarray, seed: int) -> StratifiedSample:
        (subsample,) = run(self.rows, self.subsampling(wanted, seed))
        self.typical_rows = thinned(subsample.x, _TYPICAL_ROWS)
        return subsample

    def subsampling(self, wanted: np.ndarray, seed: int) -> Fold:
        """The fold that keeps about `wanted` rows of each group."""
        return self.on_some_rows("subsample", _listed, wanted, seed, finish=self._stratified, pack=end_to_end)

    def on_some_rows(self, name: str, step: Callable, wanted: np.ndarray, seed: int, **options: Any) -> Fold:
        """The fold whose `step` takes the numbers, points and groups of about `wanted` rows of each group.

        A table's other rows are not encoded. Points that were given as such are all checked to be finite.
        """
        picker = self.x.picker()
        source, pick = picker or (self.x, partial(_finite_rows, self.x.names))
        picking = partial(_on_picked, step, at_rates(row_key(seed, name), self.chances(wanted)), pick)
        where: dict[str, Any] = {"block": _PICKING_BLOCK} if picker else {"gpu": True}
        return Fold(name, picking, reads=[source, self.groups], **where, **options)

    def _stratified(self, pieces: list[tuple]) -> StratifiedSample:
        rows, x, groups = end_to_end(pieces)[0]
        order = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups, minlength=len(self.counts))
        members = [slice(stop - count, stop) for stop, count in zip(np.cumsum(sizes), sizes, strict=True)]
        weights = np.repeat(self.counts / np.maximum(sizes, 1), sizes)
        points = np.ascontiguousarray(as_floats(taken(x, order)))
        return StratifiedSample(points, groups[order], rows[order], weights, members)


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


def _finite_rows(names: tuple[str, ...] | None, x: Any, start: int, places: np.ndarray) -> np.ndarray:
    require_finite(x, start, "x", names)
    return taken(x, places)


def _on_picked(step: Callable, choose: Chooser, pick: Callable, *given: Any) -> Any:
    *totals, start, block, groups = given
    places, _ = choose(start, groups)
    return step(*totals, start + places, pick(block, start, places), as_groups(groups[places]))


def _listed(*parts: np.ndarray) -> list[tuple]:
    return [parts]
