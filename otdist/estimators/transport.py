"""Domain adaptation as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..points.cloud import as_cloud, lined_up
from ..randomness import stream
from ..rows.source import MemorySource
from ..transport.sinkhorn.api import MAX_ITERATIONS, sinkhorn

_FLOATS = [np.float64, np.float32]
_NORMAL_ROWS = 1024


class SinkhornTransport(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Carries rows to the domain of `target`, by the map of the entropic plan from the rows that it was fitted to.

    Rows that it has not seen go by the same map (Pooladian and Niles-Weed, 2021). After `fit`, `result_` is the plan.

    Args:
        target: Points (m, d) of any kind that `sinkhorn` takes. By default, 1,024 fixed draws of a standard normal.
        epsilon, cost, relax, mass, device: As for `sinkhorn`.
        tol, max_iter: Its `tolerance` and `max_iterations`.

    Examples:
        >>> carrier = SinkhornTransport([[10.0], [20.0]], epsilon=0.1).fit([[0.0], [1.0]])
        >>> carrier.transform([[0.1], [0.9]]).round()
        array([[10.],
               [20.]])
    """

    def __init__(
        self,
        target: Any = None,
        *,
        epsilon: float | None = None,
        cost: str = "sqeuclidean",
        relax: Any = None,
        mass: float | None = None,
        tol: float = 1e-4,
        max_iter: int = MAX_ITERATIONS,
        device: str = "cpu",
    ) -> None:
        self.target = target
        self.epsilon = epsilon
        self.cost = cost
        self.relax = relax
        self.mass = mass
        self.tol = tol
        self.max_iter = max_iter
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        x = validate_data(self, X, dtype=_FLOATS)
        source = MemorySource(x, tuple(getattr(self, "feature_names_in_", ())) or None)
        target = self.target
        if target is None:
            target = stream(0, "normal target").standard_normal((_NORMAL_ROWS, x.shape[1]))
        self.result_ = sinkhorn(
            source,
            lined_up(as_cloud(target, None, ("target", "b")), source, "X").points,
            epsilon=self.epsilon,
            cost=self.cost,
            relax=self.relax,
            mass=self.mass,
            tolerance=self.tol,
            max_iterations=self.max_iter,
            device=self.device,
        )
        self.n_iter_ = self.result_.iterations
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.result_.transform(validate_data(self, X, dtype=_FLOATS, reset=False)))
