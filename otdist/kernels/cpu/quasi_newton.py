"""The memory and the direction of L-BFGS."""

import numpy as np

from .compiled import inline, summing


@inline
def _dot(x: np.ndarray, y: np.ndarray) -> float:
    result = 0.0
    for k in range(len(x)):
        result += x[k] * y[k]
    return result


@inline
def _add(x: np.ndarray, factor: float, y: np.ndarray) -> None:
    for k in range(len(x)):
        x[k] += factor * y[k]


@summing
def remember(
    x: np.ndarray,
    next_x: np.ndarray,
    gradient: np.ndarray,
    next_gradient: np.ndarray,
    move: np.ndarray,
    change: np.ndarray,
) -> bool:
    """Write a step's move and change of gradient, scaled so that their product is 1. False if it is not positive."""
    for k in range(len(x)):
        move[k] = next_x[k] - x[k]
        change[k] = next_gradient[k] - gradient[k]
    product = _dot(move, change)
    scale = 1 / np.sqrt(product)
    for k in range(len(x)):
        move[k] = scale * move[k]
        change[k] = scale * change[k]
    return product > 0


@summing
def direction(
    gradient: np.ndarray, curvature: np.ndarray, moves: np.ndarray, changes: np.ndarray, steps: int
) -> np.ndarray:
    """Nocedal's two loops, from the diagonal `curvature`. Step k is remembered in row k modulo the memory."""
    way = np.zeros(len(gradient))
    memory = len(moves)
    _add(way, -1.0, gradient)
    weights = np.empty(memory)
    oldest = max(0, steps - memory)
    for step in range(steps - 1, oldest - 1, -1):
        weights[step % memory] = _dot(moves[step % memory], way)
        _add(way, -weights[step % memory], changes[step % memory])
    scale = np.float64(steps == 0)
    last = changes[(steps + memory - 1) % memory]
    if steps:
        for k in range(len(way)):
            scale += last[k] * last[k] / curvature[k]
    for k in range(len(way)):
        way[k] /= scale * curvature[k]
    for step in range(oldest, steps):
        _add(way, weights[step % memory] - _dot(changes[step % memory], way), moves[step % memory])
    return way
