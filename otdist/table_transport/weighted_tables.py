"""Entropic transport between two tables that share an encoding."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..points.cloud import Cloud
from ..rows.source import Source
from ..tables.names import resolve
from ..tables.profile import ColumnProfile
from ..tables.surveys import Survey
from ..tables.values import numbers
from ..transport.plan.result import TransportResult
from ..transport.sinkhorn.api import sinkhorn, sinkhorn_divergence


@dataclass(frozen=True, eq=False)
class WeightedTable(Survey):
    """A survey that has checked its column of weights, if it has one."""

    weight: str | None
    """That column, as this table spells it."""

    @property
    def weights(self) -> Source | None:
        return None if self.weight is None else self.numbers(self.weight)

    def weightless_rows(self, executor: Executor) -> int:
        """How many rows have a weight of 0."""
        if self.weight is None or self.profile[self.weight].minimum > 0:
            return 0
        return run(Rows(executor, self.numbers(self.weight)), Fold("counting zero weights", _zeros_in))[0]

    def numbers(self, name: str) -> Source:
        """One column's own values."""
        own = self.column(name).name
        return self.selection.derived(partial(_numbers_in, own), [own], np.float64)

    @property
    def cloud(self) -> Cloud:
        mean = 1 if self.weight is None else self.profile[self.weight].mean
        return Cloud(self.points, self.weights, total=self.selection.rows * mean)

    def column(self, name: str) -> ColumnProfile:
        return self.profile[resolve(name, self.profile, "The table")]


def _zeros_in(start: int, weights: np.ndarray) -> int:
    return int(np.count_nonzero(weights == 0))


def _numbers_in(name: str, batch: pa.RecordBatch) -> np.ndarray:
    return numbers(batch[name]).astype(np.float64)


@dataclass(frozen=True, eq=False)
class TableTransport:
    result: TransportResult
    converged: bool
    """With a divergence, this covers each table's problem with itself too."""
    divergence: float | None = None


def solve_tables(a: WeightedTable, b: WeightedTable, divergence: bool, **options: Any) -> TableTransport:
    """`options` are those of `sinkhorn`."""
    arguments = a.points, b.points, a.weights, b.weights
    if divergence:
        found = sinkhorn_divergence(*arguments, **options)
        return TableTransport(found.between, found.converged, found.value)
    result = sinkhorn(*arguments, **options)
    return TableTransport(result, result.converged)
