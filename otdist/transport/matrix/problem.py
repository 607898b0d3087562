"""A transport problem whose whole cost matrix is in memory, as every solver but Sinkhorn needs it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from ...errors import InputError
from ...kernels.cpu.simd import VECTOR_BYTES
from ...points.cloud import weighted
from ...points.conversion import as_points
from ...rows.row_array import RowArray
from ...rows.source import MemorySource
from ..epsilon import (
    default_epsilon,
    first_epsilon,
    huge_cost,
    mean_size,
    probed_gain,
    probed_matrix,
    within_float64,
)
from ..gaps import ColumnTree, Misplaced
from ..geometry import FORBIDDING, check_costs
from ..plan.coupling import ExplicitCoupling
from ..plan.result import Iteration, TransportResult, fates_of
from ..sinkhorn.problem import all_forbidden

# The matrix as given and as reduced, a plan or a kernel with its transpose, and temporaries.
_BYTES_A_PAIR = 64
_STREAM_IT = "use sinkhorn, or solve with method='sinkhorn', which stream it"


class Solution(NamedTuple):
    """A plan, dense or sparse, with its potentials."""

    plan: Any
    f: np.ndarray
    g: np.ndarray

    def transposed(self) -> "Solution":
        return Solution(self.plan.T, self.g, self.f)


@dataclass
class Steps:
    """The steps that a solver has taken, and how many it may."""

    most: int
    history: list[Iteration] = field(default_factory=list)

    @property
    def left(self) -> int:
        return self.most - len(self.history)

    def record(self, epsilon: float, error: float) -> None:
        self.history.append(Iteration(len(self.history) + 1, epsilon, error, True))


@dataclass(frozen=True, eq=False)
class Matrix:
    """Costs in float64, infinite where a pair is forbidden, and weights that add up to 1."""

    costs: np.ndarray
    a: np.ndarray
    b: np.ndarray

    @cached_property
    def _probe(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return probed_matrix(self.costs, self.a, self.b)

    @cached_property
    def typical(self) -> float:
        """The mean size of the costs that do not forbid their pairs."""
        return mean_size(*self._probe)

    @cached_property
    def tree(self) -> ColumnTree:
        return ColumnTree.of_matrix(self.costs, self.a, self.b)

    def default_epsilon(self) -> float:
        """For entropy."""
        wanted = float(default_epsilon(probed_gain(*self._probe), self.scale))
        return within_float64(wanted, max(self.typical, self.tree.mean_depth), self.tree.widest_gap)

    @cached_property
    def huge(self) -> float:
        return huge_cost(self.costs, self.a, self.b, self._probe[0])

    def first_epsilon(self) -> float:
        return first_epsilon(self.scale, max(self.tree.widest_gap, self.huge))

    @cached_property
    def largest(self) -> float:
        return float(self.costs.max(where=self.costs < np.inf, initial=0))

    @cached_property
    def padded(self) -> np.ndarray:
        """With forbidden columns up to a whole vector, for the kernels."""
        extra = -self.costs.shape[1] % (VECTOR_BYTES // 8)
        return np.pad(self.costs, [(0, 0), (0, extra)], constant_values=np.inf) if extra else self.costs

    @property
    def scale(self) -> float:
        return self.typical or self.largest or 1.0

    def transposed(self) -> "Matrix":
        return Matrix(np.ascontiguousarray(self.costs.T), self.b, self.a)

    def cost_of(self, plan: Any) -> float:
        if isinstance(plan, np.ndarray):
            return float(np.einsum("ij,ij->", plan, np.where(plan > 0, self.costs, 0)))
        pairs = plan.tocoo()
        return float(pairs.data @ self.costs[pairs.row, pairs.col])

    def marginal_error(self, plan: Any) -> float:
        return marginal_error(plan, self.a, self.b)


def marginal_error(plan: Any, a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum())


def c_transform(costs: np.ndarray, g: np.ndarray) -> np.ndarray:
    """The largest f with f[i] + g[j] <= costs[i, j], and 0 for a row that nothing bounds."""
    f = (costs - g).min(axis=1)
    return np.where(f < np.inf, f, 0)


def check_room(shape: tuple[int, ...], work: str, remedy: str = _STREAM_IT) -> None:
    import psutil

    rows, columns = shape
    if (needed := _BYTES_A_PAIR * rows * columns) > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{work} holds the whole {rows:,} x {columns:,} matrix, which takes about {needed / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB of memory is free; {remedy}"
        )


def read_matrix(cost: Any, a: Any, b: Any, work: str) -> Matrix:
    source = as_points(cost, "cost", limit=None)
    check_room(source.shape, work)
    rows, columns = source.shape
    shares = shares_for(a, rows, "a"), shares_for(b, columns, "b")
    costs = np.array(source.read(), np.float64, order="C")
    check_costs(costs, 0)
    costs[costs >= FORBIDDING] = np.inf
    check_floor(costs)
    return Matrix(costs, *shares)


def check_floor(costs: np.ndarray) -> None:
    if (least := costs.min(initial=0)) <= -FORBIDDING:
        raise InputError(f"cost has {least:g}, and must be above {-FORBIDDING:g}; rescale it")


def shares_for(weights: Any, count: int, role: str) -> np.ndarray:
    return weighted(MemorySource(np.empty((count, 0))), weights, ("cost", role)).shares()


class Presolve:
    """A problem as `given`, and `reduced` to its points with weight and to a least cost of 0 in each row and column.

    Where the rows' weights do not bind, `shift_rows` is false, and rows without weight may matter too.
    """

    def __init__(self, given: Matrix, shift_rows: bool = True, every_row: bool = False) -> None:
        self.given = given
        self.rows = np.flatnonzero((given.a > 0) | every_row)
        self.columns = np.flatnonzero(given.b)
        self.is_whole = given.costs.shape == (len(self.rows), len(self.columns))
        costs = given.costs if self.is_whole else given.costs[np.ix_(self.rows, self.columns)]
        a = given.a[self.rows]
        b = given.b[self.columns]
        least = costs.min(axis=1)
        if (stuck := self.rows[np.isinf(least) & (a > 0)]).size:
            raise all_forbidden("row", stuck[0])
        self.f = least if shift_rows else np.zeros(len(a))
        costs = np.subtract(costs, self.f[:, None], order="C")
        self.g = costs.min(axis=0)
        if (stuck := self.columns[np.isinf(self.g)]).size:
            raise all_forbidden("column", stuck[0])
        costs -= self.g
        self.reduced = Matrix(costs, a, b)

    def shortfall(self, plan: Any, blur: float, leniency: float = 1.0) -> float:
        """As `Misplaced.shortfall`, for a reduced plan. `blur` is entropy's epsilon."""
        reduced = self.reduced
        sent, received = plan.sum(axis=1), plan.sum(axis=0)
        extra, excess = sent - reduced.a, received - reduced.b
        # A row that sends too much can take it back from its cheapest column.
        found = reduced.tree.misplaced(excess - np.bincount(reduced.costs.argmin(axis=1), extra, len(excess)))
        # What was taken out of the rows and columns is paid on the wrong masses too. It is no gap, so it counts as a
        # large mass on a short edge.
        offsets = abs(extra @ self.f + excess @ self.g)
        found = Misplaced(np.append(found.mass, offsets / blur), np.append(found.lengths, blur))
        cost = reduced.cost_of(plan) + sent @ self.f + received @ self.g
        return found.shortfall(reduced.marginal_error(plan), cost, blur, reduced.scale, leniency)

    def result(
        self, solved: Solution, steps: Steps, epsilon: float, penalty: float, converged: bool
    ) -> TransportResult:
        """From a solution of the reduced problem."""
        plan = self.whole_plan(solved.plan)
        f, g = self._whole_potentials(solved)
        cost = self.given.cost_of(plan)
        return TransportResult(
            cost,
            cost + penalty,
            RowArray(MemorySource(f)),
            RowArray(MemorySource(g)),
            converged=bool(converged),
            marginal_error=self.given.marginal_error(plan),
            iterations=len(steps.history),
            passes=len(steps.history),
            epsilon=epsilon,
            history=tuple(steps.history),
            _coupling=ExplicitCoupling(plan),
            _fates=fates_of(plan, self.given.a, self.given.b),
        )

    def whole_plan(self, plan: Any) -> Any:
        if self.is_whole:
            return plan
        if isinstance(plan, np.ndarray):
            whole = np.zeros(self.given.costs.shape)
            whole[np.ix_(self.rows, self.columns)] = plan
            return whole
        pairs = coo_array(plan)
        return csr_array(
            (pairs.data, (self.rows[pairs.row], self.columns[pairs.col])), self.given.costs.shape
        )

    def _whole_potentials(self, solved: Solution) -> tuple[np.ndarray, np.ndarray]:
        """A point without weight takes the largest potential at which it would carry nothing."""
        own_f = solved.f + self.f
        own_g = solved.g + self.g
        if self.is_whole:
            return own_f, own_g
        f = c_transform(self.given.costs[:, self.columns], own_g)
        f[self.rows] = own_f
        g = c_transform(self.given.costs.T, f)
        g[self.columns] = own_g
        return f, g
