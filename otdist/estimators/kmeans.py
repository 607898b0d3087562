"""Sinkhorn k-means as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from ..clustering.kmeans import sinkhorn_kmeans

_FLOATS = [np.float64, np.float32]


class SinkhornKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """`sinkhorn_kmeans` for rows in memory, under scikit-learn's names.

    After `fit`, it has `cluster_centers_`, `labels_`, `inertia_`, `n_iter_` and the whole `result_`. New rows are
    assigned one by one: by the softmax if `assign` is "softmax", and else by the Sinkhorn conditional.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> np.bincount(SinkhornKMeans(4).fit(x).labels_).tolist()
        [25, 25, 25, 25]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        assign: str = "balanced",
        epsilon: float | None = None,
        n_init: int = 1,
        tol: float = 1e-4,
        max_iter: int = 300,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.n_clusters = n_clusters
        self.assign = assign
        self.epsilon = epsilon
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        state = self.random_state
        self.result_ = result = sinkhorn_kmeans(
            validate_data(self, X, dtype=_FLOATS),
            self.n_clusters,
            seed=int(state)
            if isinstance(state, int | np.integer)
            else check_random_state(state).randint(2**31),
            assign=self.assign,
            epsilon=self.epsilon,
            starts=self.n_init,
            tolerance=self.tol,
            max_steps=self.max_iter,
            device=self.device,
        )
        self.cluster_centers_ = result.centroids
        self.labels_ = np.array(result.labels)
        self.inertia_ = result.inertia
        self.n_iter_ = result.steps
        self._n_features_out = self.n_clusters
        self._kind = "softmax" if self.assign == "softmax" else "sinkhorn"
        return self

    def predict(self, X: Any) -> np.ndarray:
        x = self._rows(X)
        return np.array(self.result_.predict(x, self._kind))

    def predict_proba(self, X: Any) -> np.ndarray:
        x = self._rows(X)
        return np.array(self.result_.conditional(x, self._kind))

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance from each centroid."""
        return cdist(self._rows(X), self.cluster_centers_)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the inertia of the labels that `predict` gives."""
        return -float(np.square(self._rows(X) - self.cluster_centers_[self.predict(X)]).sum())

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=_FLOATS, reset=False)
