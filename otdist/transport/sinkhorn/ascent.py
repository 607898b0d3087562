"""Maximise the semi-dual in the columns' potential, at one epsilon."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np

from ...execution.executor import one_blas_thread
from ...kernels.cpu.softmin import WHOLE_WEIGHTS, Tilt
from ...points.cloud import block_shares
from ..gaps import ColumnTree, Misplaced
from ..geometry import Geometry
from .sweeps import Sweep, Sweeper

_MEMORY = 8
# In epsilons.
_FIRST_LEAP = 4.0
# The Hessian's diagonal is trusted to this power, and down to this share of the mass.
_TRUST = 0.7
_LEAST_CURVATURE = 0.02
# Newton's method takes a product of the whole plan with itself, and solves a dense system.
_NEWTON_COLUMNS = 4096
_NEWTON_WORK = 2**37


@dataclass(frozen=True, eq=False)
class Point:
    """A potential, and what a sweep found there."""

    g: np.ndarray
    sweep: Sweep
    value: float
    error: float
    """The L1 distance of the columns' mass from their target, as a share of the mass that moves."""
    target: np.ndarray
    """The mass that the columns should receive at this potential."""
    shortfall: float = field(default=np.inf, kw_only=True)
    """The error, or more if the cost is not yet as sure. The loop fills it in, and brings it within the tolerance."""


@dataclass(frozen=True, eq=False)
class SemiDual:
    """Of the balanced problem, whose steps `relaxed.py` adapts to the others."""

    sweeper: Sweeper
    geometry: Geometry
    target: np.ndarray
    noise: float
    """How far rounding can move the value."""
    leniency: float = field(default=1.0, kw_only=True)
    """At an early stage, how many times the final tolerance it is solved to."""

    def at(self, g: np.ndarray) -> Point:
        # The potential is free up to a constant, and the kernels round least when it is small.
        g = g - np.sum(self.target * g)
        sweep = self.sweeper(self.geometry, g)
        return Point(g, sweep, sweep.mean_f, sweep.error(self.target), self.target)

    def tilt(self, point: Point) -> Tilt:
        return WHOLE_WEIGHTS

    def refined(self, point: Point, owners: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """The potential of points near the columns `owners`, to which the rows' soft least cost `rises` by so much."""
        return point.g[owners] + rises

    def misplaced(self, point: Point, tree: ColumnTree) -> Misplaced:
        return tree.misplaced(point.sweep.mass - point.target)

    def sinkhorn_step(self, point: Point) -> np.ndarray:
        """The kernels floor each exponential, so a starved column takes a long but finite step."""
        return self.geometry.epsilon * (np.log(self.target) - np.log(np.maximum(point.sweep.mass, 1e-320)))

    def scaled_step(self, point: Point) -> np.ndarray:
        """Sinkhorn's step, made longer for columns that have their rows to themselves, and so answer it less.

        This is Jacobi's preconditioner. It about halves the sweeps where rows have few near columns.
        """
        return self.sinkhorn_step(point) / np.maximum(self.curvature(point), _LEAST_CURVATURE) ** _TRUST

    def curvature(self, point: Point) -> np.ndarray:
        """The Hessian's diagonal, as a share of what Sinkhorn's step takes it to be."""
        return 1 - point.sweep.echo / np.maximum(point.sweep.mass, 1e-300)

    def links(self, point: Point) -> np.ndarray:
        """How much the columns share rows. Its Laplacian is epsilon times minus the Hessian."""
        links = np.zeros((len(point.g),) * 2)
        cloud = self.sweeper.cloud
        size = max(64, 2**20 // len(point.g))
        columns = self.sweeper.against(self.geometry, point.g[: len(self.sweeper.shares)])
        for x, *weights in zip(
            *(source.blocks(0, len(cloud), size) for source in cloud.sources), strict=True
        ):
            logits = self.row_logits(point, columns.logits_of(x))
            tops = logits.max(axis=1)
            # Products of shares much smaller than this would be subnormal, and very slow.
            plan = np.exp2(np.maximum(logits - tops[:, None], -300))
            sums = plan.sum(axis=1)
            sent = self.sent(point, block_shares(cloud.total, x, *weights), tops + np.log2(sums))
            plan *= (np.sqrt(sent) / sums)[:, None]
            links += plan.T @ plan
        return links

    def row_logits(self, point: Point, logits: np.ndarray) -> np.ndarray:
        return logits

    def sent(self, point: Point, shares: np.ndarray, log_sums: np.ndarray) -> np.ndarray:
        return shares

    def metric(self, point: Point) -> np.ndarray:
        """The positive weights by which Newton's step is damped."""
        return self.target

    def gains(self, new: Point, old: Point) -> bool:
        """By the value, or by the error where rounding hides the change of value."""
        noise = self.noise + self.geometry.epsilon * new.sweep.skipped
        return new.value > old.value + noise or (new.value >= old.value - noise and new.error < 2 * old.error)

    @property
    def newton_price(self) -> float:
        """About how many sweeps a few dozen Newton steps cost; infinite if the plan is too large for them."""
        rows = len(self.sweeper.cloud)
        columns = len(self.target)
        affordable = columns <= _NEWTON_COLUMNS and rows * columns**2 <= _NEWTON_WORK
        return min(40 + columns / 2, 500) if affordable and self.sweeper.cloud.points.on_driver else np.inf


def anderson(dual: SemiDual, point: Point) -> Iterator[Point]:
    """Sinkhorn's iteration with Anderson's extrapolation. Yields the current point after every sweep.

    Until mass crosses a gap, the value rises along a straight line, and the extrapolation cannot tell how far to go.
    So its leap has a longest length, which doubles while leaps gain and shrinks when one overshoots.
    """
    epsilon = dual.geometry.epsilon
    step = dual.scaled_step(point)
    moves: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    longest = _FIRST_LEAP * epsilon
    has_lost = False
    while True:
        leap = _leap(moves, step, point, epsilon)
        length = np.abs(leap).max()
        leap *= longest / max(length, longest)
        reached = dual.at(point.g + leap + (dual.sinkhorn_step(point) if has_lost else step))
        # A plain step never loses.
        if has_lost or dual.gains(reached, point):
            next_step = dual.scaled_step(reached)
            moves.append((next_step - step, reached.g + next_step - point.g - step))
            point, step, has_lost = reached, next_step, False
            longest *= 2 if length > longest else 1
        elif min(length, longest) > epsilon:
            longest = min(length, longest) / 4
        else:
            moves.clear()
            longest, has_lost = _FIRST_LEAP * epsilon, True
        yield point


def _leap(
    moves: deque[tuple[np.ndarray, np.ndarray]], step: np.ndarray, point: Point, epsilon: float
) -> np.ndarray:
    """What the extrapolation adds to `step`, turned round if the two together would lead downhill."""
    if not moves:
        return np.zeros(len(step))
    changes, images = (np.array(each) for each in zip(*moves, strict=True))
    # In about epsilons, since the square of a potential may not fit a float. A power of two rounds nothing.
    unit = 2.0 ** np.frexp(epsilon)[1]
    changes /= unit
    weighted = changes * point.target
    gram = weighted @ changes.T
    ridge = np.diag(1e-10 * np.diag(gram) + 1e-300)
    leap = -np.linalg.solve(gram + ridge, weighted @ (step / unit)) @ images
    return leap if (point.target - point.sweep.mass) @ (step + leap) >= 0 else -leap


def newton(dual: SemiDual, point: Point) -> Iterator[Point]:
    """Damped Newton steps, for the small epsilon at which the plan is nearly a tree and Sinkhorn crawls."""
    damping = min(1.0, point.error)
    while True:
        metric = np.sqrt(dual.metric(point))
        with _blas(len(metric)):
            links = dual.links(point)
        np.fill_diagonal(links, 0)
        hessian = (np.diag(links.sum(axis=1)) - links) / np.outer(metric, metric)
        gradient = (point.target - point.sweep.mass) / metric
        while True:
            with _blas(len(metric)):
                step = np.linalg.solve(hessian + damping * np.eye(len(metric)), gradient) / metric
            reached = dual.at(point.g + dual.geometry.epsilon * _reined(step, dual.sweeper.shares))
            if dual.gains(reached, point):
                break
            damping = min(8 * damping, 1e6)
            yield point
        point = reached
        damping = max(damping / 4, 1e-14)
        yield point


def _reined(step: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Columns without weight move little further than the others. No loss would check their steps, of up to 1e40."""
    weightless = np.flatnonzero(shares == 0)
    others = np.delete(step, weightless)
    step[weightless] = step[weightless].clip(others.min() - _FIRST_LEAP, others.max() + _FIRST_LEAP)
    return step


def _blas(columns: int) -> AbstractContextManager:
    """On small matrices, BLAS threads only spin against the sweeps' own."""
    return one_blas_thread() if columns < 1024 else nullcontext()
