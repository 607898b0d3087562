"""From two sides' points in memory to a proved plan between them, and back to the caller's rows and units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import psutil

from ...errors import InputError, UnavailableError
from ...kernels.cpu.arcs import pair_costs
from ...kernels.cpu.softmin import DOT
from .plans import Members, Plan, spread
from .problem import Problem
from .sides import Side
from .solver import TIME_LIMIT, Goal, Solution, solve, usual_cost

_LARGEST_EXPONENT = 30
_WIDEST_EXPONENT = 480
_BYTES_A_BIDDER = 1500
_BYTES_A_POINT = 200
_BYTES_A_VALUE = 24
_MOST_POINTS = 2**24
"""Beyond this, the arcs could not be numbered in 32 bits."""
_HARMLESS_PENALTY = 2.0**24
"""Times a pair's usual cost. Rounding in it is then under a millionth of that cost."""
_PENALTY_STEP = 64


class Proof(NamedTuple):
    """A plan between the caller's rows, in their units of mass, and what is known of it."""

    plan: Plan
    costs: np.ndarray
    f: np.ndarray
    g: np.ndarray
    unpaid: float
    """What the potentials' bound holds besides the pairs' costs: the spare columns' part, less their penalties."""
    stopped: str
    passes: int
    trace: list[float]

    @property
    def cost(self) -> float:
        """The mean over the mass that is moved."""
        return float(self.costs @ (self.plan.amounts / max(1, self.plan.amounts.sum())))


def bytes_needed(points: int, width: int, bidders: int = 0) -> int:
    """For so many rows of both sides together, of which `bidders` are distinct and have arcs."""
    return points * (_BYTES_A_POINT + _BYTES_A_VALUE * width) + bidders * _BYTES_A_BIDDER


def require_room(needed: int, what: str) -> None:
    if needed > (free := psutil.virtual_memory().available):
        raise UnavailableError(
            f"Exact transport would need about {needed / 1e9:.1f} GB for {what}, and {free / 1e9:.1f} GB are free. "
            "Use fewer rows, or `match` without a tolerance"
        )


@dataclass(frozen=True, eq=False)
class Merged:
    """Two sides whose equal points are merged. They are centred and scaled, which changes no plan."""

    problem: Problem
    given: tuple[Side, Side]
    members: tuple[Members, Members]
    centres: np.ndarray
    exponent: int
    """The problem's points are those from the centres, times 2 to this power."""

    @classmethod
    def of(cls, kind: int, x: Side, y: Side, negligible: int = 0, ratio: int | None = None) -> "Merged":
        """With a `ratio`, that is the mass of each row of x, and y may have room for more, or too little."""
        # Where a shift changes the plan, the points stay as they are. Costs come from differences, so no digit is lost.
        centres = _centres(x, y) if kind == DOT and ratio is None else np.zeros((2, x.points.shape[1]))
        moved = [each.points - centre for each, centre in zip((x, y), centres, strict=True)]
        exponent = _LARGEST_EXPONENT - int(np.frexp(max(max(each.max(), -each.min()) for each in moved))[1])
        if abs(exponent) > _WIDEST_EXPONENT or not np.abs(centres).max() < 2.0**_WIDEST_EXPONENT:
            raise InputError("The points' costs would not fit a float64: rescale them")
        (rows, of_rows), (columns, of_columns) = (
            replace(each, points=np.ldexp(points, exponent, out=points)).merged()
            for each, points in zip((x, y), moved, strict=True)
        )
        may_lack = ratio is not None and (x.ranges.shape[1] or x.masses.sum() > y.masses.sum())
        problem = Problem(
            kind, rows, columns, negligible, ratio or 1, _penalty(rows, columns) if may_lack else 0.0
        )
        shift = np.ldexp(centres[0] - centres[1], exponent)
        problem = replace(problem, offset=float(shift @ (shift + 2 * (rows.mean - columns.mean))))
        return cls(problem, (x, y), (of_rows, of_columns), centres, exponent)

    @property
    def is_turned(self) -> bool:
        """Whether y bids. The side with more points should, since light rows fill heavy columns in few bids."""
        rows, columns = self.problem.rows, self.problem.columns
        return bool(
            len(columns) > len(rows)
            and rows.masses.sum() == columns.masses.sum()
            and self.problem.ratio == 1
            and not self.problem.penalty
        )

    @property
    def bidders(self) -> int:
        return len(self.problem.columns if self.is_turned else self.problem.rows)

    def proved(self, goal: Goal) -> Proof:
        problem = self.problem
        if self.bidders * problem.ratio > _MOST_POINTS:
            raise InputError(f"Exact transport takes up to {_MOST_POINTS:,} distinct points a side")
        require_room(bytes_needed(0, 0, self.bidders * (3 + problem.ratio) // 4), "its arcs")
        found = solve(
            replace(problem, rows=problem.columns, columns=problem.rows) if self.is_turned else problem, goal
        )
        if problem.penalty and found.stopped != TIME_LIMIT:
            problem, found = _with_a_milder_penalty(problem, found, goal)
        plan, f, g = (
            (found.plan.turned(), found.g, found.f) if self.is_turned else (found.plan, found.f, found.g)
        )
        spares = plan.only(~problem.is_real(plan))
        unpaid = (
            g[len(problem.columns) :] @ problem.capacity[len(problem.columns) :]
            - problem.costs(spares) @ spares.amounts
        )
        plan = self.spread(problem.real(plan))
        x, y = (np.ascontiguousarray(each.points, np.float64) for each in self.given)
        f, g = (self._given_potential(side, each) for side, each in enumerate((f, g)))
        trace = [float(self._unscaled(each + problem.offset)) for each in found.trace]
        costs = pair_costs(x, y, problem.kind, plan.rows, plan.columns)
        return Proof(plan, costs, f, g, float(self._unscaled(unpaid)), found.stopped, found.passes, trace)

    def spread(self, plan: Plan) -> Plan:
        """A plan between the merged points, as one between the given rows."""
        rows, ratio = self.members[0], self.problem.ratio
        if ratio > 1:
            # Equal rows take their partners in turn, in case there are too few for all.
            rows = Members.of(np.tile(rows.groups, ratio), np.ones(ratio * len(rows.groups), np.int64))
            rows = rows._replace(numbers=np.tile(self.members[0].numbers, ratio)[rows.numbers])
        return spread(plan, rows, self.members[1])

    def _unscaled(self, costs: np.ndarray | float) -> np.ndarray:
        return np.ldexp(costs, -self.exponent * (2 if self.problem.kind == DOT else 1))

    def _given_potential(self, side: int, potential: np.ndarray) -> np.ndarray:
        """For each given row. It is lowered by all that rounding may have added, so that it is surely feasible."""
        members, points = self.members[side], self.given[side].points - self.centres[side]
        own = np.empty(len(points))
        own[members.numbers] = self._unscaled(potential)[members.groups]
        error = (points.shape[1] + 64) * 2.0**-52
        own -= error * np.abs(own)
        if self.centres.any():
            given, centre = self.given[side].points, self.centres[side]
            shift = centre - self.centres[1 - side]
            own += (
                shift @ shift / 2 * (1 - error)
                + 2 * points @ shift
                - 2 * error * np.abs(points) @ np.abs(shift)
            )
            # Knuth's two-sum gives what centring has lost. A cost C moves by at most C / 2**47 + lost**2 * 2**48.
            lost = (given - (points - (points - given))) - (centre + (points - given))
            own -= 2.0**48 * np.einsum("ij,ij->i", lost, lost)
        return own


def _centres(x: Side, y: Side) -> np.ndarray:
    """The origin, which loses no digit, unless a shift between the sides would make up much of the cost."""
    (first, spread), (second, _) = _centre(x.points), _centre(y.points)
    is_shifted = min(np.abs(first - second).max(), np.abs(x.mean - y.mean).max()) > spread / 8
    return np.array([first, second]) if is_shifted else np.zeros((2, len(first)))


def _centre(points: np.ndarray) -> tuple[np.ndarray, float]:
    """About their median, with few digits, so that taking it from a round sentinel loses none; and their spread."""
    some = points[:: 1 + len(points) // 4096].astype(np.float64)
    median = np.median(some, axis=0)
    if not (spread := float(np.median(np.abs(some - median).max(axis=1)))):
        return median, 0.0
    grid = np.ldexp(1.0, np.frexp(spread)[1] - 8)
    return np.round(median / grid) * grid, spread


def _penalty(rows: Side, columns: Side) -> float:
    """More than all the pairs of any matching cost together, so that one more pair is always worth having."""
    centre = _centre(rows.points)[0]
    squares = [np.einsum("ij,ij->i", each.points - centre, each.points - centre) for each in (rows, columns)]
    farthest = np.sort(squares[1].repeat(columns.masses))[-rows.masses.sum() :]
    return max(1.0, 2.5 * float(squares[0] @ rows.masses + farthest.sum()))


def _with_a_milder_penalty(problem: Problem, found: Solution, goal: Goal) -> tuple[Problem, Solution]:
    """A sentinel can make the penalty so large that rounding in it hides the pairs' costs.

    The solution still shows how many pairs there can be, and any penalty that gives as many proves as much.
    """
    pairs = problem.real(found.plan)
    costs = problem.costs(pairs)
    harmless = _HARMLESS_PENALTY * max(1, (goal.tolerance or 0) * 1e6) * usual_cost(costs, pairs.amounts)
    # Every row brings its rounding to the bound, and only those with partners share it.
    harmless *= pairs.amounts.sum() / found.plan.amounts.sum()
    penalty = _PENALTY_STEP * float(costs.max(initial=0))
    while 0 < harmless < problem.penalty and penalty < problem.penalty / _PENALTY_STEP:
        again = solve(milder := replace(problem, penalty=penalty), goal)
        if again.stopped == TIME_LIMIT:
            break
        if milder.forfeits(again.plan) == problem.forfeits(found.plan):
            return milder, replace(again, passes=found.passes + again.passes)
        penalty *= _PENALTY_STEP
    return problem, found
