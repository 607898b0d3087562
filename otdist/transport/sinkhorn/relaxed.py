"""The semi-duals of unbalanced and of partial transport, which the one loop climbs like the balanced one."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...kernels.cpu.softmin import Tilt
from ..gaps import ColumnTree, Misplaced
from .ascent import Point, SemiDual
from .relaxation import Relaxation

_LN_2 = float(np.log(2))
# Within so many doublings of 1, the tilted weights lose nothing to the kernels' floor and cap.
_NEAR_LEVEL = 20
_LEAST_MASS = 1e-300


@dataclass(frozen=True, eq=False)
class UnbalancedPoint(Point):
    row_value: float
    """The soft mean of the rows' potential. The columns' is the rest of `value`."""


@dataclass(frozen=True, eq=False)
class Unbalanced(SemiDual):
    """The plan is a mass times a plan of mass 1, and this is the semi-dual of the latter.

    Each side's mean potential becomes a soft mean, so the value does not change when g shifts. That takes the best
    common shift at every sweep (Sejourne et al., AISTATS 2022), and a large rho is as quick as a balanced problem.
    """

    relaxation: Relaxation
    latest: list[float] = field(default_factory=lambda: [0.0])
    """The last `row_value`, which the next sweep's is probably near."""

    @property
    def slope(self) -> float:
        return self.geometry.epsilon / (self.relaxation.rows + self.geometry.epsilon)

    @cached_property
    def softness(self) -> np.ndarray:
        """Epsilon over each column's rho. One without weight is held at its negligible share, lest it draw mass."""
        return np.where(self.sweeper.shares > 0, self.geometry.epsilon / self.relaxation.columns, 0)

    def at(self, g: np.ndarray) -> UnbalancedPoint:
        target = np.exp(self._demand(g)[1])
        g = g - target @ g
        rate = self.geometry.rate
        for _ in range(2):
            sweep = self.sweeper(self.geometry, g, Tilt(self.slope, -rate * self.latest[0]))
            if not self.slope:
                self.latest[0] = sweep.mean_f
                break
            log_sent = np.log1p(sweep.growth) / _LN_2 if abs(sweep.growth) < 0.5 else sweep.log_sent
            self.latest[0] -= float(log_sent / (self.slope * rate))
            if abs(sweep.log_sent) <= _NEAR_LEVEL:
                break
        total = sweep.mass.sum() if self.slope else 1
        sweep = sweep._replace(
            mass=sweep.mass / total,
            echo=sweep.echo / total,
            cost=float(sweep.cost / total),
            skipped=float(sweep.skipped / total),
        )
        error = sweep.error(target)
        return UnbalancedPoint(g, sweep, self.latest[0] + self._demand(g)[0], error, target, self.latest[0])

    def tilt(self, point: Point) -> Tilt:
        assert isinstance(point, UnbalancedPoint)
        return Tilt(self.slope, -self.geometry.rate * point.row_value)

    def refined(self, point: Point, owners: np.ndarray, rises: np.ndarray) -> np.ndarray:
        return point.g[owners] + rises / (1 + self.softness[owners])

    def _demand(self, g: np.ndarray) -> tuple[float, np.ndarray]:
        """The soft mean of `g`, and the logarithm of the mass that each column asks for there."""
        log_target = np.log(self.target)
        if (rho := self.relaxation.columns) == np.inf:
            return float(self.target @ g), log_target
        free = self.sweeper.shares > 0
        least = g[free].min()
        exponents = (least - g[free]) / rho
        growth = self.target[free] @ np.expm1(exponents)
        log_sum = np.log1p(growth) if growth > -0.5 else np.logaddexp.reduce(log_target[free] + exponents)
        log_target[free] += exponents - log_sum
        return float(least - rho * log_sum + self.target[~free] @ g[~free]), log_target

    def misplaced(self, point: Point, tree: ColumnTree) -> Misplaced:
        """Across a gap that is far wider than rho, mass is dropped and made afresh."""
        found = super().misplaced(point, tree)
        return found._replace(
            lengths=np.minimum(found.lengths, self.relaxation.rows + self.relaxation.columns)
        )

    def sinkhorn_step(self, point: Point) -> np.ndarray:
        shortfall = self._demand(point.g)[1] - np.log(np.maximum(point.sweep.mass, 1e-320))
        return self.geometry.epsilon * shortfall / (1 + self.softness)

    def curvature(self, point: Point) -> np.ndarray:
        return (super().curvature(point) + self.softness) / (1 + self.softness)

    def metric(self, point: Point) -> np.ndarray:
        return np.maximum(np.maximum(point.target, point.sweep.mass), 2.0**-200)

    def sent(self, point: Point, shares: np.ndarray, log_sums: np.ndarray) -> np.ndarray:
        return shares * np.exp2(np.clip(self.tilt(point).exponents(log_sums), -300, 1000))

    def links(self, point: Point) -> np.ndarray:
        mass = point.sweep.mass
        asked = point.target * np.sqrt(self.softness)
        return (
            (1 - self.slope) * super().links(point)
            + self.slope * np.outer(mass, mass)
            + np.outer(asked, asked)
        )


@dataclass(frozen=True, eq=False)
class PartialPoint(Point):
    received: np.ndarray
    """What each column has from the real rows."""


@dataclass(frozen=True, eq=False)
class Partial(SemiDual):
    """The balanced problem with one more row and one more column, which hold the mass that stays.

    Both are free to reach, but not from each other. The last entry of `g` is that column's, and masses are shares of
    all that there then is.
    """

    share: float

    @classmethod
    def extended(cls, shares: np.ndarray, share: float) -> np.ndarray:
        return np.append(shares, 1 - share) / (2 - share)

    def at(self, g: np.ndarray) -> PartialPoint:
        # The kernels round least when the real columns' potential is small.
        g = g - np.average(g[:-1], weights=self.target[:-1])
        sweep = self.sweeper(self.geometry, g[:-1], Tilt(1.0, float(self.geometry.rate * g[-1]), True))
        log_sum, kept = self._kept_by_columns(g)
        stays = 1 - self.share
        whole = 2 - self.share
        mass = np.append(sweep.mass + stays * kept, -sweep.growth) / whole
        echo = np.append(sweep.echo + stays * kept**2, 0) / whole
        value = (sweep.mean_f - stays * self.geometry.epsilon * log_sum) / whole + self.target @ g
        extended = sweep._replace(mass=mass, echo=echo, skipped=sweep.skipped / whole)
        error = extended.error(self.target) * whole / self.share
        return PartialPoint(g, extended, float(value), error, self.target, sweep.mass)

    def tilt(self, point: Point) -> Tilt:
        return Tilt(1.0, float(self.geometry.rate * point.g[-1]), True)

    def refined(self, point: Point, owners: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """Only what a column has from the real rows depends on where it lies."""
        assert isinstance(point, PartialPoint)
        kept = (1 - self.share) * self._kept_by_columns(point.g)[1]
        real, added = (np.log(np.maximum(each, _LEAST_MASS))[owners] for each in (point.received, kept))
        growth = np.logaddexp(real - rises / self.geometry.epsilon, added) - np.logaddexp(real, added)
        return np.append(point.g[owners] - self.geometry.epsilon * growth, point.g[-1])

    def _kept_by_columns(self, g: np.ndarray) -> tuple[float, np.ndarray]:
        """The added row's log-sum, and how it shares its mass."""
        logits = g[:-1] / self.geometry.epsilon + np.log(self.sweeper.floored_shares(self.geometry))
        powers = np.exp(logits - logits.max())
        return float(logits.max() + np.log(powers.sum())), powers / powers.sum()

    def misplaced(self, point: Point, tree: ColumnTree) -> Misplaced:
        """The added row reaches every column for nothing, so what it sends need cross no gap."""
        assert isinstance(point, PartialPoint)
        mass, target = (each[:-1] * (2 - self.share) for each in (point.sweep.mass, point.target))
        return tree.misplaced(mass - target, spare=mass - point.received)

    def scaled_step(self, point: Point) -> np.ndarray:
        """Sinkhorn's step would hardly move the added column when nearly all stays, so it goes by the odds."""
        step = super().scaled_step(point)
        moved = max(2**point.sweep.log_sent, _LEAST_MASS)
        # The real columns' own steps already answer a shortfall in proportion to the share.
        step[-1] += (1 - self.share) * self.geometry.epsilon * np.clip(np.log(moved / self.share), -30, 30)
        return step

    def row_logits(self, point: Point, logits: np.ndarray) -> np.ndarray:
        return np.column_stack([logits, np.full(len(logits), self.geometry.rate * point.g[-1])])

    def links(self, point: Point) -> np.ndarray:
        kept = np.append(self._kept_by_columns(point.g)[1], 0)
        return (super().links(point) + (1 - self.share) * np.outer(kept, kept)) / (2 - self.share)
