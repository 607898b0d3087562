"""From the point at which the loop stopped to the plan that it stands for.

Any plan is a mass times a balanced plan between its own marginals, and it is read as that.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...execution.outputs import deliver, within
from ...files.location import PathOrUrl
from ...points.cloud import Cloud, block_shares
from ...rows.source import DerivedSource, MemorySource, Source
from ..geometry import Geometry
from ..plan.coupling import Coupling
from ..plan.result import Fate, TransportResult
from ..plan.sides import Marginal
from ..tiles import NearColumns, Tiles, in_streamed_blocks, logs_of
from .ascent import Point
from .loop import Loop
from .problem import COLUMN_BLOCK, Problem
from .relaxed import PartialPoint, Unbalanced, UnbalancedPoint
from .skipping import TiledSweeper

# A side that is held exactly has a rho of this many times everything else.
_HELD = 1e20
_LARGEST_EXPONENT = 700
# Below this logarithm of its weight, what a column receives may be only the floor of the kernels' exponential.
_STARVED = -20


class _Relaxed(NamedTuple):
    """What a relaxed problem's result is made of. Its functions take the potential that a sweep gives the rows."""

    mass: float
    objective: float
    cost: float
    f: Callable[[np.ndarray], np.ndarray]
    g: np.ndarray
    row_logs: Callable[[np.ndarray], np.ndarray]
    """The logarithm of a row's share of the plan over its share of the weights."""
    column_logs: np.ndarray
    swept_g: np.ndarray
    """`g` as the sweeps have it."""
    log_moved: tuple[float, float]
    """Of the plan's mass over each side's."""
    masses: tuple[float, float]


def result_of(
    loop: Loop, geometry: Geometry, point: Point, epsilon: float, out: PathOrUrl | None
) -> TransportResult:
    """`epsilon` is the caller's. A huge one is solved as a smaller one that gives the same plan."""
    problem = loop.problem
    sweep = point.sweep
    shares = loop.whole.shares
    # In float32 the potential of a far row can be percents off, so whatever is read off the plan uses float64.
    double, g_swept, rows = replace(geometry, dtype=np.float64), point.g[: len(shares)], problem.rows.points
    tiles: tuple[Tiles | None, Tiles | None] = None, None
    # Sweeps give a column without weight a slight one, which may be all that a far row then sends to.
    has_weightless = not shares.all()
    if sweep.skipped and isinstance(whole := loop.whole, TiledSweeper):
        tiles = whole.tiles if whole.are_held else None, whole.tiling.columns
        near = NearColumns.of(double, whole.tiling.columns, g_swept, shares)
        precise = in_streamed_blocks(DerivedSource(near.potential, [rows]), rows)
    else:
        columns = replace(loop.whole.against(double, g_swept), logits=double.rate * g_swept + logs_of(shares))
        precise = DerivedSource(columns.potential, [rows], gpu=True)
    swept: Source = MemorySource(np.concatenate(sweep.f)) if sweep.f and not has_weightless else precise
    is_precise = swept is precise or (geometry.dtype == np.float64 and not sweep.skipped)
    relaxed = _relaxed(loop, geometry, point, epsilon)
    if relaxed:
        f: Source = DerivedSource(relaxed.f, [swept])
        g = MemorySource(relaxed.g)
    else:
        # No marginal pins the potential of a column without weight, so it takes the value that would be optimal.
        settled = point.g + loop.dual(loop.whole, geometry).sinkhorn_step(point)
        f = swept
        g = MemorySource(np.where(shares > 0, point.g, settled))
    shown: tuple[Source, Source] = f, g
    shift_cost = 0.0
    if (shift := geometry.shift) is not None:
        shift_cost = float(shift @ shift)
        add_shift = partial(_with_shift, geometry.centre + shift, shift)
        shown = (
            DerivedSource(add_shift, [f, problem.rows.points]),
            MemorySource(g.read() + shift_in_g(problem)),
        )
    origins = [*problem.rows.sources, *problem.columns.sources]
    written = [
        deliver("write potentials", each, problem.executor, within(out, name), origins)
        for each, name in zip(shown, "gf" if problem.turned else "fg", strict=True)
    ]
    own_f = written[0].source if shift is None else swept
    marginals = (
        Marginal(problem.rows, own_f if is_precise else precise),
        Marginal(problem.columns, g),
    )
    result = TransportResult(
        sweep.cost + shift_cost,
        point.value + shift_cost,
        written[0],
        written[1],
        converged=loop.has_converged(geometry, point),
        marginal_error=point.error,
        iterations=loop.iterations,
        passes=loop.whole.rows.passes,
        epsilon=epsilon,
        history=tuple(loop.history),
        _coupling=Coupling(
            problem.executor,
            geometry,
            *marginals,
            own_are_rows=True,
            has_weightless_columns=has_weightless,
            tiles=tiles,
        ),
    )
    if relaxed:
        result = _with_own_marginals(result, loop, geometry, relaxed, swept if is_precise else precise)
    return result.transposed() if problem.turned else result


def shift_in_g(problem: Problem) -> np.ndarray | float:
    """What the columns' potential for the true costs has beyond that of a centred problem."""
    if (shift := problem.geometry.shift) is None:
        return 0.0
    blocks = problem.columns.points.blocks(0, len(problem.columns), COLUMN_BLOCK)
    return np.concatenate([-2 * (y - problem.geometry.centre) @ shift for y in blocks])


def _with_shift(mean: np.ndarray, shift: np.ndarray, f: np.ndarray, x: np.ndarray) -> np.ndarray:
    return f + 2 * (x - mean) @ shift + shift @ shift


def _relaxed(loop: Loop, geometry: Geometry, point: Point, epsilon: float) -> _Relaxed | None:
    if isinstance(point, UnbalancedPoint):
        return _unbalanced(loop, geometry, point, epsilon)
    return _partial(loop, geometry, point) if isinstance(point, PartialPoint) else None


def _unbalanced(loop: Loop, geometry: Geometry, point: UnbalancedPoint, epsilon: float) -> _Relaxed:
    dual = loop.dual(loop.whole, geometry)
    assert isinstance(dual, Unbalanced)
    prices = np.array([epsilon, *dual.relaxation[:2]])
    prices[np.isinf(prices)] = _HELD * (prices[np.isfinite(prices)].sum() + abs(point.value))
    masses = loop.problem.masses if any(dual.relaxation.may_stay) else loop.problem.masses[:1] * 2
    # The three KL terms measure the plan against a x b, a and b. Its mass is a mean of theirs, less what moving costs.
    references = np.array([np.log(masses).sum(), *np.log(masses)])
    logs = ((references - references[:, None]) @ prices - point.value) / prices.sum()
    if (logs + references).max() > _LARGEST_EXPONENT or references[0] > _LARGEST_EXPONENT:
        raise InputError(
            "the plan's mass overflows; rescale the weights, or raise relax if costs are negative"
        )
    mass = float(np.exp(logs[1] + references[1]))
    losses = np.where(
        logs < 1, -np.exp(references) * np.expm1(np.minimum(logs, 1)), np.exp(references) - mass
    )

    g = point.g
    column_logs = np.log(np.maximum(point.sweep.mass, 1e-320) / dual.target)
    if (unweighted := loop.whole.shares == 0).any():
        # They take the potential that would be optimal, had they a slight weight.
        balanced = g - geometry.epsilon * column_logs
        wanted = (point.value - point.row_value - balanced) / (prices[2] + geometry.epsilon)
        column_logs = np.where(unweighted, wanted, column_logs)
        g = np.where(unweighted, balanced + geometry.epsilon * wanted, g)
    shift = -prices[1] * logs[1]
    row_logs = partial(_line, point.row_value, -1 / (prices[1] + epsilon), 0)
    return _Relaxed(
        mass,
        float(prices @ losses),
        mass * point.sweep.cost,
        partial(_line, point.row_value, prices[1] / (prices[1] + epsilon), shift),
        g + point.row_value + epsilon * logs[0] - shift,
        row_logs,
        column_logs,
        g,
        (logs[1], logs[2]),
        (masses[0], masses[-1]),
    )


def _line(origin: float, slope: float, height: float, values: np.ndarray) -> np.ndarray:
    return (values - origin) * slope + height


def _partial(loop: Loop, geometry: Geometry, point: PartialPoint) -> _Relaxed:
    assert loop.relaxation
    share = loop.relaxation.share
    epsilon = geometry.epsilon
    g, level = point.g[:-1], point.g[-1]
    floored = loop.whole.floored_shares(geometry)
    column_logs = np.log(np.maximum(point.received, 1e-320) / floored / share)
    # No marginal pins the potential of a column without weight, so it takes the value that would be optimal.
    short = np.where(
        loop.whole.shares > 0, 0, np.log(point.target / np.maximum(point.sweep.mass, 1e-320))[:-1]
    )
    # The entropy is measured from the plan that spreads the same share evenly.
    flat = share * np.log(share) + (1 - share) * np.log1p(-share)
    return _Relaxed(
        share,
        float(point.value * (2 - share) - epsilon * flat),
        point.sweep.cost,
        partial(_soft_least, level, epsilon),
        g + epsilon * short - level,
        partial(_log_odds_share, level, epsilon, share),
        column_logs + short,
        g + epsilon * short,
        (np.log(share), np.log(share)),
        (1.0, 1.0),
    )


def _soft_least(level: float, epsilon: float, swept: np.ndarray) -> np.ndarray:
    return -epsilon * np.logaddexp(0, -(swept + level) / epsilon)


def _log_odds_share(level: float, epsilon: float, share: float, swept: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, (swept + level) / epsilon) - np.log(share)


def _with_own_marginals(
    result: TransportResult, loop: Loop, geometry: Geometry, relaxed: _Relaxed, swept: Source
) -> TransportResult:
    problem = loop.problem
    clouds = problem.rows, problem.columns
    logs = DerivedSource(relaxed.row_logs, [swept]), MemorySource(relaxed.column_logs)
    potentials = swept, MemorySource(relaxed.swept_g - geometry.epsilon * relaxed.column_logs)
    marginals, fates = [], []
    for cloud, own, potential, log_moved, mass in zip(
        clouds, logs, potentials, relaxed.log_moved, relaxed.masses, strict=True
    ):
        inputs = [own, *cloud.sources[1:]]
        sent = DerivedSource(partial(_share_of_plan, cloud.total), inputs)
        as_given = Marginal(cloud, DerivedSource(partial(_raised, geometry.epsilon), [potential, own]))
        moved = Cloud(cloud.points, sent, cloud.roles, 1.0)
        marginals.append(Marginal(moved, potential, mass=relaxed.mass, as_given=as_given))
        unmatched = DerivedSource(partial(_unmatched, cloud.total / mass, log_moved), inputs)
        fates.append(Fate(unmatched, DerivedSource(partial(_moved_share, log_moved), [own])))
    coupling = result._coupling
    assert isinstance(coupling, Coupling)
    has_starved_columns = bool(relaxed.column_logs.min() < _STARVED or coupling.tiles[1])
    return replace(
        result,
        cost=relaxed.cost,
        objective=relaxed.objective,
        mass=relaxed.mass,
        _coupling=replace(
            coupling, own=marginals[0], other=marginals[1], has_starved_columns=has_starved_columns
        ),
        _fates=(fates[0], fates[1]),
    )


def _raised(epsilon: float, potential: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return potential + epsilon * logs


def _moved_share(log_moved: float, logs: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(logs + log_moved, _LARGEST_EXPONENT))


def _share_of_plan(total: float, logs: np.ndarray, *weights: np.ndarray) -> np.ndarray:
    return block_shares(total, logs, *weights) * _moved_share(0, logs)


def _unmatched(total: float, log_moved: float, logs: np.ndarray, *weights: np.ndarray) -> np.ndarray:
    return block_shares(total, logs, *weights) * -np.expm1(np.minimum(logs + log_moved, _LARGEST_EXPONENT))
