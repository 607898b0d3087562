"""Solve a coarser problem first, and then price and bid in turn until the plan is proved.

Passes price the rows and the columns by turns. Each gives feasible potentials, and so a lower bound, and adds the
arcs that are cheapest under them. The auction then finds a better plan and better potentials on all the arcs so far.
"""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ... import progress
from ...execution.executor import Executor
from ...kernels.cpu.arcs import least_values
from .network import Flow, Network
from .plans import Members, Plan, spread
from .pricing import Priced, price
from .problem import SMALLEST, Problem

PROVED, TIME_LIMIT, ROUNDING = "proved", "time limit", "rounding limit"
_ARCS, _ARCS_IN_FEW_COLUMNS = (16, 8), (10, 5)
"""That a pass finds for each row, and for each column. In few columns passes are cheap, and bids take the time."""
FEW_COLUMNS = 4
_ARCS_FOR_A_FIRST_PRICE = 4
_MOST_ARCS = 128
_FIRST_STEP = 0.2
"""In a row's *choice*: how much more its few cheapest columns cost than the very cheapest."""
_FALL_A_PHASE = 10
_FALL_A_PASS = 99
_FINEST_COARSE_GAP = 1e-6
_ROUNDING = 2.0**-47
_LARGE = 1000
_IDLE_PASSES = 4
_SECONDS_A_REPORT = 5

log = logging.getLogger("otdist.exact")


class Goal(NamedTuple):
    tolerance: float | None
    """None for a coarser problem, which need only be good enough to start the next."""
    deadline: float
    executor: Executor


@dataclass(eq=False)
class Solution:
    """The best plan and the best potentials so far."""

    plan: Plan
    cost: float
    """The sum over the plan's units, with the penalties."""
    f: np.ndarray
    g: np.ndarray
    bound: float = 0.0
    stopped: str = TIME_LIMIT
    passes: int = 0
    trace: list[float] = field(default_factory=list)
    """The mean cost of a pair, at the start and after each turn of bidding."""


def solve(problem: Problem, goal: Goal) -> Solution:
    g = np.zeros(len(problem.capacity))
    if max(len(problem.rows), len(problem.columns)) <= SMALLEST:
        return _Search(problem, goal, problem.plan_in_order()).run(g)
    coarse, of_rows, of_columns = problem.coarsened()
    with progress.listening(progress.silent):
        rough = solve(coarse, goal._replace(tolerance=None))
        plan = coarse.real(rough.plan)
        guide = spread(plan, Members.of(np.arange(len(coarse.rows)), coarse.rows.masses), of_columns).turned()
        columns = replace(problem.columns, ranges=problem.columns.ranges[:, :0].copy())
        ceiling = 0.0 if problem.capacity.sum() > problem.rows.masses.sum() else np.inf
        # A coarse row that pays a penalty must not make its columns that dear to all the fine ones.
        f = rough.f % problem.penalty if problem.penalty else rough.f
        priced = price(
            problem.kind,
            columns,
            coarse.rows,
            -f,
            guide,
            _ARCS_FOR_A_FIRST_PRICE,
            goal.executor,
            ceiling,
            goal.deadline,
        )
    g[: len(columns)] = priced.smooth
    return _Search(problem, goal, spread(plan, of_rows, of_columns)).run(g)


def usual_cost(costs: np.ndarray, amounts: np.ndarray) -> float:
    """Their mean, but for the few that are far above the rest. Those must not make a gap seem small."""
    if not (positive := costs[costs > 0]).size:
        return 0.0
    return float(
        np.average(np.minimum(costs, 100 * np.quantile(positive, 0.9, method="lower")), weights=amounts)
    )


def _is_noise(gaps: list[float], f: np.ndarray, g: np.ndarray) -> bool:
    """Whether the gap has stopped falling, at a size that rounding in the largest potential explains."""
    has_stalled = min(gaps[-_IDLE_PASSES:]) > min(gaps[:-_IDLE_PASSES], default=np.inf) / 2
    return bool(has_stalled and gaps[-1] < _ROUNDING * max(np.abs(f).max(), np.abs(g).max()))


class _Search:
    def __init__(self, problem: Problem, goal: Goal, plan: Plan) -> None:
        self._problem = problem
        self._goal = goal
        self._plan = plan = problem.completed(plan)
        self._costs = problem.costs(plan)
        self._total = float(problem.rows.masses.sum())
        potentials = np.zeros(len(problem.rows)), np.zeros(len(problem.capacity))
        self._best = Solution(plan, np.inf, *potentials)
        self._note_plan()
        self._next_report = time.monotonic() + _SECONDS_A_REPORT

    def run(self, g: np.ndarray) -> Solution:
        """From a guess of the columns' potential."""
        if not self._best.cost:
            return replace(self._best, stopped=PROVED)
        with suppress(TimeoutError), progress.stage("Passes over all pairs") as self._advance:
            self._search(*self._start(g))
        return self._best

    def _start(self, g: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Find the first arcs in two passes, and bid on them. Returns the potentials, and a row's choice."""
        problem, deadline = self._problem, self._goal.deadline
        if time.time() >= deadline:
            raise TimeoutError
        masses = problem.rows.masses, problem.capacity
        self._network = Network(problem.spare_arcs(), *masses, problem.negligible, deadline)
        real = problem.real(self._plan)
        self._network.add(
            0, real.starts(len(problem.rows)), real.columns.astype(np.int32), problem.points, problem.kind
        )
        by_row = self._price(0, g)[1]
        by_column = self._price(1, by_row.smooth)[1]
        if not self._network.has_room:
            g = (g + by_column.smooth) / 2
        step = _FIRST_STEP * (by_row.choice or self._scale() / 100)
        return *self._bid(g, step, step), by_row.choice

    def _search(self, f: np.ndarray, g: np.ndarray, choice: float) -> None:
        best, tolerance = self._best, self._goal.tolerance
        is_finest = has_shrunk = False
        gaps: list[float] = []
        while True:
            arcs = len(self._network.graphs[0].arcs)
            f, g = (f, self._price(1, f)[0]) if best.passes % 2 else (self._price(0, g)[0], g)
            gap, typical = self._gap(f, g)
            gaps.append(gap)
            scale = self._scale()
            wanted = tolerance * scale if tolerance else max(_FIRST_STEP * choice, _FINEST_COARSE_GAP * scale)
            self._report(gap / scale)
            if not has_shrunk and gap <= wanted and self._are_needlessly_large(f, g):
                # A far cluster's potentials may keep any offset that a coarser problem gave them.
                has_shrunk, is_finest, gaps = True, False, []
                f, g = self._bid(g.clip(-_LARGE * scale, _LARGE * scale), scale, scale / _FALL_A_PASS)
                continue
            is_spent = is_finest and arcs == len(self._network.graphs[0].arcs)
            if gap <= wanted or not best.cost or is_spent or _is_noise(gaps, f, g):
                break
            first = max(wanted / 2, min(typical, scale))
            is_finest = first <= _FALL_A_PASS * wanted / 2
            f, g = self._bid(g, first, max(wanted / 2, first / _FALL_A_PASS))
        # Beside a far outlier, the totals are too coarse to tell that these are the best.
        if best.cost:
            best.plan, best.f, best.g = self._plan, f, g
        else:
            best.f, best.g = np.zeros_like(f), np.zeros_like(g)
        best.stopped = PROVED if gap <= wanted or not best.cost else ROUNDING

    def _are_needlessly_large(self, f: np.ndarray, g: np.ndarray) -> bool:
        """Whether rounding in the potentials would spoil the proof."""
        supply, capacity = self._network.masses
        rounding = 8 * _ROUNDING * (np.abs(f) @ supply + np.abs(g) @ capacity)
        return bool(self._goal.tolerance and rounding > self._goal.tolerance * self._best.cost > 0)

    def _scale(self) -> float:
        """Of the cost of a unit of mass. It is never 0."""
        problem, plan = self._problem, self._plan
        costs = np.where(problem.is_real(plan), self._costs, 0)
        mean = float(costs @ plan.amounts) / self._total
        given = max(mean + problem.offset, _ROUNDING * mean)
        return min(usual_cost(costs, plan.amounts), given) or _ROUNDING * (problem.penalty or 1.0)

    def _price(self, side: int, other: np.ndarray) -> tuple[np.ndarray, Priced]:
        """A side's largest feasible potential, given the other's. Its cheapest arcs join the network."""
        problem, network, best = self._problem, self._network, self._best
        own, others = (problem.columns, problem.rows) if side else (problem.rows, problem.columns)
        plan = problem.real(self._plan)
        count = (_ARCS_IN_FEW_COLUMNS if own.points.shape[1] <= FEW_COLUMNS else _ARCS)[side]
        count = min(count + 4 * (problem.ratio - 1) * (not side), _MOST_ARCS)
        ceiling = 0.0 if side and network.has_room else np.inf
        priced = price(
            problem.kind,
            own,
            others,
            -other[: len(others)],
            plan.turned() if side else plan,
            count,
            self._goal.executor,
            ceiling,
            self._goal.deadline,
        )
        if np.isnan(priced.least).any():
            raise TimeoutError
        starts = np.arange(len(own) + 1) * priced.partners.shape[1]
        network.add(side, starts, priced.partners.ravel(), problem.points, problem.kind)
        # The spare columns have no points, and are known only by their arcs.
        potential = np.minimum(least_values(network.graphs[side], -other), ceiling)
        potential[: len(own)] = np.minimum(potential[: len(own)], priced.least)
        f, g = (other, potential) if side else (potential, other)
        best.passes += 1
        self._advance(1)
        if (bound := float(f @ network.masses[0] + g @ network.masses[1])) > best.bound:
            best.f, best.g, best.bound = f, g, bound
        return potential, priced

    def _gap(self, f: np.ndarray, g: np.ndarray) -> tuple[float, float]:
        """The plan's cost above the potentials' bound, for a unit of mass; and the same but for a few entries."""
        plan = self._plan
        own_f, own_g = f[plan.rows], g[plan.columns]
        slack = self._costs - own_f - own_g - _ROUNDING * (np.abs(own_f) + np.abs(own_g))
        slack = slack.clip(0)
        unused = float(-g @ self._network.room(plan)) * self._network.has_room
        typical = float(np.minimum(slack, np.quantile(slack, 0.999)) @ plan.amounts)
        return (float(slack @ plan.amounts) + unused) / self._total, (typical + unused) / self._total

    def _bid(self, g: np.ndarray, first: float, last: float) -> tuple[np.ndarray, np.ndarray]:
        """In phases, whose steps fall from `first` to `last`. Returns the new potentials."""
        flow = Flow(self._plan, self._costs, -g)
        scale = self._scale()
        for step in np.geomspace(first, last, 1 + math.ceil(math.log(first / last, _FALL_A_PHASE))).tolist():
            flow = self._network.improve(flow, step, max(scale, 16 * step))
            self._plan, self._costs = flow[:2]
            self._note_plan()
        return least_values(self._network.graphs[0], flow.prices), -flow.prices

    def _note_plan(self) -> None:
        best, plan = self._best, self._plan
        if (cost := float(self._costs @ plan.amounts)) < best.cost:
            is_real = self._problem.is_real(plan)
            best.plan, best.cost = plan, cost
            best.trace.append(
                float(self._costs[is_real] @ plan.amounts[is_real]) / max(1, plan.amounts[is_real].sum())
            )

    def _report(self, gap: float) -> None:
        if self._goal.tolerance:
            is_due = time.monotonic() >= self._next_report
            self._next_report += is_due * _SECONDS_A_REPORT
            log.log(
                logging.INFO if is_due else logging.DEBUG,
                "Pass %d over all pairs: the gap is %.2g",
                self._best.passes,
                gap,
            )
