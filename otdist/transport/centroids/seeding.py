"""The first centroids, and how far rows usually lie from them."""

import numpy as np

_ROWS_A_CLUSTER = 32
_LEAST_ROWS = 2048


def seed_centroids(x: np.ndarray, k: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Greedy k-means++ on some of the rows. Also the median squared distance of the others from a seed, or 0."""
    chosen = rng.choice(len(x), min(len(x), max(_LEAST_ROWS, _ROWS_A_CLUSTER * k)), replace=False)
    rows = x[chosen].astype(np.float64)
    centred = rows - np.median(rows, axis=0)
    squares = np.einsum("ij,ij->i", centred, centred)
    lines = np.ascontiguousarray(-2 * centred.T)

    def distances(seeds: np.ndarray) -> np.ndarray:
        found = centred[seeds] @ lines
        found += squares
        found += squares[seeds, None]
        return found

    seeds = np.arange(k)
    trials = 2 * (2 + int(np.log(k)))
    nearest = np.maximum(distances(seeds[:1])[0], 0)
    rounding = 1e-12 * squares
    for index in range(1, k):
        # With fewer distinct rows than clusters, the other seeds stay the random rows that they are.
        if (nearest <= rounding).all():
            break
        running = nearest.cumsum()
        candidates = np.searchsorted(running, rng.random(trials) * running[-1])
        outcomes = np.minimum(distances(candidates), nearest)
        best = outcomes.sum(axis=1).argmin()
        seeds[index] = candidates[best]
        nearest = np.maximum(outcomes[best], 0)
    apart = nearest[nearest > rounding]
    return rows[seeds], float(np.median(apart)) if apart.size else 0.0
