"""A rough map from x toward y, since rounds mend long-range errors slowly."""

import warnings
from dataclasses import dataclass

import numpy as np

from ...errors import ConvergenceWarning
from ...points.cloud import thinned
from ..geometry import Geometry, Target
from ..sinkhorn.api import sinkhorn
from .pairs import Pairs, record_type

_ANCHORS = 2048
_FITTED_ROWS = 8192
_TRIED_ROWS = 8192
_BLUR = 0.12
"""Epsilon, as a share of the two sides' variance."""
_WORTH_A_MAP = 0.998


@dataclass(frozen=True, eq=False)
class Guide:
    """Takes each side's mean and spread to the other's, and may then follow an entropic plan between samples."""

    means: np.ndarray
    stretch: float = 0.0
    """0 leaves the rows where they are."""
    plan: tuple[Geometry, Target] | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.plan is None:
            return x
        centred = ((x - self.means[0]) * self.stretch).astype(np.float32)
        return self.plan[0].mean_columns(centred, self.plan[1]) + self.means[1]


def choose_guide(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Guide:
    """From samples. Sides that are alike are better left as they are, so the map must prove itself."""
    means = np.array([side.mean(axis=0, dtype=np.float64) for side in (x, y)])
    spreads = [float(np.sqrt(side.var(axis=0, dtype=np.float64).sum())) for side in (x, y)]
    plain = Guide(means)
    if not all(1e-6 < each < 1e6 for each in spreads):
        return plain
    # Neither a shift nor a change of scale changes which matching is best.
    stretch = spreads[1] / spreads[0]
    rows = ((thinned(x, _FITTED_ROWS) - means[0]) * stretch).astype(np.float32)
    anchors = (thinned(y, _ANCHORS) - means[1]).astype(np.float32)
    epsilon = _BLUR * spreads[1] ** 2
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = sinkhorn(rows, anchors, epsilon=epsilon, tolerance=0.01, max_iterations=60)
    geometry = Geometry("sqeuclidean", np.zeros(x.shape[1]), epsilon, np.float32)
    target = geometry.target(anchors).shifted(geometry.rate * np.asarray(found.g), np.float32)
    mapped = Guide(means, stretch, (geometry, target))
    count = min(len(x), len(y), _TRIED_ROWS)
    costs = [_first_cost(each, thinned(x, count), thinned(y, count), rng) for each in (plain, mapped)]
    return mapped if costs[1] < _WORTH_A_MAP * costs[0] else plain


def _first_cost(guide: Guide, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> float:
    """Without the part that the gap between the means makes."""
    sides = np.zeros((2, len(x)), record_type(x.shape[1], np.float32))
    sides["mass"] = 1
    sides["x"] = x - guide.means[0], y - guide.means[1]
    sides["y"][0] = guide(x)
    pairs = Pairs.first("permutation", sides[0], sides[1], rng)
    pairs.improve(0, rng)
    return pairs.cost()
