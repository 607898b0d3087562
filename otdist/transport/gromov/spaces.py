"""A cloud as this problem sees it: free of its place, its orientation and its unit.

A row's *features* are 1, its squared distance from the mean, and its coordinates along the principal axes. Squared
distances are bilinear in them, so any sum over pairs of rows follows from the features' moments.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import by_weight, even_marks, positions_at
from ...points.cloud import Cloud, Validator, block_shares, subsample_of, weighing
from ...points.conversion import as_floats
from ...randomness import row_key
from ...rows.source import DerivedSource, MemorySource, locations_of
from ..epsilon import PROBE

MAX_WIDTH = 4096
SQUARE = 1
AXES = slice(2, None)
_POOL_ROWS = 2**17
_SEARCHED_AXES = 32
# A squared distance from the median, as a multiple of its upper quartile.
_OUTLYING = 50
# An axis with less than this share of the largest variance is a rounding error of the covariance.
_NO_VARIANCE = 1e-15
# Between these, fourth powers of distances keep all their digits.
_RADII = 1e-70, 1e70


@dataclass(frozen=True, eq=False)
class Space:
    cloud: Cloud
    """Its points are the features."""
    moments: np.ndarray
    """The mean of the features' outer products."""

    @classmethod
    def of(cls, features: np.ndarray, weights: np.ndarray | None) -> "Space":
        cloud = Cloud.of(features, weights)
        return cls(cloud, (features.T * cloud.shares()) @ features)

    def __len__(self) -> int:
        return len(self.cloud)

    @property
    def covariance(self) -> np.ndarray:
        return self.moments[AXES, AXES]

    @property
    def spread(self) -> float:
        """The standard deviation of the squared distance between two random rows."""
        variance = self.moments[SQUARE, SQUARE] - self.moments[0, SQUARE] ** 2
        return float(np.sqrt(2 * max(variance, 0) + 4 * np.sum(self.covariance**2)))

    @property
    def ordinary_share(self) -> float:
        """The spread without the outlying rows, as a share of the spread with them."""
        features, shares = self.cloud.points.read(), self.cloud.shares()
        squares = np.square(features[:, AXES] - np.median(features[shares > 0, AXES], axis=0)).sum(axis=1)
        kept = squares <= _OUTLYING * np.quantile(squares, 0.75, weights=shares, method="inverted_cdf")
        if kept.all() or not self.spread:
            return 1.0
        return min(1.0, _centred(features[kept], shares[kept]).spread / self.spread) or 1.0

    def thinned(self, rows: int) -> "Space":
        """`rows` rows at even steps of weight from the centre outward, so that congruent clouds give the same ones."""
        if len(self) <= rows:
            return self
        features = self.cloud.points.read()
        order = np.argsort(features[:, SQUARE], kind="stable")
        return _centred(features[positions_at(even_marks(rows), self.cloud.shares(), order)], None)


def mean_product(moments: np.ndarray) -> float:
    """The sum of |x_i - x_k|^2 |y_j - y_l|^2 P_ij P_kl, from P's mean of the features of x times those of y."""
    squares = moments[0, 0] * moments[SQUARE, SQUARE] + moments[0, SQUARE] * moments[SQUARE, 0]
    mixed = moments[0, AXES] @ moments[SQUARE, AXES] + moments[AXES, 0] @ moments[AXES, SQUARE]
    return float(2 * squares - 4 * mixed + 4 * np.sum(moments[AXES, AXES] ** 2))


@dataclass(frozen=True, eq=False)
class Side:
    """One of the caller's clouds."""

    given: Cloud
    radius: float
    """The root mean square distance from the mean, which is the features' unit; 0 for a single point."""
    whole: Space
    pool: Space
    """In memory: all the rows or a subsample, along the leading axes."""

    @classmethod
    def of(cls, cloud: Cloud, seed: int, executor: Executor) -> "Side":
        is_small = len(cloud) * (cloud.points.width + 2) <= values_in_memory()
        if is_small:
            # A copy, so that the result stays true if the caller goes on to change the array.
            points, weights = cloud.load()
            copy = MemorySource(points.copy(), locations=locations_of(cloud.sources))
            cloud = replace(Cloud.of(points, weights), points=copy, roles=cloud.roles)
            executor = executor.local()
        cloud, centre, covariance = _mean_and_covariance(cloud, executor)
        radius = float(np.sqrt(np.trace(covariance)))
        if not (radius == 0 or _RADII[0] < radius < _RADII[1]):
            raise InputError(
                f"the fourth powers of distances in {cloud.roles[0]} are out of range; rescale it"
            )
        variances, axes = np.linalg.eigh(covariance)
        rank = max(1, int(np.sum(variances > _NO_VARIANCE * variances[-1])))
        describe = partial(_features, centre, axes[:, ::-1][:, :rank] / (radius or 1))
        features = DerivedSource(describe, [cloud.points], 2 + rank)
        loaded = MemorySource(features.read(), locations=features.locations) if is_small else features
        described = replace(cloud, points=loaded)
        (moments,) = run(
            Rows(executor, *described.sources), Fold("adding moments", partial(_outer, cloud.total))
        )
        return cls(cloud, radius, Space(described, moments), _pool(described, seed, executor))


def _mean_and_covariance(cloud: Cloud, executor: Executor) -> tuple[Cloud, np.ndarray, np.ndarray]:
    """With the cloud, now checked. The mean is in two parts, since one number loses digits at a large offset."""
    rows = Rows(executor, *cloud.sources)
    origin = np.median(cloud.glimpse(PROBE), axis=0).astype(np.float64)
    totals, sums = run(
        rows, weighing(cloud, "check rows"), Fold("adding rows", partial(_sum, cloud.validator, origin))
    )
    centre = np.array([origin, sums / totals[-1]])
    (covariance,) = run(rows, Fold("adding moments", partial(_scatter, centre, totals[-1])))
    return replace(cloud, total=totals[-1]), centre, covariance


def _sum(
    validator: Validator, origin: np.ndarray, start: int, x: np.ndarray, *weights: np.ndarray
) -> np.ndarray:
    validator.check_points(start, x)
    with np.errstate(over="ignore", invalid="ignore"):
        return block_shares(1, x, *weights) @ (x - origin)


def _scatter(centre: np.ndarray, total: float, start: int, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return _outer(total, start, x - centre[0] - centre[1], *weights)


def _outer(total: float, start: int, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
    return (x.T * block_shares(total, x, *weights)) @ x


def _features(centre: np.ndarray, axes: np.ndarray, x: np.ndarray) -> np.ndarray:
    coordinates = (as_floats(x) - centre[0] - centre[1]) @ axes
    return np.column_stack([np.ones(len(x)), np.einsum("ij,ij->i", coordinates, coordinates), coordinates])


def _pool(cloud: Cloud, seed: int, executor: Executor) -> Space:
    size = max(PROBE, min(_POOL_ROWS, values_in_memory() // cloud.points.width))
    if len(cloud) <= size:
        features, weights = cloud.points.read(), cloud.load_weights()
    else:
        some = subsample_of(cloud, by_weight(row_key(seed, "gromov pool"), size / len(cloud)), executor)
        features, *kept = some.values
        weights = (kept[0] if kept else 1) / some.chances
    return _centred(features[:, : 2 + _SEARCHED_AXES], weights)


def _centred(features: np.ndarray, weights: np.ndarray | None) -> Space:
    features = features.copy()
    mean = np.average(features[:, AXES], axis=0, weights=weights)
    features[:, SQUARE] += mean @ mean - 2 * features[:, AXES] @ mean
    features[:, AXES] -= mean
    return Space.of(features, weights)
