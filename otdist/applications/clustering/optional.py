"""The estimator, or a stand-in that asks for scikit-learn, so that `from otdist import *` works without it."""

from typing import Any

try:
    from .estimator import SinkhornKMeans as SinkhornKMeans
except ImportError:

    class SinkhornKMeans:  # type: ignore[no-redef]
        """`sinkhorn_kmeans` as an estimator, once scikit-learn is installed."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            raise ImportError(
                "SinkhornKMeans needs scikit-learn 1.6 or later: install otdist's `sklearn` extra"
            )
