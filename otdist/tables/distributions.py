"""Each column's histogram or level counts, with bins that other tables can be counted into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..kernels.cpu.encode import histogram
from .profile import ColumnProfile, Profile
from .schema import Kind
from .selection.rows import Selection
from .values import DAY, column_of, look_up, numbers, spelt

_BARS = 20


@dataclass(frozen=True, eq=False)
class Distribution:
    """Rows by bin. The last bin is for missing values, and the one before it for "other" or "above".

    With `edges` the bins are: below the first edge, from each edge up to the next, from the last edge on.
    Otherwise there is one for each of `values`, and one for all others.
    """

    name: str
    kind: Kind
    counts: np.ndarray
    values: tuple = ()
    edges: np.ndarray | None = None

    @property
    def shares(self) -> np.ndarray:
        return self.counts / max(1, self.counts.sum())

    @property
    def labels(self) -> tuple[str, ...]:
        """One for each bin."""
        if self.edges is None:
            return (*(spelt(value, self.kind) for value in self.values), "(other)", "(missing)")
        edges = [spelt(edge, self.kind) for edge in self.edges.tolist()]
        between = (f"{low} to under {high}" for low, high in pairwise(edges))
        return (f"under {edges[0]}", *between, f"{edges[-1]} and over", "(missing)")

    def of(self, table: pa.Table | pa.RecordBatch) -> "Distribution":
        """The same column of another table, in the same bins."""
        array = column_of(table, self.name, self.kind)
        if self.edges is not None:
            return replace(self, counts=histogram(numbers(array), self.edges))
        bins = len(self.counts)
        return replace(self, counts=np.bincount(look_up(array, self.values, range(bins)), minlength=bins))


def empty_distribution(profile: ColumnProfile) -> Distribution:
    """Bins that suit a column, with nothing counted yet."""
    counts = profile.counts
    if profile.kind in ("number", "time") and (counts is None or len(counts) > _BARS):
        edges = _edges(profile)
        return Distribution(profile.name, profile.kind, np.zeros(len(edges) + 2, np.int64), edges=edges)
    values = profile.commonest(_BARS) if profile.kind == "category" else tuple(counts or ())
    return Distribution(profile.name, profile.kind, np.zeros(len(values) + 2, np.int64), values)


def _edges(profile: ColumnProfile) -> np.ndarray:
    """Round, evenly spaced edges over the column's range, less any tail that would squeeze the rest."""
    low = profile.minimum
    high = profile.maximum
    if len(distinct := np.unique(profile.sample)) > 3:
        # Quantiles of the distinct values, so that a column which is mostly zeros keeps its range.
        trimmed = math.ceil(len(distinct) / 100)
        inner_low = float(distinct[trimmed])
        inner_high = float(distinct[-1 - trimmed])
        margin = inner_high - inner_low
        low = low if low >= inner_low - margin else inner_low
        high = high if high <= inner_high + margin else inner_high
    step = max(high / _BARS - low / _BARS, 4 * math.ulp(max(abs(low), abs(high))))
    unit = DAY if profile.kind == "time" and step > DAY / 2 else 1.0
    power = 10.0 ** math.floor(math.log10(step / unit))
    width = unit * power * next(factor for factor in (1, 2, 5, 10) if unit * power * factor >= 0.75 * step)
    if width < 1 and len(distinct) > 1 and np.all(distinct % 1 == 0):
        width = 1.0
    multiples = np.arange(math.floor(low / width), math.floor(high / width) + 2)
    # Dividing gives the float nearest to 0.3, where multiplying 0.1 by 3 does not.
    return multiples / np.round(1 / width) if width < 1 else multiples * width


def binning(selection: Selection, profile: Profile, names: Sequence[str]) -> Fold:
    """The fold that counts the named columns into bins that suit `profile`."""
    empty = [empty_distribution(profile[name]) for name in names]

    def finish(counts: tuple[np.ndarray, ...]) -> dict[str, Distribution]:
        return {each.name: replace(each, counts=own) for each, own in zip(empty, counts, strict=True)}

    return Fold("binning columns", partial(_bin, empty), finish=finish, reads=[selection.columns(names)])


def distributions_of(
    selection: Selection, profile: Profile, names: Sequence[str], executor: Executor
) -> dict[str, Distribution]:
    return run(Rows(executor, selection.columns(names)), binning(selection, profile, names))[0]


def _bin(empty: list[Distribution], start: int, batch: pa.RecordBatch) -> tuple[np.ndarray, ...]:
    return tuple(each.of(batch).counts for each in empty)
