"""Matchings of sides of any size, which rounds improve. Small ones are solved in one block."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.checkpoints import digest
from ...execution.executor import Executor
from ...execution.fold import Rows, run
from ...execution.subsample import even_marks
from ...files.location import PathOrUrl
from ...points.cloud import Cloud, draw_by_weight, precision, weighing
from ...randomness import stream
from ...rows.source import power_of_two_up_to
from ...slicing.projections import Frame
from ..geometry import check_extent
from . import bounds, epochs
from .epochs import Setup, State
from .pairs import Kind, record_type
from .partitioning import in_frame, partition_side
from .result import Matching
from .rough_map import fit_rough_map
from .scratch import BinnedFiles, belongs_to_a_job, scratch_folder
from .task_trees import grow_task_tree

EXACT_PAIRS = 2**21
_EXACT_ROWS = 2**14
# In bytes for each value of the budget: a task copies its pairs a few times.
_ALL_AT_ONCE = 6
_IN_A_TASK = 3
_SAMPLE_ROWS = 2**13
_LEAVES_A_TASK = 16
_SAMPLE_A_LEAF = 128


class Rounds(NamedTuple):
    """How many there may be, and what they need."""

    most: int | None
    deadline: float
    seed: int
    scratch: PathOrUrl | None
    executor: Executor


def fits_one_block(n: int, m: int) -> bool:
    return n * m <= EXACT_PAIRS and max(n, m) <= _EXACT_ROWS


def in_rounds(clouds: list[Cloud], kind: Kind, is_swapped: bool, settings: Rounds) -> Matching:
    """If the clouds were swapped, the result is in the caller's order."""
    rounds, deadline, seed, scratch, executor = settings
    shape = len(clouds[is_swapped]), len(clouds[not is_swapped])
    is_exact = fits_one_block(*shape)
    dtype = record_type(clouds[0].points.width, np.float64 if is_exact else precision(*clouds))
    # A plan has an entry for each row of both sides, and twice that in mid-round.
    size = dtype.itemsize * (2 * sum(shape) if kind == "plan" else max(shape))
    room = values_in_memory()
    tasks = (
        1 if is_exact or size <= _ALL_AT_ONCE * room else 2 * power_of_two_up_to(size // (_IN_A_TASK * room))
    )
    reading = executor.local() if tasks == 1 and all(each.in_memory for each in clouds) else executor
    clouds = [_weighed(each, reading) for each in clouds]
    solving = executor.local() if tasks == 1 else executor
    kept = scratch_folder(scratch, tasks, solving.client, clouds)

    samples = [
        _sample(each, max(_SAMPLE_ROWS, _SAMPLE_A_LEAF * _LEAVES_A_TASK * tasks * (tasks > 1)), seed, reading)
        for each in clouds
    ]
    frame = Frame.around(np.concatenate(samples))
    check_extent(frame.unit)
    problem = digest((kind, shape, tasks, seed, samples))
    setup = Setup(kind, kept.folder, dtype, tasks, seed, is_exact, deadline, problem)
    state = setup.resumed_state(solving) or _start(setup, clouds, samples, frame, solving)
    mass = 1.0 if kind == "plan" else 1 / min(shape)
    scale = mass * frame.unit**2
    bound = 0.0 if is_exact else bounds.lower_bound(kind, clouds[0], clouds[1], frame, reading)
    state, reason = epochs.improve(setup, state, rounds, bound / scale, solving)
    files, moves = epochs.gather(setup, state, shape[0], is_swapped, solving)
    if not belongs_to_a_job(scratch):
        setup.files(state).remove()
    cost = float(moves[1].sum()) * scale
    if cost == np.inf:
        check_extent(cost)
    return Matching(
        kind,
        cost,
        cost if is_exact else min(bound, cost),
        0.0 if is_exact else None,
        len(state.trace) - 1,
        reason,
        shape,
        tuple(scale * each for each in state.trace),
        moves[0] * mass * frame.unit,
        np.sqrt(moves[1] * scale),
        files,
        (mass, frame.unit),
        kept,
    )


def _weighed(cloud: Cloud, executor: Executor) -> Cloud:
    if cloud.weights is None:
        return replace(cloud, total=len(cloud))
    return replace(cloud, total=run(Rows(executor, cloud.weights), weighing(cloud))[0][-1])


def _sample(cloud: Cloud, count: int, seed: int, executor: Executor) -> np.ndarray:
    """Up to `count` points, drawn by weight and in a random order."""
    rng = stream(seed, "match sample")
    count = min(count, len(cloud), max(1024, values_in_memory() // (4 * cloud.points.width)))
    return draw_by_weight(cloud, even_marks(count, rng.random(count)), rng, executor).astype(np.float64)


def _start(
    setup: Setup, clouds: list[Cloud], samples: list[np.ndarray], frame: Frame, executor: Executor
) -> State:
    rng = stream(setup.seed, "match start")
    x, y = (in_frame(frame, each, np.float64) for each in samples)
    rough_map = None if setup.is_exact or setup.kind == "partners" else fit_rough_map(x, y, rng)
    mapped_x = rough_map(x) if rough_map else x
    tree = grow_task_tree([mapped_x, y], _LEAVES_A_TASK * setup.tasks if setup.tasks > 1 else 1, rng)
    rows = _IN_A_TASK * values_in_memory() // (2 * setup.dtype.itemsize)
    block = power_of_two_up_to(max(256, min(rows, len(clouds[0]) // 8)))
    first, second = (
        partition_side(
            cloud,
            setup.kind,
            frame,
            own,
            tree,
            side,
            BinnedFiles(setup.folder, name, setup.dtype),
            block,
            executor,
        )
        for side, (cloud, own, name) in enumerate(zip(clouds, (rough_map, None), "xy", strict=True))
    )
    midpoints = (x + mapped_x) / 2 if rough_map else y
    return epochs.start(setup, first, second, midpoints if setup.tasks > 1 else y[:1], executor)
