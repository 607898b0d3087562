"""An exact problem between distinct points, with a coarser form and a first plan."""

from dataclasses import dataclass, replace

import numpy as np

from ...kernels.cpu.arcs import ARC, Graph, pair_costs
from .plans import Members, Plan, spread, totals
from .sides import Side

SMALLEST = 256
"""A side of so few points is not coarsened."""


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows send all their mass, and the columns may have room for more.

    With a `penalty`, each row also has `ratio` *spare* columns of its own, which take the mass that finds no partner.
    The second costs twice the first and so on, so that no row goes without while another could give way.
    """

    kind: int
    rows: Side
    columns: Side
    negligible: int = 0
    """So many units of mass may be rounding errors."""
    ratio: int = 1
    penalty: float = 0.0
    offset: float = 0.0
    """What a unit of mass costs the caller, beyond its cost here. It is the same in every plan."""

    @property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.points, self.columns.points

    @property
    def _spares_a_row(self) -> int:
        return self.ratio if self.penalty else 0

    @property
    def capacity(self) -> np.ndarray:
        """Of the columns, and then of the spare ones. A row's last is never full, and so never has a price."""
        spares = np.repeat(self.rows.masses[:, None] // self.ratio, self._spares_a_row, axis=1)
        spares[:, -1:] *= 2
        return np.append(self.columns.masses, spares)

    def spare_arcs(self) -> Graph:
        arcs = np.zeros(len(self.rows) * self._spares_a_row, ARC)
        arcs["column"] = len(self.columns) + np.arange(len(arcs))
        arcs["cost"] = self._penalties(arcs["column"])
        return Graph(np.arange(len(self.rows) + 1) * self._spares_a_row, arcs)

    def _penalties(self, spares: np.ndarray) -> np.ndarray:
        return self.penalty * (1 + (spares - len(self.columns)) % self.ratio)

    def forfeits(self, plan: Plan) -> float:
        """How many times the plan pays the penalty."""
        spares = plan.only(~self.is_real(plan))
        return float(replace(self, penalty=1.0)._penalties(spares.columns) @ spares.amounts)

    def is_real(self, plan: Plan) -> np.ndarray:
        return plan.columns < len(self.columns)

    def real(self, plan: Plan) -> Plan:
        return plan.only(self.is_real(plan))

    def costs(self, plan: Plan) -> np.ndarray:
        costs = self._penalties(plan.columns)
        costs[self.is_real(plan)] = pair_costs(*self.points, self.kind, *self.real(plan)[:2])
        return costs

    def completed(self, plan: Plan) -> Plan:
        """Without the pairs that a caliper forbids, and with all other mass in the spare columns."""
        a, b = self.rows.ranges[plan.rows], self.columns.ranges[plan.columns]
        parts = [plan := plan.only(((a[..., 0] <= b[..., 1]) & (b[..., 0] <= a[..., 1])).all(axis=1))]
        left = self.rows.masses - totals(plan.rows, plan.amounts, len(self.rows))
        rows, share = np.arange(len(left)), self.rows.masses // self.ratio
        for turn in range(self._spares_a_row):
            spares = len(self.columns) + rows * self.ratio + turn
            parts.append(Plan(rows, spares, (left - turn * share).clip(0, share)))
        return Plan.of(*map(np.concatenate, zip(*parts, strict=True)))

    def plan_in_order(self) -> Plan:
        """One that ignores the costs."""
        sides = self.rows, self.columns
        everything = Plan(*np.array([[0], [0], [min(each.masses.sum() for each in sides)]]))
        return spread(everything, *(Members.of(np.zeros(len(each), np.int64), each.masses) for each in sides))

    def coarsened(self) -> tuple["Problem", Members, Members]:
        (rows, of_rows), (columns, of_columns) = (
            each.coarsened(len(each) > SMALLEST) for each in (self.rows, self.columns)
        )
        return replace(self, rows=rows, columns=columns, offset=0.0), of_rows, of_columns
