"""The estimators, or stand-ins that ask for scikit-learn, so that `from otdist import *` works without it."""

from typing import Any

try:
    from .kmeans import SinkhornKMeans as SinkhornKMeans
    from .transport import SinkhornTransport as SinkhornTransport
except ImportError:

    class _Missing:
        def __init__(self, *arguments: Any, **options: Any) -> None:
            raise ImportError(
                f"{type(self).__name__} needs scikit-learn 1.6 or later: install otdist's `sklearn` extra"
            )

    class SinkhornKMeans(_Missing):  # type: ignore[no-redef]
        """`sinkhorn_kmeans` as an estimator, once scikit-learn is installed."""

    class SinkhornTransport(_Missing):  # type: ignore[no-redef]
        """`sinkhorn`'s map as a transformer, once scikit-learn is installed."""
