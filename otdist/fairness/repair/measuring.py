"""Move every row of a table, and measure how far the rows went and what still shows their group."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import writing_array
from ...randomness import stream
from ...rows.source import Source
from ...tables.selection.groups import Groups
from ...tables.selection.rows import Selection
from .classifier import Separation, separations
from .fitting import Fit, Judged
from .repairer import Repairer, columns_of

_JUDGED_DIMENSIONS = 256


class Moves(NamedTuple):
    """Sums over each group's rows, of shape (groups, columns). Values are measured from their column's centre."""

    counts: np.ndarray
    before: np.ndarray
    after: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    """(groups,): of the lengths of rows' moves, with each column over its scale."""


class Verdicts(NamedTuple):
    """How well a held-out classifier tells each group from the rest."""

    before: dict[int, Separation]
    after: dict[int, Separation]
    """Both by the repaired columns alone."""
    with_the_rest: dict[int, Separation]
    """After, by the other features too."""


class Measured(NamedTuple):
    values: Source
    """The repaired columns."""
    counts: np.ndarray
    moves: Moves
    verdicts: Verdicts


def repair_table(
    selection: Selection, fit: Fit, judged: Judged, scratch: str, executor: Executor
) -> Measured:
    """The repaired values go to `scratch`, a new Zarr array."""
    repairer = fit.repairer
    names = list(repairer.domains)
    is_single = all(pa.types.is_float32(selection.table.types[name]) for name in names)
    dtype = (
        np.float32
        if is_single and all(each.dtype == "float32" for each in repairer.domains.values())
        else np.float64
    )
    values = selection.derived(partial(repairer, dtype=dtype), repairer.reads, dtype, len(names))
    step = partial(_add_moves, names, fit.centres[:, None], fit.scales[:, None], repairer.groups)
    moving = Fold("measure moves", step, reads=[selection.columns(repairer.reads), values])
    written, moves = run(Rows(executor, values), writing_array("repair rows", values, scratch), moving)
    return Measured(written.source, judged.counts, moves, _judge(repairer, judged))


def _add_moves(
    names: list[str],
    centres: np.ndarray,
    scales: np.ndarray,
    groups: Groups,
    start: int,
    batch: pa.RecordBatch,
    after: np.ndarray,
) -> Moves:
    before = np.array(list(columns_of(batch, names).values()))
    present = ~np.isnan(before)
    steps = np.where(present, after.T - before, 0)
    before = np.where(present, before - centres, 0)
    lengths = np.linalg.norm(steps / scales, axis=0)
    by_group = partial(np.bincount, groups.of(batch), minlength=len(groups.names))
    counts, totals, moved, sizes = (
        np.array(list(map(by_group, each))).T for each in (present, before, steps, np.abs(steps))
    )
    return Moves(counts, totals, totals + moved, sizes, by_group(lengths))


def _judge(repairer: Repairer, judged: Judged) -> Verdicts:
    def by(x: np.ndarray) -> dict[int, Separation]:
        return separations(x, repairer.groups.of(judged.rows), stream(repairer.seed, "repair's classifier"))

    before = by(np.array(list(columns_of(judged.rows, repairer.domains).values())).T)
    after = by(moved := repairer.moved(judged.rows))
    if judged.others is None:
        return Verdicts(before, after, {})
    if not judged.others.features:
        return Verdicts(before, after, after)
    rest = judged.others.encode(judged.rows)
    rest = rest[:, :: math.ceil(rest.shape[1] / _JUDGED_DIMENSIONS)]
    return Verdicts(before, after, by(np.hstack([moved, rest])))
