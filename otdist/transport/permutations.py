"""Permutations from matrices of scores: the best one, a soft one and random ones (Mena et al., ICLR 2018)."""

import warnings
from typing import Any

import numpy as np

from ..arguments import number, whole
from ..errors import ConvergenceWarning, InputError
from ..execution.executor import split_over_threads
from ..kernels.cpu.balancing import balance, level
from ..points.conversion import as_array
from ..randomness import stream

TOLERANCE = 1e-6
MAX_ITERATIONS = 10_000
# Logits that span more than this are quicker to balance from their best matching than from nothing.
_STEEP = 30.0
# Leaves room for sums of scores along a path through the matrix.
_LARGEST_SCORE = 1e300


def matching(scores: Any) -> np.ndarray:
    """The permutation matrix P with the largest `<P, scores>`, for each matrix of scores (Kuhn, 1955).

    Args:
        scores: Square matrices (..., n, n). A score of -inf forbids its pair.

    Returns:
        Matrices of 0 and 1, in float32 if the scores are and else in float64. `argmax(-1)` gives each row's column.

    Examples:
        >>> matching([[1, 5], [2, 3]])
        array([[0., 1.],
               [1., 0.]])
    """
    scores = _checked(scores)
    return _hard(scores).astype(scores.dtype, copy=False)


def sinkhorn_operator(
    scores: Any,
    *,
    temperature: float = 1.0,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> np.ndarray:
    """exp(scores / temperature), with rows and columns scaled to sum to 1.

    It tends to `matching` as it cools (Mena et al., ICLR 2018). Any positive temperature works.

    Args:
        scores: Square matrices (..., n, n). A score of -inf forbids its pair.
        temperature: In the units of the scores.
        tolerance: How far a column's sum may be from 1. Rows are exact.
        max_iterations: Where a matrix is given up, with a `ConvergenceWarning`.

    Returns:
        Matrices of the same shape, in float32 if the scores are and else in float64.

    Examples:
        >>> sinkhorn_operator(np.log([[3, 1], [1, 3]])).round(2)
        array([[0.75, 0.25],
               [0.25, 0.75]])
    """
    scores = _checked(scores)
    return _soft(scores, temperature, tolerance, max_iterations).astype(scores.dtype, copy=False)


def gumbel_sinkhorn(
    scores: Any,
    *,
    temperature: float = 1.0,
    noise: float = 1.0,
    samples: int | None = None,
    hard: bool = False,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> np.ndarray:
    """Random soft permutations: `sinkhorn_operator` of the scores plus Gumbel noise (Mena et al., ICLR 2018).

    Args:
        noise: The scale of the noise.
        samples: If given, this many draws of each matrix, along a new first axis.
        hard: Take the `matching` of the same noisy scores, which no temperature affects.
        seed: Decides the noise.
        scores, temperature, tolerance, max_iterations: As for `sinkhorn_operator`.

    Returns:
        Matrices (..., n, n), or (samples, ..., n, n), whose rows and columns sum to 1.

    Examples:
        >>> gumbel_sinkhorn(100 * np.eye(3), samples=2, hard=True).argmax(-1)
        array([[0, 1, 2],
               [0, 1, 2]])
    """
    scores = _checked(scores)
    noisy = _checked(scores + gumbel_noise(scores.shape, noise, samples, seed))
    drawn = _hard(noisy) if hard else _soft(noisy, temperature, tolerance, max_iterations)
    return drawn.astype(scores.dtype, copy=False)


def gumbel_noise(shape: tuple[int, ...], noise: float, samples: int | None, seed: int) -> np.ndarray:
    shape = shape if samples is None else (whole("samples", samples), *shape)
    return stream(seed, "Gumbel noise").gumbel(scale=number("noise", noise), size=shape)


def _checked(values: Any) -> np.ndarray:
    scores = as_array(values, "scores")
    if scores.ndim < 2 or scores.shape[-1] != scores.shape[-2] or not scores.shape[-1]:
        raise InputError(
            f"scores must be square matrices (..., n, n) with n from 1, not {scores.shape}; "
            "to leave some rows or columns unmatched, pad the shorter side with zeros"
        )
    scores = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
    if not (usable := (np.abs(scores) <= np.float64(_LARGEST_SCORE)) | (scores == -np.inf)).all():
        place = tuple(np.argwhere(~usable)[0].tolist())
        raise InputError(
            f"scores has {scores[place]} at {place}; a score must be within {_LARGEST_SCORE:g} of 0, "
            "or -inf to forbid its pair"
        )
    return scores


def _name(index: int, shape: tuple[int, ...]) -> str:
    place = ", ".join(map(str, np.unravel_index(index, shape[:-2])))
    return f"scores[{place}]" if place else "scores"


def _partners(stack: np.ndarray, chosen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each row's column in the best matching of the `chosen` matrices."""
    from scipy.optimize import linear_sum_assignment

    partners = np.empty((len(chosen), shape[-1]), np.int64)
    for row, index in enumerate(chosen.tolist()):
        try:
            partners[row] = linear_sum_assignment(stack[index], maximize=True)[1]
        except ValueError:
            raise InputError(f"every permutation uses a pair that {_name(index, shape)} forbids") from None
    return partners


def _hard(scores: np.ndarray) -> np.ndarray:
    stack = scores.reshape(-1, *scores.shape[-2:])
    partners = _partners(stack, np.arange(len(stack)), scores.shape)
    return (partners[..., None] == np.arange(scores.shape[-1])).reshape(scores.shape)


def _logits(scores: np.ndarray, temperature: float) -> np.ndarray:
    """(batch, n, n), at most 0, and shifted by rows and columns so that a whole permutation is not far below."""
    stack = np.array(scores, np.float64, order="C").reshape(-1, *scores.shape[-2:])
    steep = np.flatnonzero(stack.min(axis=(1, 2)) / _STEEP <= stack.max(axis=(1, 2)) / _STEEP - temperature)
    if steep.size:
        levelled = stack[steep]
        level(levelled, _partners(stack, steep, scores.shape))
        stack[steep] = levelled
    stack -= stack.max(axis=2, keepdims=True)
    with np.errstate(over="ignore"):
        return np.divide(stack, temperature, out=stack)


def _soft(scores: np.ndarray, temperature: float, tolerance: float, max_iterations: int) -> np.ndarray:
    limits = number("tolerance", tolerance, strictly=True), whole("max_iterations", max_iterations)
    logits = _logits(scores, number("temperature", temperature, strictly=True))
    plans = np.empty_like(logits)
    errors = np.empty(len(logits))
    if len(logits):
        split_over_threads(
            lambda part: balance(logits[part], *limits, plans[part], errors[part]),
            len(logits),
            work=50 * logits.size,
        )
    if (failed := np.flatnonzero(~(errors <= tolerance))).size:
        message = (
            f"the Sinkhorn operator did not converge on {len(failed):,} of {len(errors):,} matrices, first "
            f"{_name(failed[0], scores.shape)}: a column's sum is {errors.max():.2g} from 1; raise max_iterations, "
            "the tolerance or the temperature"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return plans.reshape(scores.shape)
