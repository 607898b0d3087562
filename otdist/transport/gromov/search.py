"""Choose among local optima: try many starts on a few rows, and carry the best to more rows and a smaller epsilon."""

from collections.abc import Iterator
from itertools import count, islice, product

import numpy as np

from ...execution.executor import Executor
from ...kernels.cpu.annealing import early_stages
from ..epsilon import EASY_SHARE
from .descent import Descent, State
from .lifting import Pair
from .spaces import AXES, SQUARE, Side, Space

_FIRST_ROWS = 128
_GROWTH = 4
_FLIPPED_AXES = 3
_TOLERANCE = 3e-3
_ITERATIONS = 20
# After the first round, so many alignments are kept, or as many as have the next figure's pairs between them.
_KEPT = 4
_PAIRS_A_ROUND = 2**25
# Alignments that differ by less than this share of the largest lead to one optimum.
_ALIKE = 0.05


def best_start(
    rows: Side, columns: Side, whole: Pair, epsilon: float, starts: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None, float]:
    """An alignment near the best optimum found, with its potential and residual if it was tried on all rows."""
    pool = Pair(rows.pool, columns.pool, whole.executor.local())
    alignments = list(islice(_starts(pool, rng), starts))
    # A small epsilon makes local optima of single rows, and a subsample's are not the whole's.
    smooth = max(epsilon, EASY_SHARE * whole.spread)
    for pair in _subsamples(rows.pool, columns.pool, pool.executor):
        alignments = _affordable(alignments, pair) if len(pair.rows) > _FIRST_ROWS else alignments
        alignments = [state.alignment for state in _ranked(pair, smooth, alignments)]
    if len(whole.rows) >= _GROWTH * _FIRST_ROWS:
        alignments = _affordable(alignments, whole)
    larger = [each for each, _ in early_stages(2 * smooth, epsilon, _TOLERANCE)] if smooth > epsilon else []
    for each in larger:
        alignments = [
            _sharpened(whole, state.alignment) for state in _ranked(whole, each, alignments)[:_KEPT]
        ]
    if len(alignments) == 1:
        return alignments[0], None, 1.0
    best = _ranked(whole, epsilon, alignments)[0]
    return best.alignment, best.g, best.residual


def _subsamples(rows: Space, columns: Space, executor: Executor) -> Iterator[Pair]:
    for size in (_FIRST_ROWS * _GROWTH**power for power in count()):
        if _GROWTH * size > len(rows):
            return
        yield Pair(rows.thinned(size), columns.thinned(size), executor)


def _affordable(alignments: list[np.ndarray], pair: Pair) -> list[np.ndarray]:
    return alignments[: int(np.clip(_PAIRS_A_ROUND // pair.size, 1, _KEPT))]


def _ranked(pair: Pair, epsilon: float, alignments: list[np.ndarray]) -> list[State]:
    """The distinct optima that these lead to, roughly, best first."""
    states = [Descent(pair, epsilon, _TOLERANCE, _ITERATIONS).run(each) for each in alignments]
    distinct: list[State] = []
    for state in sorted(states, key=lambda each: each.value):
        if all(np.linalg.norm(state.alignment - each.alignment) > _ALIKE * pair.reach for each in distinct):
            distinct.append(state)
    return distinct


def _starts(pair: Pair, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Without end, the likeliest first."""
    (first, first_radial), (second, second_radial) = _frames(pair.rows), _frames(pair.columns)
    rank = min(len(first), len(second))
    flips = product((1, -1), repeat=min(rank, _FLIPPED_AXES))
    signs = [np.r_[each, np.ones(rank - len(each))] for each in flips]
    turns = [first[:, :rank] * each @ second[:, :rank].T for each in signs]
    yield _full_strength(pair, turns[0])
    # The independent plan's, which leads to pairing rows by their distances from the centre.
    yield np.zeros((len(first), len(second)))
    yield _full_strength(pair, first_radial[:, :rank] @ second_radial[:, :rank].T)
    yield from (_full_strength(pair, each) for each in turns[1:])
    while True:
        yield _sharpened(pair, rng.standard_normal((len(first), len(second))))


def _frames(space: Space) -> list[np.ndarray]:
    """The principal axes, and those of the far rows, which differ even where variances tie. Each points up its skew."""
    features, shares = space.cloud.points.read(), space.cloud.shares()
    x = features[:, AXES]
    radial = np.linalg.eigh((x.T * (shares * features[:, SQUARE])) @ x)[1][:, ::-1]
    return [axes * np.where(shares @ (x @ axes) ** 3 < 0, -1, 1) for axes in (np.eye(x.shape[1]), radial)]


def _deviations(pair: Pair) -> np.ndarray:
    return np.sqrt(np.outer(np.diag(pair.rows.covariance), np.diag(pair.columns.covariance)))


def _full_strength(pair: Pair, turn: np.ndarray) -> np.ndarray:
    """The alignment of a plan that correlates the standardised coordinates as `turn` does."""
    return turn * _deviations(pair)


def _sharpened(pair: Pair, alignment: np.ndarray) -> np.ndarray:
    """A large epsilon leaves minor axes unaligned, and on a symmetric cloud that is a saddle at every smaller one."""
    left, _, right = np.linalg.svd(alignment * _deviations(pair), full_matrices=False)
    return _full_strength(pair, left @ right)
