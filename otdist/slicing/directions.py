"""Random unit directions. Orthogonal and Hadamard ones follow Rowland et al., AISTATS 2019."""

from typing import Any

import numpy as np

from ..arguments import refuse_unused
from ..errors import InputError
from ..points.conversion import as_array

# In fewer dimensions these products take too few distinct values to pass for uniform.
_FEWEST_FOR_HADAMARD = 16
_SPREADING_STEPS = 40
_MOST_SPREAD = 2048
_DEFAULT_SLICES = 128


def _independent(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((slices, dimensions))


def _orthogonal(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    block = min(slices, dimensions)
    q, r = np.linalg.qr(rng.standard_normal((-(-slices // block), dimensions, block)))
    # Without the signs of R's diagonal, Q is not uniformly distributed.
    haar = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]
    return haar.transpose(0, 2, 1).reshape(-1, dimensions)[:slices]


def _hadamard(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of products of three Hadamard and random sign matrices, cut back from a power of two."""
    if dimensions < _FEWEST_FOR_HADAMARD:
        return _orthogonal(slices, dimensions, rng)
    size = block_size("hadamard", dimensions)
    blocks = []
    missing = slices
    while missing:
        rows = np.zeros((min(missing, size), size))
        rows[np.arange(len(rows)), rng.permutation(size)[: len(rows)]] = 1
        for signs in rng.choice([-1.0, 1.0], (3, size)):
            for half in 2 ** np.arange(size.bit_length() - 1):
                pairs = rows.reshape(len(rows), -1, 2, half)
                rows = np.stack([pairs[:, :, 0] + pairs[:, :, 1], pairs[:, :, 0] - pairs[:, :, 1]], axis=2)
            rows = rows.reshape(len(rows), size) * signs
        blocks.append(rows[rows[:, :dimensions].any(axis=1), :dimensions])
        missing -= len(blocks[-1])
    return np.concatenate(blocks)


def _spread(slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Orthogonal directions pushed apart, so that few of them stand well for all."""
    axes = _orthogonal(slices, dimensions, rng)
    for _ in range(_SPREADING_STEPS if _MOST_SPREAD >= slices > dimensions > 1 else 0):
        cosines = axes @ axes.T
        np.fill_diagonal(cosines, 0)
        squares = cosines * cosines
        # Gradient descent on the sum of cosine**4, at a step size that its curvature allows.
        push = (squares * cosines) @ axes
        push -= axes * np.sum(push * axes, axis=1, keepdims=True)
        axes -= push * (dimensions / (4 * squares.sum(axis=1).max() + dimensions))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return axes


_KINDS = {"independent": _independent, "orthogonal": _orthogonal, "hadamard": _hadamard, "spread": _spread}


def block_size(directions: Any, dimensions: int) -> int:
    """How many successive directions of this kind depend on one another."""
    if not isinstance(directions, str) or directions == "independent":
        return 1
    padded = directions == "hadamard" and dimensions >= _FEWEST_FOR_HADAMARD
    return 1 << (dimensions - 1).bit_length() if padded else dimensions


def check_slices(directions: Any, slices: int | None, default: int | None = _DEFAULT_SLICES) -> None:
    """Refuse a number of slices that an array of directions would overrule."""
    if not isinstance(directions, str) and len(shape := np.shape(directions)) == 2:
        refuse_unused(f"directions gives all {shape[0]:,} slices", slices=slices not in (default, shape[0]))


def choose_directions(directions: Any, slices: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Unit directions (slices, d): drawn, if `directions` names a kind, or else the given array normalised."""
    if isinstance(directions, str):
        if directions not in _KINDS:
            raise InputError(f"directions must be an array or one of {', '.join(_KINDS)}, not {directions!r}")
        directions = _KINDS[directions](slices, dimensions, rng)
    axes = np.array(as_array(directions, "directions"), np.float64, order="C")
    if axes.ndim != 2 or not len(axes) or axes.shape[1] != dimensions:
        raise InputError(f"directions must have shape (slices, {dimensions}), not {axes.shape}")
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    if not np.all(np.isfinite(lengths) & (lengths > 0)):
        raise InputError("every direction must be finite and not zero")
    return axes / lengths
