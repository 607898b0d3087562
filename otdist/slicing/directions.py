"""Random unit directions."""

from typing import Any

import numpy as np

from ..errors import InputError


def _independent(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((slices, dimensions))


def _orthogonal(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    block = min(slices, dimensions)
    q, r = np.linalg.qr(rng.standard_normal((-(-slices // block), dimensions, block)))
    # Without the signs of R's diagonal, Q is not uniformly distributed.
    haar = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]
    return haar.transpose(0, 2, 1).reshape(-1, dimensions)[:slices]


def _spread(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Orthogonal directions pushed apart, so that few of them stand well for all."""
    axes = _orthogonal(slices, dimensions, rng)
    for _ in range(_SPREADING_STEPS if slices > dimensions > 1 else 0):
        cosines = axes @ axes.T
        np.fill_diagonal(cosines, 0)
        squares = cosines * cosines
        # Gradient descent on the sum of cosine**4, at a step size that its curvature allows.
        push = (squares * cosines) @ axes
        push -= axes * np.sum(push * axes, axis=1, keepdims=True)
        axes -= push * (dimensions / (4 * squares.sum(axis=1).max() + dimensions))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return axes


_SPREADING_STEPS = 40
_KINDS = {"independent": _independent, "orthogonal": _orthogonal, "spread": _spread}


def choose_directions(directions: Any, slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Unit directions (slices, d): drawn, if `directions` names a kind, or else the given array normalised."""
    if isinstance(directions, str):
        if directions not in _KINDS:
            raise InputError(f"directions must be an array or one of {', '.join(_KINDS)}, not {directions!r}")
        directions = _KINDS[directions](slices, dimensions, rng)
    axes = np.array(directions, np.float64, order="C")
    if axes.ndim != 2 or not len(axes) or axes.shape[1] != dimensions:
        raise InputError(f"directions must have shape (slices, {dimensions}), not {axes.shape}")
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    if not np.all(np.isfinite(lengths) & (lengths > 0)):
        raise InputError("every direction must be finite and not zero")
    return axes / lengths
