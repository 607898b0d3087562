"""A rough map from x toward y, since rounds mend long-range errors slowly."""

import warnings
from dataclasses import dataclass

import numpy as np

from ...errors import ConvergenceWarning
from ...execution.subsample import thinned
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
class RoughMap:
    """Takes x's mean and spread to y's, and then follows an entropic plan between samples."""

    means: np.ndarray
    stretch: float
    geometry: Geometry
    target: Target

    def __call__(self, x: np.ndarray) -> np.ndarray:
        centred = ((x - self.means[0]) * self.stretch).astype(np.float32)
        return self.geometry.mean_columns(centred, self.target) + self.means[1]


def fit_rough_map(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> RoughMap | None:
    """Fit a map between two samples. None if it does not lower a trial matching's cost, as with alike sides."""
    means = np.array([side.mean(axis=0, dtype=np.float64) for side in (x, y)])
    spreads = [float(np.sqrt(side.var(axis=0, dtype=np.float64).sum())) for side in (x, y)]
    if not all(1e-6 < each < 1e6 for each in spreads):
        return None
    # Neither a shift nor a change of scale changes which matching is best.
    stretch = spreads[1] / spreads[0]
    rows = ((thinned(x, _FITTED_ROWS) - means[0]) * stretch).astype(np.float32)
    anchors = (thinned(y, _ANCHORS) - means[1]).astype(np.float32)
    epsilon = _BLUR * spreads[1] ** 2
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = sinkhorn(rows, anchors, epsilon=epsilon, tolerance=0.01, max_iterations=60)
    geometry = Geometry("sqeuclidean", np.zeros(x.shape[1]), epsilon, np.float32)
    target = geometry.target(anchors).shifted(geometry.rate * np.asarray(found.g), np.float32)
    rough_map = RoughMap(means, stretch, geometry, target)
    count = min(len(x), len(y), _TRIED_ROWS)
    x, y = thinned(x, count), thinned(y, count)
    plain, mapped = (_first_cost(x - means[0], y - means[1], each, rng) for each in (x, rough_map(x)))
    return rough_map if mapped < _WORTH_A_MAP * plain else None


def _first_cost(x: np.ndarray, y: np.ndarray, mapped_x: np.ndarray, rng: np.random.Generator) -> float:
    """The cost after one round, when x starts out paired as if it lay at `mapped_x`.

    The sides are centred, because the gap between their means would add the same to any cost.
    """
    sides = np.zeros((2, len(x)), record_type(x.shape[1], np.float32))
    sides["mass"] = 1
    sides["x"] = x, y
    sides["y"][0] = mapped_x
    pairs = Pairs.first("permutation", sides[0], sides[1], rng)
    pairs.improve(0, rng)
    return pairs.cost()
