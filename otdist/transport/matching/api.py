"""Match two huge sides, as users call it."""

import os
import tempfile
import time
import uuid
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import number, whole
from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.checkpoints import active_checkpoints, digest
from ...execution.devices import without_gpu
from ...execution.executor import Executor
from ...execution.fold import Rows, run
from ...execution.preflight import unseen_by_workers
from ...execution.subsample import even_marks
from ...files.access import PRIVATE
from ...files.location import Location, PathOrUrl, writing
from ...points.cloud import Cloud, as_clouds, draw_by_weight, precision, weighing
from ...randomness import stream
from ...rows.source import locations_of, power_of_two_up_to
from ...slicing.projections import Frame
from . import bounds, epochs
from .epochs import Setup, State
from .pairs import Kind, record_type
from .partitioning import in_frame, partition_side
from .result import Matching
from .rough_map import fit_rough_map
from .scratch import BinnedFiles, ScratchFolder, remove_folder
from .task_trees import grow_task_tree

if TYPE_CHECKING:
    from distributed import Client

EXACT_PAIRS = 2**21
_EXACT_ROWS = 2**14
# In bytes for each value of the budget: a task copies its pairs a few times.
_ALL_AT_ONCE = 6
_IN_A_TASK = 3
_SAMPLE_ROWS = 2**13
_LEAVES_A_TASK = 16
_SAMPLE_A_LEAF = 128


def match(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    one_to_one: bool = False,
    rounds: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    scratch: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Matching:
    """Pair the rows of two sides of any size, at a low mean squared distance, in n log n work a round.

    Equal sizes give a permutation, and unequal sizes or weights a sparse plan with exact marginals. The result is valid
    after every round, and its cost never rises. Up to about two million pairs are solved exactly. Beyond that, each
    round regroups the pairs by a random tree, and solves each block by an auction (Bertsekas, 1988).

    Args:
        x, y: Points (n, d) and (m, d). They are not rescaled.
        a, b: Their weights, which are normalised.
        one_to_one: Give each row of the smaller side a partner of its own, and leave the rest unmatched.
        rounds: How many. By default they go on while they pay.
        time_limit: Seconds after which no round starts. The result then depends on the machine's speed.
        seed: Decides the samples and the trees.
        scratch: A folder that all workers can reach, for sides that do not fit in memory. By default a temporary one.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "auto", or for a permutation "cuda", which gives another matching that is about as good.

    Returns:
        Each row's `partner` or the sparse `plan()`; the `cost`, with no root; and a `lower_bound` on the best cost.

    Examples:
        >>> found = match([[0.0], [5.0], [9.0]], [[10.0], [1.0], [6.0]])
        >>> found.partner[:].tolist(), round(found.cost, 6)
        ([1, 2, 0], 1.0)
    """
    deadline = np.inf if time_limit is None else time.time() + number("time_limit", time_limit, strictly=True)
    rounds = None if rounds is None else whole("rounds", rounds, 0)
    whole("seed", seed, 0)
    is_weighted = a is not None or b is not None
    if one_to_one and is_weighted:
        raise InputError("`one_to_one` matches whole rows, so it takes no weights")
    clouds = list(as_clouds(x, y, a, b))
    shape = len(clouds[0]), len(clouds[1])
    kind: Kind = (
        "permutation" if shape[0] == shape[1] and not is_weighted else "partners" if one_to_one else "plan"
    )
    if kind != "permutation":
        device = without_gpu(device, "match, between sides of unequal sizes or weights,")
    executor = Executor(client, device)
    is_swapped = kind == "partners" and shape[0] > shape[1]
    is_exact = shape[0] * shape[1] <= EXACT_PAIRS and max(shape) <= _EXACT_ROWS
    dtype = record_type(clouds[0].points.width, np.float64 if is_exact else precision(*clouds))
    # A plan has an entry for each row of both sides, and twice that in mid-round.
    size = dtype.itemsize * (2 * sum(shape) if kind == "plan" else max(shape))
    room = values_in_memory()
    tasks = (
        1 if is_exact or size <= _ALL_AT_ONCE * room else 2 * power_of_two_up_to(size // (_IN_A_TASK * room))
    )
    reading = executor.local() if tasks == 1 and all(each.in_memory for each in clouds) else executor
    clouds = [_weighed(each, reading) for each in (clouds[::-1] if is_swapped else clouds)]
    solving = executor.local() if tasks == 1 else executor
    kept = _scratch(scratch, tasks, solving, clouds)

    samples = [
        _sample(each, max(_SAMPLE_ROWS, _SAMPLE_A_LEAF * _LEAVES_A_TASK * tasks * (tasks > 1)), seed, reading)
        for each in clouds
    ]
    frame = Frame.around(np.concatenate(samples))
    problem = digest((kind, shape, tasks, seed, samples))
    setup = Setup(kind, kept.folder, dtype, tasks, seed, is_exact, deadline, problem)
    state = setup.resumed_state(solving) or _start(setup, clouds, samples, frame, solving)
    mass = 1.0 if kind == "plan" else 1 / min(shape)
    scale = mass * frame.unit**2
    bound = 0.0 if is_exact else bounds.lower_bound(kind, clouds[0], clouds[1], frame, reading)
    state, reason = epochs.improve(setup, state, rounds, bound / scale, solving)
    files, moves = epochs.gather(setup, state, shape[0], is_swapped, solving)
    if not _belongs_to_a_job(scratch):
        setup.files(state).remove()
    cost = float(moves[1].sum() * scale)
    return Matching(
        kind,
        cost,
        cost if is_exact else min(bound, cost),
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


def _belongs_to_a_job(scratch: PathOrUrl | None) -> bool:
    """Whether a resumable job gave this folder. It is then used as it is and kept, so that a later run can go on."""
    return scratch is not None and active_checkpoints() is not None


def _scratch(given: PathOrUrl | None, tasks: int, executor: Executor, clouds: list[Cloud]) -> ScratchFolder:
    default = "memory://otdist" if tasks == 1 else tempfile.gettempdir()
    root = Location.of(default if given is None else os.fspath(given))
    folder = root if _belongs_to_a_job(given) else root.at(f"{root.path}/otdist-match-{uuid.uuid4().hex}")
    folder = folder.for_rows_of(locations_of(source for cloud in clouds for source in cloud.sources))
    # Rows in memory may have come from any file, and the temporary folder is open to every user.
    kept = ScratchFolder(folder := replace(folder, access=PRIVATE) if given is None else folder)
    if not _belongs_to_a_job(given):
        weakref.finalize(kept, remove_folder, folder)
    probe = folder.at(f"{folder.path}/probe")
    with writing(root):
        folder.make_folder()
        folder.write({"probe": b"otdist"})
    if executor.client and unseen_by_workers(executor.client, [probe]):
        raise InputError(f"The workers cannot see {root}: give a folder that they share as `scratch`")
    return kept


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
