"""The rounds of a matching, in epochs: each task takes some pairs through a few rounds, and bins them by a new tree."""

import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ... import progress
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...execution.packing import Packed, load_packed
from ...execution.subsample import thinned
from ...files.location import Location
from ...randomness import stream
from ...slicing.partition import PartitionTree
from .pairs import NOBODY, Kind, Pairs
from .partitioning import PartitionedSide, task_borders
from .scratch import BinnedFiles
from .task_trees import bins_of, grow_task_tree

MOST_ROUNDS = 256
ENTRIES_A_BIN = 2**19
ENTRY = np.dtype([("i", np.int64), ("j", np.int64), ("mass", np.float64), ("squared", np.float64)])
_ROUNDS_TOGETHER = 2
_ROUNDS_APART = 4
_JUDGED_ROUNDS = 6
_WORTHWHILE = 1.5e-4
"""The least share of the cost that a round must gain."""
_SHARE_OF_THE_GAINS = 2e-3
_SAMPLE_A_LEAF = 512
_STATE = "state"

log = logging.getLogger("otdist.matching")


class State(NamedTuple):
    """Where a matching stands after an epoch. With the scratch files, it is all that a resumed run needs."""

    epoch: int
    file_index: np.ndarray
    trace: list[float]
    """The total cost at the start, and after each round."""
    sample: np.ndarray
    """Some of the pairs' positions, on which the next epoch's tree is grown."""


@dataclass(frozen=True, eq=False)
class Setup:
    """What stays the same through all the epochs of one matching."""

    kind: Kind
    folder: Location
    dtype: np.dtype
    tasks: int
    seed: int
    is_exact: bool
    deadline: float
    """By the wall clock, which workers share."""
    problem: str
    """A digest of the sides and of how they are divided among tasks. A state of another problem is not resumed."""

    def files(self, state: State) -> BinnedFiles:
        return BinnedFiles(self.folder, f"epoch-{state.epoch}", self.dtype, state.file_index)

    def resumed_state(self, executor: Executor) -> State | None:
        """Where an interrupted run stood, if its scratch files are all whole."""
        if (state := load_packed(self.folder, _STATE, self.problem)) is None:
            return None
        files = self.files(state)
        if all(run_each(executor, "checking kept pairs", files.is_whole, range(self.tasks), resumable=False)):
            return state
        log.info("Matching afresh: a scratch file of the interrupted run is lost or damaged")
        files.remove()
        return None


def start(
    setup: Setup, x: PartitionedSide, y: PartitionedSide, sample: np.ndarray, executor: Executor
) -> State:
    """Pair the two sides, without a round."""
    cuts = task_borders(x, y, setup.kind, setup.tasks)
    state = _epoch(
        setup, State(-1, np.empty(0), [], sample), partial(_first_pairs, setup, x, y, cuts), 0, executor
    )
    x.files.remove()
    y.files.remove()
    return state


def _first_pairs(setup: Setup, x: PartitionedSide, y: PartitionedSide, cuts: np.ndarray, task: int) -> Pairs:
    first, second = (side.between(*cuts[task : task + 2, at]) for at, side in enumerate((x, y)))
    pairs = Pairs.first(setup.kind, first, second, stream(setup.seed, f"first pairs {task}"))
    if setup.is_exact:
        pairs.solve([np.arange(len(pairs.i))])
    return pairs


def improve(
    setup: Setup, state: State, rounds: int | None, least: float, executor: Executor
) -> tuple[State, str]:
    """Run epochs, and return the last state and the reason for stopping. `least` is a lower bound on the total cost."""
    with progress.stage("Rounds", rounds) as advance:
        advance(len(state.trace) - 1)
        while not (reason := _reason_to_stop(setup, state.trace, rounds, least)):
            count = _ROUNDS_TOGETHER if setup.tasks == 1 else _ROUNDS_APART
            count = count if rounds is None else min(count, rounds + 1 - len(state.trace))
            files = setup.files(state)
            state = _epoch(setup, state, partial(_stored_pairs, setup.kind, files), count, executor)
            files.remove()
            advance(count)
    return state, reason


def _reason_to_stop(setup: Setup, trace: list[float], rounds: int | None, least: float) -> str | None:
    done = len(trace) - 1
    if setup.is_exact:
        return "solved exactly"
    if done == rounds or (rounds is None and done >= MOST_ROUNDS):
        return "round limit"
    if time.time() >= setup.deadline:
        return "time limit"
    # An outlier or a shift can make up most of the cost, so a round is also set against what the others have gained.
    worthwhile = _JUDGED_ROUNDS * min(_WORTHWHILE * trace[-1], _SHARE_OF_THE_GAINS * (trace[0] - trace[-1]))
    has_stalled = done >= _JUDGED_ROUNDS and trace[-1 - _JUDGED_ROUNDS] - trace[-1] <= max(worthwhile, 0)
    return "rounds no longer pay" if rounds is None and (trace[-1] <= least or has_stalled) else None


def _stored_pairs(kind: Kind, files: BinnedFiles, task: int) -> Pairs:
    return Pairs.of(kind, files.read(task, task + 1))


def _epoch(setup: Setup, state: State, load: partial, rounds: int, executor: Executor) -> State:
    epoch = state.epoch + 1
    tree = grow_task_tree([state.sample], setup.tasks, stream(setup.seed, f"tree {epoch}"))
    files = BinnedFiles(setup.folder, f"epoch-{epoch}", setup.dtype)
    task = partial(_task, setup, load, range(len(state.trace), len(state.trace) + rounds), tree, files)
    with progress.listening(progress.silent):
        index, costs, samples = zip(
            *run_each(executor, "matching", task, range(setup.tasks), resumable=False, gpu=rounds > 0),
            strict=True,
        )
    # A task that met the time limit has taken fewer rounds.
    longest = max(map(len, costs))
    totals = np.sum([own + own[-1:] * (longest - len(own)) for own in costs], axis=0).tolist()
    trace = [*state.trace, *totals[bool(state.trace) :]]
    state = State(epoch, np.array(index), trace, np.concatenate(samples))
    setup.folder.write_whole(_STATE, Packed(state).to_bytes(setup.problem))
    return state


def _task(
    setup: Setup, load: partial, turns: range, tree: PartitionTree, files: BinnedFiles, task: int
) -> tuple[np.ndarray, list[float], np.ndarray]:
    pairs = load(task)
    costs = [pairs.cost()]
    for turn in turns if len(pairs.i) else ():
        pairs.improve(turn, stream(setup.seed, f"round {turn} {task}"))
        costs.append(pairs.cost())
        if time.time() >= setup.deadline:
            break
    positions = pairs.positions(turns.stop // _ROUNDS_APART)
    bins = bins_of(tree, positions, pairs.j if setup.kind != "plan" else pairs.i + pairs.j)
    counts = np.bincount(bins, minlength=tree.leaves)
    return (
        files.write(task, pairs.records(np.argsort(bins, kind="stable")), counts),
        costs,
        thinned(positions, _SAMPLE_A_LEAF * (setup.tasks > 1) + 1),
    )


def gather(
    setup: Setup, state: State, rows: int, is_swapped: bool, executor: Executor
) -> tuple[BinnedFiles, np.ndarray]:
    """The finished pairs, in bins by their row of the caller's x; and each dimension's total move and squared move."""
    files = BinnedFiles(setup.folder, "entries", ENTRY)
    task = partial(_entries, setup.files(state), files, -(-rows // ENTRIES_A_BIN), is_swapped)
    index, moves = zip(
        *run_each(executor, "sorting pairs", task, range(setup.tasks), resumable=False), strict=True
    )
    return replace(files, index=np.array(index)), np.sum(moves, axis=0)


def _entries(
    source: BinnedFiles, files: BinnedFiles, bins: int, is_swapped: bool, task: int
) -> tuple[np.ndarray, np.ndarray]:
    records = source.read(task, task + 1)
    records = records[records["i"] != NOBODY]
    gaps = np.subtract(records["y"], records["x"], dtype=np.float64) * (-1 if is_swapped else 1)
    entries = np.empty(len(records), ENTRY)
    entries["i"] = records["j" if is_swapped else "i"]
    entries["j"] = records["i" if is_swapped else "j"]
    entries["mass"] = records["mass"]
    entries["squared"] = np.einsum("ij,ij->i", gaps, gaps)
    counts = np.bincount(entries["i"] // ENTRIES_A_BIN, minlength=bins)
    index = files.write(task, entries[np.argsort(entries["i"], kind="stable")], counts)
    moves = [np.einsum("i,ij->j", entries["mass"], each) for each in (gaps, gaps**2)]
    return index, np.array(moves)
