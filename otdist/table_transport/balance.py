"""How alike two tables are in each column, before and after matching."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..tables.encoding.features import Coded, OneHot, Scaled
from ..tables.values import DAY, codes_of, is_missing, numbers
from .weighted_tables import WeightedTable

SCHEMA = pa.schema(
    {
        "column": pa.string(),
        "level": pa.string(),
        **dict.fromkeys(
            ("mean_a", "mean_b", "before", "matched_mean_a", "matched_mean_b", "after"), pa.float64()
        ),
        "variance_ratio": pa.float64(),
    }
)
MISSING = "(missing)"
_LISTED_CODES = 20
_ROUNDING = 1e-13


class _Covariate(NamedTuple):
    """A column, which has a line of the balance table for its values, or one for each of its levels."""

    name: str
    levels: tuple[str, ...] | None
    centre: float = 0.0
    unit: float = 1.0

    @property
    def lines(self) -> list[str | None]:
        return [*((None,) if self.levels is None else self.levels), MISSING]


class Matched(NamedTuple):
    """The rows of one table that have partners, in order, and the weight of each in the matched sample."""

    positions: np.ndarray
    weights: np.ndarray


class Balance:
    def __init__(self, sides: Sequence[WeightedTable], also: Sequence[str], executor: Executor) -> None:
        """Of the features, and of the columns of numbers in `also`."""
        self._executor = executor
        first = sides[0]
        features = first.encoding.features
        measured = dict.fromkeys(
            [
                *(each.name for each in features if isinstance(each, Scaled)),
                *(first.column(name).name for name in also),
            ]
        )
        covariates = {
            each.name: _Covariate(
                each.name, each.levels[: _LISTED_CODES if isinstance(each, Coded) else None]
            )
            for each in features
            if isinstance(each, OneHot | Coded)
        }
        for name in measured:
            column = first.column(name)
            covariates[name] = _Covariate(
                name, None, column.mean if column.finite else 0.0, DAY if column.kind == "time" else 1.0
            )
        self._covariates = [covariates[name] for name in first.profile if name in covariates]
        self.before = [self.sums(each) for each in sides]

    def sums(self, table: WeightedTable, matched: Matched | None = None) -> np.ndarray:
        """(lines, 3): each line's weight, sum and sum of squares, for a total weight of 1."""
        if not self._covariates:
            return np.zeros((0, 3))
        own = [each._replace(name=table.column(each.name).name) for each in self._covariates]
        columns = table.selection.columns([*(each.name for each in own), *filter(None, [table.weight])])
        weigh = partial(_matched_weights, matched) if matched else partial(_own_weights, table.weight)
        (sums,) = run(Rows(self._executor, columns), Fold("measuring balance", partial(_add_up, own, weigh)))
        return sums / (sums[-1, 0] or 1)

    @np.errstate(invalid="ignore", divide="ignore")
    def table(self, after: Sequence[np.ndarray]) -> pa.Table:
        """Differences are A less B, in A's standard deviations before matching; or in B's, if A has none."""
        sums = np.array([*self.before, *after])
        means = sums[..., 1] / sums[..., 0]
        variances = sums[..., 2] / sums[..., 0] - means**2
        # Rounding leaves a constant a trace of variance, in units of which any difference would be huge.
        variances[variances < _ROUNDING * means**2] = 0
        found = []
        lines = ((each, level) for each in self._covariates for level in each.lines)
        for (own, level), mean, variance in zip(lines, means.T, variances.T, strict=True):
            # Of two levels, the second says it all.
            is_implied = own.levels is not None and len(own.levels) == 2 and level == own.levels[0]
            if is_implied or (level is not None and not mean[:2].any()):
                continue
            spread = np.sqrt(variance[0] or variance[1]) or np.nan
            shown = mean if level is not None else (mean + own.centre) / own.unit
            ratio = variance[2] / variance[3] if level is None else np.nan
            figures = (
                *shown[:2],
                (mean[0] - mean[1]) / spread,
                *shown[2:],
                (mean[2] - mean[3]) / spread,
                ratio,
            )
            found.append([own.name, level, *(float(each) if np.isfinite(each) else None for each in figures)])
        return pa.Table.from_pylist([dict(zip(SCHEMA.names, each, strict=True)) for each in found], SCHEMA)


def _own_weights(name: str | None, start: int, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    return batch, np.ones(len(batch)) if name is None else numbers(batch[name]).astype(np.float64)


def _matched_weights(
    matched: Matched, start: int, batch: pa.RecordBatch
) -> tuple[pa.RecordBatch, np.ndarray]:
    part = slice(*matched.positions.searchsorted([start, start + len(batch)]))
    return batch.take(matched.positions[part] - start), matched.weights[part]


def _add_up(
    covariates: Sequence[_Covariate], weigh: Callable, start: int, batch: pa.RecordBatch
) -> np.ndarray:
    batch, weights = weigh(start, batch)
    total = weights.sum()
    lines = []
    for each in covariates:
        array = batch[each.name]
        if each.levels is None:
            values = np.subtract(numbers(array), each.centre, dtype=np.float64)
            is_known = np.isfinite(values)
            values, own = values[is_known], weights[is_known]
            lines.append([own.sum(), own @ values, own @ values**2])
            shares = [weights[is_missing(array)].sum()]
        else:
            shares = np.delete(
                np.bincount(codes_of(array, each.levels), weights, len(each.levels) + 2), -2
            ).tolist()
        lines += [[total, share, share] for share in shares]
    return np.array(lines)
