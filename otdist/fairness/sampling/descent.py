"""Step a fit until it stops paying, keeping the best iterate and the best duals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ... import progress
from .bound import bound_on_subsample
from .held_out import HeldOutSlices
from .primal_dual import Fit, Iterate
from .result import Check

WORTHWHILE = 0.04
"""The least share by which a pass must lower the held-out distance to be worth more."""
STEPS_A_CHECK = 10


@dataclass(frozen=True)
class Snapshot:
    check: Check
    iterate: Iterate
    mu: np.ndarray


class Estimate(NamedTuple):
    """An iterate on more rows than the fit holds: its surplus on both sets of slices, and each group's total."""

    fitted: np.ndarray
    held_out: np.ndarray
    totals: np.ndarray


class Descent:
    """Drives a `Fit`, and records its history."""

    def __init__(self, fit: Fit, held_out: HeldOutSlices, max_steps: int) -> None:
        self.fit = fit
        self.held_out = held_out
        self.max_steps = max_steps
        self.history: list[Check] = []
        self.duals = fit.duals.copy()
        self._bound = -np.inf

    @property
    def exhausted(self) -> bool:
        return self.fit.steps >= self.max_steps

    def snapshot(self) -> Snapshot:
        fit = self.fit
        self.history.append(Check(fit.steps, fit.objective(), self.held_out.on_subsample(fit.mu)))
        return Snapshot(self.history[-1], fit.iterate(), fit.mu)

    def advance(self, steps: int) -> Snapshot:
        for _ in range(min(steps, self.max_steps - self.fit.steps)):
            self.fit.step()
        return self.snapshot()

    def corrected(self, at: Snapshot, estimate: Estimate, steps: int) -> Snapshot:
        """Take more steps, aimed at the rows that gave `estimate`."""
        self.fit.correct(estimate.fitted, at.mu, estimate.totals)
        self.held_out.correct(estimate.held_out, at.mu)
        self.duals = self.fit.duals
        return self.advance(steps)

    def until_stalled(self, most: float = np.inf, corrected: Snapshot | None = None) -> tuple[Snapshot, bool]:
        """Stop when the held-out distance has all but stopped falling, or is lost in the subsample's error.

        It pauses after `most` steps. To go on once that error has been corrected, give the snapshot from then.
        """
        best = corrected or self.snapshot()
        stalled = not self.fit.can_move
        # Ten steps must gain a share of case-control's distance that grows with what they cost.
        price = self.history[0].held_out * float(np.clip(len(best.mu) / 1.25e6, 0.002, 0.016))
        with progress.stage("Fit") as advance:
            while not (stalled or self.exhausted or self.fit.steps >= most):
                latest = self.advance(STEPS_A_CHECK)
                advance(STEPS_A_CHECK)
                distance = latest.check.held_out
                worthwhile = min(3 * WORTHWHILE * distance, price)
                stalled = (not corrected and distance < self.held_out.sampling_error(latest.mu)) or (
                    self.fit.steps >= 4 * STEPS_A_CHECK and best.check.held_out - distance <= worthwhile
                )
                best = min(best, latest, key=lambda each: each.check.held_out)
        self.duals = self.fit.duals
        return best, stalled

    def until_certified(self, tolerance: float) -> tuple[Snapshot, bool]:
        """Stop when the objective is within the share `tolerance` of the lower bound."""
        best = self.snapshot()
        negligible = 1e-3 * tolerance * best.check.objective
        certified = not self.fit.can_move
        with progress.stage("Fit") as advance:
            while not (certified or self.exhausted):
                steps = max(STEPS_A_CHECK, self.fit.steps // 20)
                best = min(best, self.advance(steps), key=lambda each: each.check.objective)
                advance(steps)
                self._try_duals(self.fit.duals)
                gap = best.check.objective - max(self._bound, 0)
                certified = gap <= tolerance * best.check.objective + negligible
        return best, certified

    def _try_duals(self, duals: np.ndarray) -> None:
        fit = self.fit
        potential = fit.placed.look_up(fit.placed.edges.potentials(duals))
        bound, _ = bound_on_subsample(fit.problem, fit.subsample, potential, fit.placed.leaf)
        if bound > self._bound:
            self.duals = duals.copy()
            self._bound = bound
