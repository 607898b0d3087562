"""Pairs of rows in memory: how they are first made, and a round that improves them."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ...execution.devices import on_gpu
from ...execution.executor import on_threads, split_over_threads, stop_if_abandoned
from ...kernels.cpu.auction import improve_blocks
from ...kernels.cpu.cycles import cancel_cycles
from ...kernels.cpu.halving import halve_at_random, halve_together
from ...kernels.gpu import auction as gpu
from ...slicing.line import Line, couple
from ..matrix.exact import least_cost

Kind = Literal["permutation", "partners", "plan"]
"""A permutation pairs equal sides; partners give each row of a smaller x its own row of y; a plan may split rows."""
NOBODY = -1
BLOCK = 512
_PLAN_BLOCK = 256
_PIECES = 8
# Where an assignment pays costs that differ by more than this factor, SciPy's solver may confuse the small ones.
_WIDEST_RANGE = 1e9


def record_type(width: int, dtype: type) -> np.dtype:
    return np.dtype(
        [
            ("i", np.int64),
            ("j", np.int64),
            ("mass", np.float64),
            ("x", dtype, (width,)),
            ("y", dtype, (width,)),
        ]
    )


@dataclass(eq=False)
class Pairs:
    """Row `i` of one side, which lies at `x`, sends `mass` to row `j` of the other, which lies at `y`.

    A row of y without a partner is paired with `NOBODY`, who lies at the same point and has no mass.
    """

    kind: Kind
    i: np.ndarray
    j: np.ndarray
    mass: np.ndarray
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, kind: Kind, records: np.ndarray) -> "Pairs":
        return cls(kind, *(np.ascontiguousarray(records[name]) for name in ("i", "j", "mass", "x", "y")))

    @classmethod
    def first(cls, kind: Kind, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> "Pairs":
        """Pair two sides' records by halving both together.

        Each side has its points in the field "x". The first side's "y" says where the rough map sends each row.
        """
        a = x["mass"] * (y["mass"].sum() / x["mass"].sum() if kind == "partners" and len(x) else 1.0)
        b = np.ascontiguousarray(y["mass"])
        rows = np.arange(len(x))
        columns = np.arange(len(y))
        mapped_x, points = (np.ascontiguousarray(each, np.float32) for each in (x["y"], y["x"]))
        halve_together(mapped_x, a, rows, points, b, columns, _key(rng))
        if kind == "partners":
            pairs = cls(
                kind,
                np.full(len(y), NOBODY),
                y["i"][columns],
                np.zeros(len(y)),
                y["x"][columns],
                y["x"][columns],
            )
            places = np.arange(len(x)) * len(y) // max(1, len(x))
            pairs.i[places] = x["i"][rows]
            pairs.x[places] = x["x"][rows]
            pairs.mass[places] = 1
            return pairs
        mass = np.ones(len(x))
        if kind == "plan":
            places, mass = couple(Line.in_order(a[rows]), Line.in_order(b[columns]))
            rows = rows[places[0, mass > 0]]
            columns = columns[places[1, mass > 0]]
            mass = mass[mass > 0] * a.sum()
        return cls(kind, x["i"][rows], y["i"][columns], mass, x["x"][rows], y["x"][columns])

    def records(self, order: np.ndarray) -> np.ndarray:
        records = np.empty(len(order), record_type(self.x.shape[1], self.x.dtype.type))
        for name in "i", "j", "mass", "x", "y":
            records[name] = getattr(self, name).take(order, axis=0)
        return records

    def squared_distances(self) -> np.ndarray:
        gaps = self.x - self.y
        return np.einsum("ij,ij->i", gaps, gaps, dtype=np.float64)

    def cost(self) -> float:
        return float(np.einsum("i,i", self.mass, self.squared_distances()))

    def positions(self, turn: int) -> np.ndarray:
        """Where each pair lies for regrouping: at its midpoint, since pairs with close midpoints may gain by swapping.

        Among partners, every second turn uses x instead, because a row may gain from an unmatched row near itself.
        """
        if self.kind == "partners" and turn % 2 == 0:
            return self.x.astype(np.float32)
        midpoints = np.add(self.x, self.y, dtype=np.float32)
        midpoints *= 0.5
        return midpoints

    def improve(self, turn: int, rng: np.random.Generator) -> None:
        """One round: regroup by a fresh tree, and solve each block."""
        size = _PLAN_BLOCK if self.kind == "plan" else BLOCK
        order = _regrouped(self.positions(turn), size, rng)
        if self.kind == "permutation" and on_gpu():
            gpu.improve_blocks(self.x, self.y, self.j, order, size)
        elif self.kind == "permutation":
            work = 2000 * len(order)
            split_over_threads(
                lambda part: improve_blocks(self.x, self.y, self.j, order[part], size), len(order), work, size
            )
        else:
            self.solve(np.split(order, range(size, len(order), size)))

    def solve(self, blocks: list[np.ndarray]) -> None:
        """Pair the rows within each block at the least cost."""
        if self.kind != "plan":
            list(on_threads(self._assign, blocks))
            return
        rows, columns, mass = map(np.concatenate, zip(*on_threads(self._transport, blocks), strict=True))
        self._keep(rows, columns, mass)
        # Each block splits rows afresh, so the entries would otherwise multiply.
        numbers = [np.unique(each, return_inverse=True) for each in (self.i, self.j)]
        ends = np.column_stack([numbers[0][1], len(numbers[0][0]) + numbers[1][1]])
        cancel_cycles(ends, self.squared_distances(), self.mass, sum(len(each[0]) for each in numbers))
        kept = np.flatnonzero(self.mass > 0)
        self._keep(kept, kept, self.mass[kept])

    def _keep(self, rows: np.ndarray, columns: np.ndarray, mass: np.ndarray) -> None:
        self.i = self.i[rows]
        self.x = self.x[rows]
        self.j = self.j[columns]
        self.y = self.y[columns]
        self.mass = mass

    def _costs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist

        stop_if_abandoned()
        return cdist(self.x[rows], self.y[columns], "sqeuclidean")

    def _assign(self, block: np.ndarray) -> None:
        is_real = self.i[block] != NOBODY
        chosen = _assignment(self._costs(block[is_real], block))
        sources = np.empty_like(block)
        sources[is_real] = block[chosen]
        sources[~is_real] = np.delete(block, chosen)
        self.j[block] = self.j[sources]
        self.y[block] = self.y[sources]
        self.x[block[~is_real]] = self.y[block[~is_real]]

    def _transport(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The block's best plan. For each entry: a pair with its row of x, a pair with its row of y, and its mass."""
        mass = self.mass[block]
        sides = [
            np.unique(each[block], return_index=True, return_inverse=True)[1:] for each in (self.i, self.j)
        ]
        rows, columns = (block[firsts] for firsts, _ in sides)
        # Masses stay shares of the whole, so the solver can tell a rounding error, and sends none across a wide gap.
        a, b = (np.bincount(places, mass) for _, places in sides)
        costs = self._costs(rows, columns)
        plan = least_cost(a, b, costs)[0].plan.tocoo()
        return rows[plan.row], columns[plan.col], plan.data


def _assignment(costs: np.ndarray) -> np.ndarray:
    """A column of its own for each row, at the least total cost."""
    from scipy.optimize import linear_sum_assignment

    n, m = costs.shape
    chosen = linear_sum_assignment(costs)[1]
    paid = costs[np.arange(n), chosen]
    if not paid.any() or paid.max() <= _WIDEST_RANGE * np.quantile(paid[paid > 0], 0.1):
        return chosen
    # One more row takes the columns that are left over. With whole masses, the simplex splits no row.
    supply = np.append(np.ones(n), m - n)[: n + (m > n)]
    plan = least_cost(supply, np.ones(m), np.vstack([costs, np.zeros(m)])[: len(supply)])[0].plan
    return plan[:n].argmax(axis=1)


def _key(rng: np.random.Generator) -> np.uint64:
    return rng.integers(2**64, dtype=np.uint64)


def _regrouped(positions: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """An order in which each run of `size` pairs lies close. The first cuts make pieces, which threads cut further."""
    order = np.arange(len(positions))
    piece = size * max(16, -(-len(order) // (_PIECES * size)))
    halve_at_random(positions, order, piece, _key(rng))
    pieces = [(order[start : start + piece], _key(rng)) for start in range(0, len(order), piece)]
    list(on_threads(partial(_cut_piece, positions, size), pieces))
    return order


def _cut_piece(positions: np.ndarray, size: int, piece: tuple[np.ndarray, np.uint64]) -> None:
    halve_at_random(positions, piece[0], size, piece[1])
