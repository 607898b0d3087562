"""How far a sample's features are from the auditor's reference, whose rows come in random order."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

from otdist.transport import network_simplex

_MOST_ROWS = 2000


def rejects(sample: np.ndarray, reference: np.ndarray) -> float:
    """1 if the Kolmogorov-Smirnov test tells them apart at the 5% level, and otherwise 0."""
    return float(ks_2samp(sample[:, 0], reference[:, 0]).pvalue < 0.05)


def transport_cost(sample: np.ndarray, reference: np.ndarray) -> float:
    """Exact transport at the squared distance, with no root taken. A large reference is cut to the sample's size."""
    if len(reference) > _MOST_ROWS:
        reference = reference[: len(sample)]
    masses = [np.full(len(side), 1 / len(side)) for side in (sample, reference)]
    return network_simplex(masses[0], masses[1], cdist(sample, reference, "sqeuclidean")).cost
