"""The Sinkhorn loop: lower epsilon by stages on a subsample, then correct by passes over every row."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ... import progress
from ...errors import InputError
from ...execution.executor import Executor
from ...execution.outputs import keeps_rows
from ...kernels.cpu.annealing import LEAST_STRANDED, early_stages, extrapolated
from ...points.cloud import Cloud
from ..epsilon import first_epsilon
from ..geometry import FLAT, Geometry
from ..plan.result import Iteration
from .aggregation import Aggregated, BetweenIslands, GroupedRows, aggregating, group_count
from .ascent import Point, SemiDual, anderson, newton
from .merging import Merged
from .problem import Problem
from .relaxation import Relaxation
from .relaxed import Partial, Unbalanced
from .skipping import TiledSweeper, Tiling
from .sweeps import Sweeper

_POOR_START = 0.3
# With fewer rows than this for each column, a subsample predicts too little to be worth solving.
_ROWS_A_COLUMN = 16
# Rows are grouped once two sweeps leave more than this share of the error.
_CRAWLING = 0.25
# Merging itself leaves a larger error than this.
_MERGED_TOLERANCE = 1e-3
# In epsilons: the most by which the blur alone changes a potential from one stage to the next.
_STEADY = 16
_STALLED_SWEEPS = 50
_SWEEPS_WITHOUT_GAIN = 1000
_SECONDS_A_REPORT = 10

log = logging.getLogger("otdist")


class Loop:
    """Solves one problem, at one epsilon or at several in turn."""

    def __init__(
        self, problem: Problem, tolerance: float, max_iterations: int, relaxation: Relaxation | None = None
    ) -> None:
        self.relaxation = relaxation
        self.problem = problem
        self.tolerance = tolerance
        self.max_iterations = max_iterations
        self.tiling: Tiling | None = None
        self._prepared = 0.0
        self._make_sweepers()
        self.iterations = 0
        self.history: list[Iteration] = []
        self._needs_newton = False
        self._has_stalled = False
        self._groups: dict[Sweeper, GroupedRows] = {}
        self._row_value = [0.0]
        self._next_report = time.monotonic() + _SECONDS_A_REPORT
        self._advance: Callable[[int], None] = lambda sweeps: None

    def _make_sweepers(self) -> None:
        problem = self.problem
        are_free = bool(self.relaxation and self.relaxation.columns < np.inf)

        def sweeper(executor: Executor, rows: Cloud, keep_f: bool) -> Sweeper:
            if self.tiling:
                return TiledSweeper(executor, rows, self.tiling, keep_f, are_free)
            return Sweeper(executor, rows, problem.columns, keep_f, are_free)

        self.whole = self.coarse = sweeper(problem.executor, problem.rows, keeps_rows(problem.rows.sources))
        if problem.sample is not problem.rows and len(problem.sample) >= _ROWS_A_COLUMN * len(
            problem.columns
        ):
            self.coarse = sweeper(problem.executor.local(), problem.sample, False)
        self._merging = self.whole
        if isinstance(self.whole, TiledSweeper) and not self.whole.are_held:
            self._merging = sweeper(problem.executor, problem.sample, False)

    def prepare(self, epsilon: float) -> Geometry:
        """Put the points in tiles, if that pays at this epsilon."""
        geometry = self.geometry(epsilon, self.tolerance)
        if not self.tiling and self._prepared != epsilon:
            self._prepared = epsilon
            if tiling := Tiling.if_it_pays(self.problem, geometry, self.tolerance):
                self.tiling, passes = tiling, self.whole.rows.passes
                self._make_sweepers()
                self.whole.rows.passes = passes
        return geometry

    def rounding(self, geometry: Geometry) -> float:
        """About how far rounding in the kernels can move the marginals, in L1."""
        return float(np.finfo(geometry.dtype).eps) * (2 + self.problem.carried * geometry.rate) / 2

    def has_converged(self, geometry: Geometry, point: Point) -> bool:
        return bool(point.shortfall + self.rounding(geometry) <= self.tolerance)

    def geometry(self, epsilon: float, tolerance: float) -> Geometry:
        """In float32 if the points are, and if that leaves most of the tolerance to the solver."""
        scale = self.problem.scale
        if epsilon < 1e-15 * scale.carried or epsilon < 1e-290:
            raise InputError(
                f"epsilon {epsilon:g} is lost in the rounding of costs of about {scale.carried:.3g}"
            )
        epsilon = min(epsilon, FLAT * scale.mean_at_most or epsilon)
        single = replace(self.problem.geometry, epsilon=epsilon, dtype=np.float32)
        # The cost is epsilon times a difference of logits, so a large epsilon magnifies their rounding.
        suffices = self.rounding(single) <= tolerance / 4 and epsilon <= 4 * scale.typical
        # However light a far column is, its logit must keep enough digits to set its mass.
        suffices &= (
            float(np.finfo(np.float32).eps) * self.problem.tree.widest_gap * single.rate <= 10 * tolerance
        )
        return single if self.problem.single and suffices else replace(single, dtype=np.float64)

    def solve(self, epsilon: float, g: np.ndarray | None) -> tuple[Geometry, Point]:
        geometry = self.prepare(epsilon)
        with progress.stage("Sinkhorn sweeps") as self._advance:
            warm = None if g is None else self._measure(self.dual(self.coarse, geometry), g)
            if g is None or (warm and warm.shortfall > _POOR_START):
                g = self._lower_epsilon(epsilon, geometry)
                warm = None
            # Rounding may add to the error that a sweep sees, and sets a floor under it.
            goal = max(self.tolerance - self.rounding(geometry), self.rounding(geometry) / 4)
            dual = self.dual(self.whole, geometry)
            start = (
                (warm or self._measure(dual, g))
                if self.coarse is self.whole
                else self._correct(dual, g, goal)
            )
            return geometry, self._ascend(dual, start, goal)

    def _lower_epsilon(self, epsilon: float, last: Geometry) -> np.ndarray:
        g = np.zeros(len(self.problem.columns) + bool(self.relaxation and self.relaxation.is_partial))
        first = first_epsilon(
            self.problem.scale.typical, max(self.problem.tree.widest_gap, self.problem.scale.huge)
        )
        before = None
        for larger, tolerance in early_stages(first, epsilon, self.tolerance):
            if self.iterations >= self.max_iterations - 1:
                break
            # Mass that a stage leaves misplaced costs more to move at each smaller epsilon.
            goal = tolerance / (10 if self._needs_newton else 1)
            strictest = max(self.tolerance, LEAST_STRANDED)
            # A huge cost that some mass must pay is a gap that the tree cannot see.
            goal = min(goal, strictest) if self.problem.scale.huge else goal
            precise_to = strictest if self.problem.tree.has_wide_gap(larger) else tolerance
            geometry = self.geometry(larger, precise_to)
            reached = self._stage(geometry, g, goal, goal / strictest, self._merged(geometry))
            if self.tiling and before is not None:
                # Near a far point's partners, merging moves the potential by leaps, which are no trend to follow.
                change = reached - before - np.median(reached - before)
                before = reached - np.where(np.abs(change) < _STEADY * larger, change, 0)
            g, before = extrapolated(reached, before), reached
        if self.iterations < self.max_iterations - 1 and (merged := self._merged(last)):
            return self._stage(last, g, max(self.tolerance, _MERGED_TOLERANCE), 1.0, merged)
        return g

    def _merged(self, geometry: Geometry) -> Merged | None:
        if not isinstance(self._merging, TiledSweeper):
            return None
        return Merged.if_it_pays(self._merging, geometry, len(self.coarse.cloud))

    def _stage(
        self, geometry: Geometry, g: np.ndarray, goal: float, leniency: float, merged: Merged | None
    ) -> np.ndarray:
        """Solve roughly, and on the merged points if there are any. Both potentials are of all the columns."""
        loop = self
        if merged:
            loop = Loop(merged.problem, self.tolerance, self.max_iterations - 1, self.relaxation)
            loop.prepare(geometry.epsilon)
            loop.iterations, loop._advance, loop._row_value = self.iterations, self._advance, self._row_value
            g = merged.restricted(g)
        dual = replace(loop.dual(loop.coarse, geometry), leniency=leniency)
        point = loop._ascend(dual, loop._measure(dual, g), goal)
        if not merged:
            return point.g
        self.iterations = loop.iterations
        self.history += [each._replace(on_all_rows=False) for each in loop.history]
        return merged.refined(dual, point)

    def _correct(self, whole: SemiDual, g: np.ndarray, goal: float) -> Point:
        """Solve the subsample for a target that offsets its error at the last pass, while that halves the error."""
        coarse = self.dual(self.coarse, whole.geometry)
        best = None
        wanted = 0.05 * np.sqrt(len(g) / len(self.problem.sample))
        while True:
            guess = self._ascend(coarse, self._measure(coarse, g), max(wanted, goal / 4), patience=200)
            point = self._measure(whole, guess.g)
            if best is not None and point.error > best.error / 2:
                return min(best, point, key=lambda each: each.error)
            if point.error <= goal or self.iterations >= self.max_iterations:
                return point
            target = whole.target * np.clip(guess.sweep.mass / np.maximum(point.sweep.mass, 1e-300), 0.25, 4)
            coarse = replace(coarse, target=target / target.sum())
            best = point
            g = point.g
            wanted = point.error / 50

    def dual(self, sweeper: Sweeper, geometry: Geometry) -> SemiDual:
        noise = 4 * self.rounding(geometry) * geometry.epsilon
        shares = sweeper.floored_shares(geometry)
        if self.relaxation is None:
            return SemiDual(sweeper, geometry, shares, noise)
        if (share := self.relaxation.share) < 1:
            return Partial(sweeper, geometry, Partial.extended(shares, share), noise, share)
        return Unbalanced(sweeper, geometry, shares, noise, self.relaxation, self._row_value)

    def _measure(self, dual: SemiDual, g: np.ndarray) -> Point:
        return self._record(dual, dual.at(g))

    def _record(self, dual: SemiDual, point: Point) -> Point:
        if not np.isfinite(point.value + point.error):
            raise InputError("the costs overflow at this epsilon; rescale the points or raise epsilon")
        shortfall = dual.misplaced(point, self.problem.tree).shortfall(
            point.error, point.sweep.cost, dual.geometry.epsilon, self.problem.scale.typical, dual.leniency
        )
        point = replace(point, shortfall=shortfall)
        self.iterations += 1
        self.history.append(
            Iteration(self.iterations, dual.geometry.epsilon, point.error, dual.sweeper is self.whole)
        )
        self._advance(1)
        if time.monotonic() > self._next_report:
            self._next_report = time.monotonic() + _SECONDS_A_REPORT
            log.info("Sweep %d, at epsilon %.3g: marginal error %.2g", *self.history[-1][:3])
        return point

    def _in_groups(self, dual: SemiDual, point: Point, errors: list[float]) -> Iterator[Point] | None:
        """Steps that groups of rows correct, once the steps whose `errors` these are crawl and that can pay."""
        if len(errors) <= 2 or errors[-1] <= _CRAWLING * errors[-3]:
            return None
        given = dual.sweeper, dual.geometry, dual.target, dual.noise
        if self.tiling and point.sweep.between is not None:
            columns = self.tiling.columns
            return aggregating(BetweenIslands(*given, columns.restored(columns.islands)), point)
        if len(errors) > _STALLED_SWEEPS and self.problem.tree.has_wide_gap(dual.geometry.epsilon):
            self._has_stalled = True
        if point.sweep.skipped or not (count := group_count(dual.sweeper, dual.geometry, self._has_stalled)):
            return None
        if dual.sweeper not in self._groups:
            self._groups[dual.sweeper] = GroupedRows(dual.sweeper, dual.geometry, count)
        return aggregating(Aggregated(*given, self._groups[dual.sweeper]), point)

    def _ascend(
        self, dual: SemiDual, point: Point, goal: float, patience: int = _SWEEPS_WITHOUT_GAIN
    ) -> Point:
        """Step until the error is within `goal`, the sweeps run out, or the error has long stopped falling."""
        is_newton = self._needs_newton and dual.newton_price < np.inf
        points = (newton if is_newton else anderson)(dual, point)
        may_group = not (is_newton or self.relaxation)
        errors = [point.shortfall]
        best = point
        started = self.iterations
        last_gain = started
        while best.shortfall > goal and self.iterations < min(self.max_iterations, last_gain + patience):
            if not is_newton and self.iterations - started >= dual.newton_price:
                points = newton(dual, point)
                is_newton = True
                self._needs_newton = True
                may_group = False
            if may_group and (grouped := self._in_groups(dual, point, errors)):
                points = grouped
                may_group = False
            point = self._record(dual, next(points))
            errors.append(point.shortfall)
            if point.shortfall < best.shortfall:
                best = point
                last_gain = self.iterations
        return best
