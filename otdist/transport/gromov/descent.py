"""From one alignment down to a local optimum, by quasi-Newton steps that each solve a transport problem."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..sinkhorn.api import MAX_ITERATIONS
from ..sinkhorn.loop import Loop
from .lifting import Pair
from .spaces import AXES

_MEMORY = 8
# A transport problem is solved to this share of the last residual, and never more roughly than the next figure.
_ACCURACY = 0.25
_ROUGHEST = 0.02
# The longest step, as a share of the largest alignment.
_LONGEST = 0.3


class State(NamedTuple):
    """An alignment, and what its plan showed."""

    alignment: np.ndarray
    g: np.ndarray
    value: float
    """The objective, less a constant."""
    pull: np.ndarray
    """From the alignment to its plan's own. It is minus the value's gradient, over 16."""
    residual: float
    """The pull's length, as a share of the largest alignment."""
    error: float
    """What the plan's marginals are within."""


@dataclass
class Descent:
    pair: Pair
    epsilon: float
    tolerance: float
    max_iterations: int
    iterations: int = 0

    def run(self, alignment: np.ndarray, g: np.ndarray | None = None, residual: float = 1.0) -> State:
        state = self._at(self.pair.fitted(alignment), g, residual)
        moves: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        stride = 1.0
        while max(state.residual, state.error) > self.tolerance and self.iterations < self.max_iterations:
            is_plain = not moves and stride == 1
            step = _quasi_newton(moves, state.pull) if moves else stride * state.pull
            if not is_plain:
                step = step * min(1, _LONGEST * self.pair.reach / (np.linalg.norm(step) or 1))
            reached = self._at(state.alignment + step, state.g, state.residual)
            # A plain step never loses, but for the error of the two solves.
            if not is_plain and reached.value > state.value and reached.residual > state.residual / 2:
                moves.clear()
                stride = 1.0
                continue
            change = state.pull - reached.pull
            if np.vdot(step, change) > 0:
                moves.append((step, change))
                stride = 1.0
            else:
                # The slope steepens, as it does beside a saddle.
                moves.clear()
                stride = max(2 * stride, 2 * float(np.linalg.norm(step) / (np.linalg.norm(state.pull) or 1)))
            state = reached
        return state

    def _at(self, alignment: np.ndarray, g: np.ndarray | None, residual: float) -> State:
        self.iterations += 1
        goal = float(np.clip(_ACCURACY * residual, min(self.tolerance, _ROUGHEST) / 2, _ROUGHEST))
        # Lifted points are centred and near 1, so only epsilon and the goal decide whether float32 will do.
        is_single = goal * min(self.epsilon, self.pair.spread) > 1e-6 * self.pair.spread
        problem, offset = self.pair.lifted(alignment, np.float32 if is_single else np.float64)
        loop = Loop(problem, goal, MAX_ITERATIONS)
        geometry, point = loop.solve(self.epsilon, g)
        pull = self.pair.moments(loop, geometry, point.g)[AXES, AXES] - alignment
        residual = float(np.linalg.norm(pull)) / (self.pair.reach or 1)
        if point.error > goal:
            # Every later step would spend as many sweeps in vain.
            self.max_iterations = self.iterations
        return State(alignment, point.g, point.value + offset, pull, residual, point.error)


def _quasi_newton(moves: deque[tuple[np.ndarray, np.ndarray]], pull: np.ndarray) -> np.ndarray:
    """L-BFGS's step. Where the moves show nothing it is the plain one, which can never be too long."""
    step = pull.copy()
    shares = []
    for move, change in reversed(moves):
        shares.append(np.vdot(move, step) / np.vdot(move, change))
        step -= shares[-1] * change
    for (move, change), share in zip(moves, reversed(shares), strict=True):
        step += move * (share - np.vdot(change, step) / np.vdot(move, change))
    return step
