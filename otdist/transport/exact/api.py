"""Exact transport between points, as users call it."""

import time
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from ...arguments import number, one_of
from ...errors import ConvergenceWarning
from ...execution.executor import Executor
from ...kernels.cpu.cycles import cancel_cycles
from ...points.cloud import as_clouds
from ...rows.row_array import RowArray
from ...rows.source import MemorySource
from ..geometry import KINDS, prepared
from .between import Merged, Proof, bytes_needed, require_room
from .plans import in_units
from .pricing import largest_potential
from .sides import Side
from .solver import TIME_LIMIT, Goal

if TYPE_CHECKING:
    from distributed import Client

_COSINE_ROUNDING = 2.0**-50


@dataclass(frozen=True, eq=False)
class ExactTransport:
    """A plan with exact marginals, and potentials that prove how near the best it is."""

    cost: float
    """`<P, C>`, with no root."""
    lower_bound: float
    """`<a, f> + <b, g>`. No plan costs less."""
    converged: bool
    """Whether the `gap` is within the tolerance."""
    passes: int
    """Over all pairs."""
    f: RowArray = field(repr=False)
    g: RowArray = field(repr=False)
    """With `f`, the potentials: `f[i] + g[j] <= C[i, j]` for every pair."""
    _plan: Any = field(repr=False)

    @property
    def gap(self) -> float:
        """The share of `cost` that the best plan might save."""
        return max(0.0, 1 - self.lower_bound / self.cost) if self.cost else 0.0

    def plan(self) -> Any:
        """A SciPy sparse array, with fewer than n + m entries, which add up to 1."""
        return self._plan.copy()


def exact_transport(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    cost: str = "sqeuclidean",
    tolerance: float = 1e-6,
    time_limit: float | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> ExactTransport:
    """The plan that minimises `<P, C>`, with a proof, and without forming C.

    It solves on a few arcs a row, and finds the missing ones by passes over all pairs. Equal rows are merged first.
    The driver holds the points, and about 1.5 kB of arcs for each distinct one of the larger side.

    Args:
        x, y: Points (n, d) and (m, d). They are not rescaled.
        a, b: Their weights, which are normalised; by default equal.
        cost: "sqeuclidean" (with no factor 1/2), "euclidean", "l1" or "cosine" (1 - the cosine).
        tolerance: The gap between the cost and its lower bound at which to stop, as a share of the cost. If a shift or
            a few outliers make up most of the cost, it goes on until the rest is as sure.
        time_limit: Seconds after which it returns the best plan and bound so far.
        client: A Dask client, for the passes. Without one, they run on threads, with the same result.
        device: "cpu", "cuda" or "auto", for the passes.

    Returns:
        The `cost`, its `lower_bound`, the potentials `f` and `g`, and the sparse `plan()`.

    Examples:
        >>> found = exact_transport([[0.0], [4.0]], [[1.0], [2.0], [3.0]], b=[1, 2, 1])
        >>> found.cost, found.converged
        (2.5, True)
        >>> found.plan().toarray().tolist()
        [[0.25, 0.25, 0.0], [0.0, 0.25, 0.25]]
    """
    kind = KINDS[one_of("cost", cost, KINDS)]
    tolerance = number("tolerance", tolerance, strictly=True)
    goal = Goal(tolerance, deadline_of(time_limit), Executor(client, device))
    clouds = as_clouds(x, y, a, b)
    require_room(bytes_needed(sum(map(len, clouds)), clouds[0].points.width), "the points")
    points, weights = zip(*(each.load() for each in clouds), strict=True)
    first, second = (prepared(each, cost) for each in points)
    shares = [np.ones(len(own)) if each is None else each for own, each in zip(points, weights, strict=True)]
    rows, columns = map(np.flatnonzero, shares)
    supply, capacity, negligible = in_units(shares[0][rows], shares[1][columns])
    sides = Side.of(_some(first, rows), supply), Side.of(_some(second, columns), capacity)
    proof = Merged.of(kind, *sides, negligible).proved(goal)

    a, b = (each / each.sum() for each in shares)
    f, g = np.zeros(len(a)), np.zeros(len(b))
    f[rows], g[columns] = proof.f, proof.g
    # A point without weight takes the largest potential that is feasible.
    g[shares[1] == 0] = largest_potential(
        kind, second[shares[1] == 0], sides[0].points, proof.f, goal.executor
    )
    f[shares[0] == 0] = largest_potential(kind, first[shares[0] == 0], second, g, goal.executor)
    f -= _COSINE_ROUNDING * first.shape[1] * (cost == "cosine")
    bound = float(np.sum(a * f) + np.sum(b * g))
    if not (proof.cost and bound > 0):
        f[:] = g[:] = bound = 0.0
    plan = _as_forest(proof, rows, columns, (len(f), len(g)))
    value = float(plan.data @ proof.costs)
    plan.eliminate_zeros()
    converged = value - bound <= tolerance * value
    result = ExactTransport(
        value, bound, converged, proof.passes, RowArray(MemorySource(f)), RowArray(MemorySource(g)), plan
    )
    if not converged:
        _warn(result.gap, proof.stopped)
    return result


def _warn(gap: float, stopped: str) -> None:
    cause = "raise time_limit" if stopped == TIME_LIMIT else "float64 can prove no more of these points"
    warnings.warn(f"Exact transport stopped at a gap of {gap:.2g}; {cause}", ConvergenceWarning, stacklevel=3)


def deadline_of(time_limit: float | None) -> float:
    """By the wall clock, which workers share."""
    return np.inf if time_limit is None else time.time() + number("time_limit", time_limit, strictly=True)


def _some(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return points if len(rows) == len(points) else points[rows]


def _as_forest(proof: Proof, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """Its entries are the proof's, in their order. Those that closed a cycle hold 0."""
    plan = proof.plan
    mass = plan.amounts / plan.amounts.sum()
    cancel_cycles(
        np.column_stack([plan.rows, len(rows) + plan.columns]), proof.costs, mass, len(rows) + len(columns)
    )
    starts = np.append(0, np.bincount(rows[plan.rows], minlength=shape[0]).cumsum())
    return csr_array((mass, columns[plan.columns], starts), shape)
