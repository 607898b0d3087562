"""Run FastSBS to its end: in memory, or on a subsample that passes over every row then correct."""

import numpy as np

from ...kernels.cpu.inclusion import tally
from ...rows.source import MemorySource
from ...slicing.cells import Slices
from .bound import bound_on_subsample
from .descent import STEPS_A_CHECK, WORTHWHILE, Descent
from .measurement import Rescaling, estimate, measure
from .result import Solution

# The correction from a pass goes stale as the iterate moves on.
_STEPS_A_PASS = 15
_WIDENING = 16
_STEPS_BEFORE_WIDENING = 30


def solve_in_memory(descent: Descent, tolerance: float | None, slices: Slices | None) -> Solution:
    """Solve a table that is held whole. Without `slices`, its cells are exact."""
    fit = descent.fit
    problem = descent.fit.problem
    subsample = descent.fit.subsample
    best, converged = descent.until_stalled() if tolerance is None else descent.until_certified(tolerance)
    mu = np.empty(problem.population)
    mu[subsample.rows] = Rescaling(
        problem, tally(best.mu, subsample.groups, problem.rate, len(problem.quotas))
    )(best.mu, subsample.groups)
    return Solution(
        MemorySource(mu),
        best.check.objective,
        best.check.held_out,
        descent.history[0].held_out,
        _safe(_lower_bound(descent, slices), best.check.objective),
        converged,
        fit.steps,
        history=tuple(descent.history),
    )


def solve_by_passes(descent: Descent, tolerance: float | None, slices: Slices, seed: int) -> Solution:
    """Solve a table of which only a subsample is held."""
    fit = descent.fit
    rows = min(_WIDENING * len(fit.mu), fit.problem.population / 4)
    # A wider sample must be several times the first to correct it, and a small part of the table to save time.
    widens = rows >= 4 * len(fit.mu) and fit.can_move
    if tolerance is None:
        # Later steps would mostly fit the subsample's luck.
        snapshot, _ = descent.until_stalled(_STEPS_BEFORE_WIDENING if widens else np.inf)
    else:
        snapshot, _ = descent.until_certified(tolerance)
    within_reach = snapshot.check.held_out * (1 + WORTHWHILE)
    if widens and not descent.exhausted:
        snapshot = descent.corrected(snapshot, estimate(descent, slices, snapshot, rows, seed), STEPS_A_CHECK)
        if tolerance is None:
            snapshot, _ = descent.until_stalled(corrected=snapshot)
    # Proving a bound costs as much as the rest of a pass. Unless a tolerance needs it, a loose one is not worth that.
    least_bound = snapshot.check.objective / 2 if tolerance is None else 0.0
    best = latest = first = measure(descent, slices, snapshot, least_bound, with_baseline=True)
    bound = first.bound
    while True:
        if tolerance is None:
            converged = latest.held_out <= within_reach
        else:
            converged = best.objective - bound <= tolerance * (best.objective + 1e-3 * first.baseline)
        if converged or descent.exhausted or not fit.can_move:
            break
        steps = _STEPS_A_PASS if tolerance is None else max(_STEPS_A_PASS, fit.steps // 4)
        snapshot = descent.corrected(snapshot, latest.estimate, steps)
        latest = measure(descent, slices, snapshot, least_bound)
        bound = max(bound, latest.bound)
        earlier = best
        best = min(best, latest, key=lambda each: each.held_out if tolerance is None else each.objective)
        if tolerance is None and latest.held_out > (1 - WORTHWHILE) * earlier.held_out:
            converged = True
            break
    return Solution(
        best.inclusion(),
        best.objective,
        best.held_out,
        first.baseline,
        _safe(bound, best.objective),
        (converged and (tolerance is not None or not descent.exhausted)) or not fit.can_move,
        fit.steps,
        history=tuple(descent.history),
    )


def _lower_bound(descent: Descent, slices: Slices | None) -> float:
    problem = descent.fit.problem
    subsample = descent.fit.subsample
    placed = descent.fit.placed
    table = placed.edges.potentials(descent.duals)
    if slices is None:
        # Exact cells need no interpolation, but their leaf edges only bound the distance from above.
        return bound_on_subsample(problem, subsample, placed.look_up(table), np.zeros(len(subsample.rows)))[0]
    # The cells give a cheap preview. Where that is not positive, 0 is the better bound.
    if bound_on_subsample(problem, subsample, placed.look_up(table), placed.leaf)[0] <= 0:
        return 0.0
    return bound_on_subsample(problem, subsample, *slices.certify(subsample.x, table))[0]


def _safe(bound: float, objective: float) -> float:
    """The bound less its rounding error, and never below 0 or above an objective measured on bins."""
    return max(0.0, min(bound * (1 - 1e-9), objective))
