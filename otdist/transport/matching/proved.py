"""Matchings that exact transport proves, for sides that fit in memory."""

import warnings
from dataclasses import replace

import numpy as np

from ...errors import ConvergenceWarning
from ...execution.budget import values_in_memory
from ...kernels.cpu.softmin import DOT
from ...points.cloud import Cloud
from ..exact.between import Merged, Proof, bytes_needed, require_room
from ..exact.plans import Plan, in_units
from ..exact.sides import Side, distinct
from ..exact.solver import FEW_COLUMNS, PROVED, ROUNDING, TIME_LIMIT, Goal
from .epochs import ENTRIES_A_BIN, ENTRY
from .pairs import Kind
from .result import Matching
from .scratch import BinnedFiles, scratch_folder

DEFAULT_TOLERANCE = 1e-3
_ALWAYS_PROVED = 50_000
_MOST_SECONDS = 60
# Fitted on two cores. The estimate is of the problem alone, so that every machine takes the same way.
_SECONDS_A_PRODUCT = 4.5e-11
_SECONDS_OF_BIDDING = 1.5e-7, 8e-7
"""Times the bidders to the power 1.5: for whole rows, and for rows that are split."""
_BYTES_A_VALUE = 120
_GLIMPSED_ROWS = 8192
_MANY_REPEATS = 0.02


class Sides:
    """Two clouds in memory, with equal rows merged. Rows without weight are left out."""

    def __init__(
        self,
        clouds: list[Cloud],
        kind: Kind,
        ratio: int = 1,
        ranges: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """For partners, the first cloud's rows each get `ratio`, if their `ranges` under the calipers overlap."""
        require_room(bytes_needed(sum(map(len, clouds)), clouds[0].points.width), "the points")
        self.clouds, self.kind = clouds, kind
        points, weights = zip(*(each.load() for each in clouds), strict=True)
        shares = [
            np.ones(len(own)) if each is None else each for own, each in zip(points, weights, strict=True)
        ]
        self._rows = list(map(np.flatnonzero, shares))
        a, b = (each[rows] for each, rows in zip(shares, self._rows, strict=True))
        a, b, negligible = (
            in_units(a, b) if kind == "plan" else (ratio * a.astype(np.int64), b.astype(np.int64), 0)
        )
        x, y = (
            Side.of(own if len(own) == len(rows) else own[rows], masses, ends)
            for own, rows, masses, ends in zip(
                points, self._rows, (a, b), ranges or (None, None), strict=True
            )
        )
        self.merged = Merged.of(DOT, x, y, negligible, ratio if kind == "partners" else None)

    @property
    def is_quick(self) -> bool:
        rows, columns = self.merged.problem.rows, self.merged.problem.columns
        is_split = self.kind != "partners" and np.ptp(np.append(rows.masses, columns.masses)) > 0
        return _is_quick(len(rows), len(columns), rows.points.shape[1], self.kind, bool(is_split))

    def proved(self, goal: Goal, is_swapped: bool, is_demanded: bool) -> Matching:
        """If the sides were swapped, the result is in the caller's order."""
        proof = self.merged.proved(goal)
        bound = self._bound(proof)
        # Pairs that cost nothing may still be too few.
        may_lack_pairs = proof.stopped == TIME_LIMIT and self.merged.problem.penalty > 0
        gap = 1 - bound / proof.cost if proof.cost else float(may_lack_pairs)
        is_proved = gap <= (goal.tolerance if is_demanded and goal.tolerance else DEFAULT_TOLERANCE)
        if is_demanded and not is_proved:
            message = f"The matching is proved only within {gap:.2g} of the best ({proof.stopped})"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        stopped = PROVED if is_proved else proof.stopped.replace(PROVED, ROUNDING)
        trace = [*(max(each, proof.cost) for each in proof.trace[:-1]), proof.cost]
        return replace(self.matching(proof.plan, is_swapped, trace, stopped), lower_bound=bound, gap=gap)

    def _bound(self, proof: Proof) -> float:
        """Among matchings with as many pairs. It proves, too, that none has more."""
        x, y = self.merged.given
        total = np.sum(proof.f * x.masses) + np.sum(proof.g * y.masses) + proof.unpaid
        return float(np.clip(total / max(1, proof.plan.amounts.sum()), 0, proof.cost))

    def matching(self, plan: Plan, is_swapped: bool, trace: list[float], stopped: str) -> Matching:
        """Of a plan between the rows that have weight. It has no bound yet."""
        x, y = (each.points for each in self.merged.given)
        rows, shape = self._rows, (len(self.clouds[0]), len(self.clouds[1]))
        if is_swapped:
            plan, x, y, rows, shape = plan.turned(), y, x, rows[::-1], shape[::-1]
        entries = np.empty(len(plan.rows), ENTRY)
        entries["i"], entries["j"], entries["mass"] = rows[0][plan.rows], rows[1][plan.columns], plan.amounts
        gaps = np.subtract(y[plan.columns], x[plan.rows], dtype=np.float64)
        entries["squared"] = np.einsum("ij,ij->i", gaps, gaps)
        unit = 1 / max(1, int(plan.amounts.sum()))
        shares = plan.amounts * unit
        kept = scratch_folder(None, 1, None, self.clouds)
        files = BinnedFiles(kept.folder, "entries", ENTRY)
        counts = np.bincount(entries["i"] // ENTRIES_A_BIN, minlength=-(-shape[0] // ENTRIES_A_BIN))
        return Matching(
            self.kind,
            float(shares @ entries["squared"]),
            0.0,
            None,
            len(trace) - 1,
            stopped,
            shape,
            tuple(trace),
            shares @ gaps,
            np.sqrt(np.einsum("i,ij,ij->j", shares, gaps, gaps)),
            replace(files, index=files.write(0, entries, counts)[None]),
            (unit, 1.0),
            kept,
        )


def may_be_quick(clouds: list[Cloud], kind: Kind) -> bool:
    """Whether the sides are worth loading: they fit, and are small or have many repeats."""
    n, m = map(len, clouds)
    width = clouds[0].points.width
    if bytes_needed(n + m, width) > _BYTES_A_VALUE * values_in_memory():
        return False
    if _is_quick(n, m, width, kind, kind == "plan"):
        return True
    glimpses = [each.glimpse(_GLIMPSED_ROWS) for each in clouds]
    return any(len(distinct(each)[0]) < (1 - _MANY_REPEATS) * len(each) for each in glimpses)


def _is_quick(n: int, m: int, width: int, kind: Kind, is_split: bool) -> bool:
    if max(n, m) <= _ALWAYS_PROVED:
        return True
    bidders = n if kind == "partners" else max(n, m)
    # In few columns most tiles are ruled out, but prices must travel further. Few columns are few prices.
    pricing = _SECONDS_A_PRODUCT * n * m * (width + 8) / (8 if width <= FEW_COLUMNS else 1)
    bidding = _SECONDS_OF_BIDDING[is_split] * bidders * min(n, m) ** 0.5
    fits = bytes_needed(n + m, width, bidders) <= _BYTES_A_VALUE * values_in_memory()
    return fits and pricing + bidding <= _MOST_SECONDS
