"""The result of `sinkhorn_tables`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from ..jobs.describing import describe_columns, describe_input
from ..jobs.result import JobResult, Listing, Summary
from ..rows.row_array import RowArray
from ..tables.encoding.hashing import hashed_columns
from ..transport.batches.result import MinibatchResult
from ..transport.plan.result import Matches, TransportResult
from .movement import Flows, Movement
from .partnerless import PARTNERLESS, PartnerlessRows
from .plan_rows import Unmatched
from .segments import Segment
from .sides import SideChoices, Sides, by_columns
from .weighted_tables import TableTransport

_PLAIN_FIGURES = (
    "cost",
    "objective",
    "mass",
    "divergence",
    "converged",
    "marginal_error",
    "epsilon",
    "iterations",
)
_NAMED_SEGMENTS = 5
_LISTED_FLOWS = 8
_LEAST_FLOW = 0.0005
_SHOWN_LETTERS = 80


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TablePlan(JobResult):
    """The entropic transport plan between two tables.

    A per-row result has an entry for every row of its table, counted from 0. A row that fails `where`, or has no
    weight, has NaN or -1. With `minibatch` there is no plan, so those results are None.
    """

    job: ClassVar[str] = "sinkhorn"
    cost: float
    """The cost between encoded rows, summed over the `mass` that moves."""
    objective: float
    """The cost plus the entropic term, and the price of unmatched mass."""
    epsilon: float
    converged: bool
    """Whether every problem converged: that of the whole tables, and each segment's or batch's."""
    marginal_error: float
    iterations: int
    mass: float = 1.0
    divergence: float | None = None
    segments: list[Segment]
    """With `by`, each segment's figures, costliest first."""
    f: RowArray | None = None
    """The potential of each row of A."""
    g: RowArray | None = None
    """The potential of each row of B."""
    matches: Matches | None = None
    """For each row of A, the `rows` of B that take most of its mass, and their `shares` of it."""
    unmatched: Unmatched | None = None
    """With `relax` or `mass`, what became of each row's weight."""
    movement: Movement | None = None
    """How each column changes on the way from A to B: see its `shifts()` and `flows()`."""
    transport: TransportResult | None = None
    """The solver's own result. Its points are the encoded rows that were kept, so they are numbered differently."""
    minibatch: MinibatchResult | None = None
    """With `minibatch`, each batch's figures and the `standard_error`."""
    _partnerless: list[PartnerlessRows] | None = None
    _given: tuple[Any, Any]
    _sides: Sides
    _choices: SideChoices
    _cost_name: str

    def __repr__(self) -> str:
        cost = f"cost={self.cost:.6g}" + " (biased upward)" * bool(self.minibatch)
        return f"TablePlan({cost}, epsilon={self.epsilon:.6g}, converged={self.converged})"

    @property
    def headline(self) -> str:
        """The cost, in a sentence."""
        if self.minibatch:
            return f"A biased estimate of the cost of moving A to B: {self.cost:.4g}"
        if self.unmatched:
            return f"Moving a mass of {self.mass:.3g} from A to B costs {self.cost:.4g}"
        return f"Moving A to B costs {self.cost:.4g}"

    def _figures(self) -> dict[str, Any]:
        a, b = self._sides
        columns = {"hashed": hashed_columns(a.encoding), "scaled": not self._choices.own_units}
        return {
            **{name: getattr(self, name) for name in _PLAIN_FIGURES},
            "minibatch": self.minibatch and _describe_minibatches(self.minibatch),
            "movement": self.movement and _describe_movement(self.movement),
            "unmatched": self._partnerless and _describe_partnerless(self._partnerless),
            "by": by_columns(a, self._choices),
            "segments": list(map(asdict, self.segments)),
            "reference": describe_input(self._given[0], a.selection),
            "current": describe_input(self._given[1], b.selection),
            "encoding": describe_columns(a.encoding) | columns,
        }

    def _summarise(self) -> Summary:
        error = (
            f", standard error {self.minibatch.standard_error:.2g}, biased upward" if self.minibatch else ""
        )
        facts = {"Cost": f"{self.cost:.6g} ({self._cost_name}{error})", "Objective": f"{self.objective:.6g}"}
        if self.divergence is not None:
            facts["Divergence"] = f"{self.divergence:.6g}"
        if self._partnerless:
            a, b = self._partnerless
            facts["Mass moved"] = f"{self.mass:.6g}"
            facts["Without a partner"] = f"{a.total:,} rows of A and {b.total:,} of B"
        facts["Epsilon"] = f"{self.epsilon:.6g}"
        facts["Marginal error"] = f"{self.marginal_error:.2g} after {self.iterations:,} sweeps"
        units = (
            "in their own units"
            if self._choices.own_units
            else "scaled by their spread in A (see `own_units`)"
        )
        facts["Columns"] = f"{len(self._sides[0].encoding.features):,}, with numbers {units}"
        measure = "cost" if self.divergence is None else "divergence"
        if solved := [each for each in self.segments if each.cost is not None]:
            named = ", ".join(
                f"{each.name} ({getattr(each, measure):.3g})" for each in solved[:_NAMED_SEGMENTS]
            )
            more = len(solved) - _NAMED_SEGMENTS
            facts[f"Segments by {measure}"] = named + f" and {more:,} more" * (more > 0)
        return Summary(self.headline, facts)

    def _listings(self) -> Sequence[Listing]:
        if self.movement is None:
            return ()
        shifts = [(each.name, f"{each.mean:+.4g}", f"{each.typical:.4g}") for each in self.movement.shifts()]
        flows = [(each.name, f"{each.shares.sum():.1%}") for each in self.movement.flows()]
        return [(("Column", "Mean move", "Typical move"), shifts), (("Column", "Changes level"), flows)]


def figures_of_solution(solution: TableTransport) -> dict[str, Any]:
    """Fields of `TablePlan`."""
    result = solution.result
    return {
        "cost": float(result.cost),
        "objective": float(result.objective),
        "mass": result.mass,
        "divergence": solution.divergence,
        "converged": bool(solution.converged),
        "marginal_error": float(result.marginal_error),
        "epsilon": result.epsilon,
        "iterations": result.iterations,
        "transport": result,
    }


def figures_of_minibatches(result: MinibatchResult) -> dict[str, Any]:
    """Fields of `TablePlan`. The marginal error and the sweeps are those of the worst batch."""
    return {
        "cost": result.cost,
        "objective": result.objective,
        "converged": bool(result.converged),
        "marginal_error": float(result.batches.marginal_error.max()),
        "epsilon": result.epsilon,
        "iterations": int(result.batches.iterations.max()),
        "minibatch": result,
    }


def _describe_minibatches(result: MinibatchResult) -> dict[str, Any]:
    return {
        "size": result.batch_size,
        "batches": len(result.batches.cost),
        "standard_error": result.standard_error,
        "bias": result.bias,
    }


def _describe_partnerless(sides: list[PartnerlessRows]) -> dict[str, Any]:
    def of_side(side: PartnerlessRows) -> dict[str, Any]:
        rows = zip(side.rows, side.moved_shares, side.values.to_pylist() if side.values else (), strict=True)
        listed = [
            {
                "row": int(row),
                "moved_share": float(share),
                "values": {key: _shown(each) for key, each in values.items()},
            }
            for row, share, values in rows
        ]
        return {"rows": side.total, "least_moved": listed}

    return {"below": PARTNERLESS, "reference": of_side(sides[0]), "current": of_side(sides[1])}


def _shown(value: Any) -> str:
    return (
        "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)[:_SHOWN_LETTERS]
    )


def _describe_movement(movement: Movement) -> dict[str, Any]:
    return {
        "followed_rows": len(movement.shares),
        "numbers": [each._asdict() for each in movement.shifts()],
        "categories": list(map(_describe_flows, movement.flows())),
    }


def _describe_flows(flows: Flows) -> dict[str, Any]:
    name, levels, shares = flows
    largest = zip(
        *np.unravel_index(np.argsort(-shares, axis=None)[:_LISTED_FLOWS], shares.shape), strict=True
    )
    shown = [
        {"from": levels[i], "to": levels[j], "share": float(shares[i, j])}
        for i, j in largest
        if shares[i, j] >= _LEAST_FLOW
    ]
    return {"name": name, "changed": float(shares.sum()), "flows": shown}
