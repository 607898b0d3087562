"""Costs in a SciPy sparse matrix: a pair that is not stored is forbidden, and a stored zero is free."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, dia_array

from ...errors import InputError
from ...rows.row_array import RowArray
from ...rows.source import MemorySource
from ..geometry import FORBIDDING
from ..plan.coupling import ExplicitCoupling
from ..plan.result import TransportResult, fates_of
from ..sinkhorn.problem import all_forbidden
from .exact import carried, least_cost
from .problem import check_floor, check_room, marginal_error, shares_for
from .simplex import Arcs


class SparseProblem:
    """The allowed pairs as `arcs`, and those between points with weight as `reduced`, with those points renumbered."""

    def __init__(self, cost: Any, a: Any, b: Any) -> None:
        self.arcs = _allowed_pairs(cost)
        self.shape = cost.shape
        self.a = shares_for(a, self.shape[0], "a")
        self.b = shares_for(b, self.shape[1], "b")
        self.rows = np.flatnonzero(self.a)
        self.columns = np.flatnonzero(self.b)
        sources, sinks, costs = self.arcs
        kept = (self.a[sources] > 0) & (self.b[sinks] > 0)
        self.reduced = Arcs(
            np.searchsorted(self.rows, sources[kept]), np.searchsorted(self.columns, sinks[kept]), costs[kept]
        )

    def dense(self, work: str) -> np.ndarray:
        check_room(self.shape, work, "use method='exact', which keeps a sparse cost sparse")
        costs = np.full(self.shape, np.inf)
        costs[self.arcs.sources, self.arcs.sinks] = self.arcs.costs
        return costs

    def check_feasible(self) -> None:
        self._shifted()
        carried(self.a[self.rows], self.b[self.columns], self.reduced)

    def exact(self, pivots: int | None) -> TransportResult:
        """Here `converged` says only that the simplex finished."""
        shifted, row_least, column_least = self._shifted()
        solved, finished = least_cost(self.a[self.rows], self.b[self.columns], shifted, pivots)
        pairs = solved.plan.tocoo()
        plan = csr_array((pairs.data, (self.rows[pairs.row], self.columns[pairs.col])), self.shape)
        cost = float(plan.multiply(csr_array((self.arcs.costs, self.arcs[:2]), self.shape)).sum())
        f, g = self._whole_potentials(solved.f + row_least, solved.g + column_least)
        return TransportResult(
            cost,
            cost,
            RowArray(MemorySource(f)),
            RowArray(MemorySource(g)),
            converged=finished,
            marginal_error=marginal_error(plan, self.a, self.b),
            iterations=0,
            passes=0,
            epsilon=0.0,
            history=(),
            _coupling=ExplicitCoupling(plan),
            _fates=fates_of(plan, self.a, self.b),
        )

    def _shifted(self) -> tuple[csr_array, np.ndarray, np.ndarray]:
        """The reduced costs with a least of 0 in each row and column, and what each row and column lost."""
        sources, sinks, costs = self.reduced
        shifts = []
        for line, numbers, ends in (("row", self.rows, sources), ("column", self.columns, sinks)):
            least = _least(ends, costs, len(numbers), np.inf)
            if (stuck := numbers[np.isinf(least)]).size:
                raise all_forbidden(line, stuck[0])
            costs = costs - least[ends]
            shifts.append(least)
        return csr_array((costs, (sources, sinks)), (len(self.rows), len(self.columns))), shifts[0], shifts[1]

    def _whole_potentials(self, own_f: np.ndarray, own_g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point without weight takes the largest potential at which it would carry nothing."""
        sources, sinks, costs = self.arcs
        g = np.full(self.shape[1], -np.inf)
        g[self.columns] = own_g
        f = _least(sources, costs - g[sinks], self.shape[0], 0)
        f[self.rows] = own_f
        g = _least(sinks, costs - f[sources], self.shape[1], 0)
        g[self.columns] = own_g
        return f, g


def _least(groups: np.ndarray, values: np.ndarray, count: int, default: float) -> np.ndarray:
    least = np.full(count, np.inf)
    np.minimum.at(least, groups, values)
    return np.where(least < np.inf, least, default)


def _allowed_pairs(cost: Any) -> Arcs:
    if cost.ndim != 2 or 0 in cost.shape:
        raise InputError(f"cost must have shape (rows, columns), with at least one of each, not {cost.shape}")
    if cost.dtype.kind not in "biuf":
        raise InputError(f"cost must hold real numbers, not {cost.dtype}")
    if cost.format == "dia":
        # SciPy drops the stored zeros when it converts this format, so convert their places instead.
        places = np.arange(1, cost.data.size + 1).reshape(cost.data.shape)
        pairs = dia_array((places, cost.offsets), cost.shape).tocoo()
        values = cost.data.ravel()[pairs.data - 1]
    else:
        pairs = cost.tocsr(copy=True)
        pairs.sum_duplicates()
        pairs = pairs.tocoo()
        values = pairs.data
    values = values.astype(np.float64)
    if (bad := np.flatnonzero(~(values > -np.inf))).size:
        place = f"row {pairs.row[bad[0]]}, column {pairs.col[bad[0]]}"
        raise InputError(f"cost has {values[bad[0]]} in {place}; only +inf forbids a pair")
    check_floor(values)
    allowed = values < FORBIDDING
    return Arcs(pairs.row[allowed], pairs.col[allowed], values[allowed])
