"""Repair a table: choose its columns, fit the maps on a subsample, move every row, and judge the result."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import writing_array
from ...execution.subsample import at_rates, subsampling
from ...files.location import PathOrUrl
from ...randomness import row_key, stream
from ...rows.source import Source, in_blocks
from ...tables.encoding.features import Feature, Scaled
from ...tables.encoding.points import Encoding
from ...tables.profile import ColumnProfile, Profile
from ...tables.selection.groups import Groups
from ...tables.selection.rows import ROW, Selection, as_written
from ...tables.surveys import Survey, profile_columns
from .classifier import Separation, most_telling, separations
from .constraints import find_constraints, taking_census
from .discovery import KeptRule
from .domains import EXACT_INTEGERS, Domain
from .maps import Maps, sampled_maps, smooth_maps
from .repairer import Repairer, columns_of, sample_of
from .restating import is_code, possible_originals

MAX_COLUMNS = 512
_FITTED_ROWS = 2**17
_JUDGED_ROWS = 2**14
_JUDGED_DIMENSIONS = 256
_NEGLIGIBLE_AUC = 0.015


def why_unrepairable(column: ColumnProfile) -> str | None:
    if column.kind != "number":
        return {"time": "a date", "vector": "a vector"}.get(column.kind, "a category")
    if max(-column.minimum, column.maximum) >= EXACT_INTEGERS:
        return "numbers of over 15 digits"
    return None


def _numbers(batch: pa.RecordBatch, columns: Iterable[str]) -> np.ndarray:
    """A line for each column."""
    return np.array(list(columns_of(batch, columns).values()))


class Moves(NamedTuple):
    """Sums over each group's rows, of shape (groups, columns). Values are measured from their column's centre."""

    counts: np.ndarray
    before: np.ndarray
    after: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    """(groups,): of the lengths of rows' moves, with each column over its scale."""


def _add_moves(
    features: Sequence[Scaled], groups: Groups, start: int, batch: pa.RecordBatch, after: np.ndarray
) -> Moves:
    before = _numbers(batch, [each.name for each in features])
    present = ~np.isnan(before)
    steps = np.where(present, after.T - before, 0)
    before = np.where(present, before - [[each.centre] for each in features], 0)
    lengths = np.linalg.norm(steps / [[each.scale] for each in features], axis=0)
    by_group = partial(np.bincount, groups.of(batch), minlength=len(groups.names))
    counts, totals, moved, sizes = (
        np.array(list(map(by_group, each))).T for each in (present, before, steps, np.abs(steps))
    )
    return Moves(counts, totals, totals + moved, sizes, by_group(lengths))


class Verdicts(NamedTuple):
    """How well a held-out classifier tells each group from the rest."""

    before: dict[int, Separation]
    after: dict[int, Separation]
    """Both by the repaired columns alone."""
    with_the_rest: dict[int, Separation]
    """After, by the other features too."""


@dataclass(frozen=True, eq=False)
class TableRepair:
    selection: Selection
    features: tuple[Scaled, ...]
    unrepaired: dict[str, str]
    """The reason for each feature that could not be."""
    is_sampled: bool
    """Whether the sampled map was needed."""
    domains: dict[str, Domain]
    rules: list[KeptRule]
    counts: np.ndarray
    moves: Moves
    verdicts: Verdicts
    values: Source

    def tables(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """All the rows in order, some at a time, with their numbers. Every column keeps its type and its gaps."""
        names = [column.name for column in self.selection.table.columns if not column.unread]
        size = self.selection.table.chunk_rows
        batches = in_blocks(self.selection.batches(0, self.selection.rows, [*names, ROW]), size)
        for batch, values in zip(batches, self.values.blocks(0, len(self.values), size), strict=True):
            yield as_written(_with_values(batch, [each.name for each in self.features], values), names)


def _with_values(batch: pa.RecordBatch, names: Sequence[str], values: np.ndarray) -> pa.RecordBatch:
    for name, column in zip(names, np.ascontiguousarray(values.T), strict=True):
        old = batch[name]
        (before,) = _numbers(batch, [name])
        if not (is_moved := (column != before) & ~np.isnan(before)).any():
            continue
        if pa.types.is_time(old.type):
            new = pa.array(np.rint(column * 1e6).astype(np.int64), pa.time64("us"))
        else:
            new = pa.array(column if pa.types.is_floating(old.type) else column.astype(np.int64))
        # The other rows keep their very bits, which a float does not hold for every type.
        new = pc.if_else(is_moved, new.cast(old.type, safe=False), old)
        batch = batch.set_column(batch.schema.get_field_index(name), name, new)
    return batch


def repair_table(
    survey: Survey,
    groups: Groups,
    amount: float,
    seed: int,
    scratch: PathOrUrl,
    executor: Executor,
    named: Sequence[str] = (),
) -> TableRepair:
    """Move each group's numbers the share `amount` of the way to the barycentre. `scratch` is a new Zarr array."""
    selection = survey.selection
    features, unrepaired = _choose(survey, codes_in(survey, named))
    words = possible_originals(selection.table.columns)
    profile = _numeric_columns(survey, executor)
    columns = [each.name for each in features]
    codes = selection.derived(groups.of, groups.columns, np.int32)
    (counts,) = run(Rows(executor, codes), Fold("count groups", partial(_count, len(groups.names))))
    if len(present := np.flatnonzero(counts)) < 2:
        raise InputError(
            f"`sensitive`: every row has {groups.names[present[0]]}, so there is nothing to repair"
        )

    def some(most: int, purpose: str, names: Sequence[str], width: int) -> Fold:
        rows = max(256, min(most, values_in_memory() // (4 * width * len(present))))
        choose = at_rates(row_key(seed, purpose), np.minimum(1, rows / np.maximum(counts, 1)))
        return subsampling(choose, [selection.columns([*names, *groups.columns, ROW]), codes])

    fitted, judged, census = run(
        Rows(executor, codes),
        some(_FITTED_ROWS, "repair's fitted rows", [*profile, *words], len(profile) + len(words)),
        some(
            _JUDGED_ROWS,
            "repair's judged rows",
            [*profile, *unrepaired],
            len(profile) + len(survey.encoding.names) - len(columns),
        ),
        taking_census(selection, profile, columns),
    )
    batch, unseen = fitted.values[0], judged.values[0]
    domains, rules, kept, staying = find_constraints(
        selection, profile, columns, named, groups, census, batch, executor
    )
    features, unrepaired = _choose(survey, unrepaired | staying)
    columns = list(domains)
    sample = sample_of(batch, columns_of(batch, columns), domains, rules, groups)
    weights = counts / np.bincount(sample.groups, minlength=len(counts)).clip(1)
    fit = sample, weights, [np.array(list(map(columns.index, names))) for names in rules.categories], seed
    smooth = Repairer(domains, groups, smooth_maps(*fit), rules, 1.0, seed)
    best = _more_thorough(smooth, partial(sampled_maps, *fit), unseen) if amount else smooth
    repairer = replace(best, amount=amount)

    values = selection.derived(repairer, repairer.reads, repairer.dtype, len(columns))
    moving = Fold(
        "measure moves",
        partial(_add_moves, features, groups),
        reads=[selection.columns(repairer.reads), values],
    )
    written, moves = run(Rows(executor, values), writing_array("repair rows", values, scratch), moving)
    others = Encoding(tuple(each for each in survey.encoding.features if each.name in unrepaired))
    verdicts = _judge(repairer, unseen, others.encode(unseen) if others.features else None)
    return TableRepair(
        selection,
        features,
        unrepaired,
        best is not smooth,
        domains,
        kept,
        counts,
        moves,
        verdicts,
        written.source,
    )


def _more_thorough(smooth: Repairer, sampled_maps: Callable[[], Maps], unseen: pa.RecordBatch) -> Repairer:
    """The sampled map moves rows farther, so it is used only if the smooth one leaves more of the group to see."""

    def telling(repairer: Repairer) -> Separation | None:
        # The report's classifier has other rows to learn from, so that this choice does not flatter it.
        return most_telling(
            separations(
                repairer.moved(unseen), smooth.groups.of(unseen), stream(smooth.seed, "repair's choice")
            )
        )

    first = telling(smooth) if len(smooth.domains) > 1 else None
    if not first or first.auc < 0.5 + max(_NEGLIGIBLE_AUC, 2 * first.standard_error):
        return smooth
    second = telling(sampled := replace(smooth, maps=sampled_maps()))
    return sampled if second and second.auc < first.auc - first.standard_error else smooth


def _numeric_columns(survey: Survey, executor: Executor) -> Profile:
    """Those that a rule may name, whether they are features or not."""
    profile = {name: each for name, each in survey.profile.items() if each.kind == "number"}
    if unread := [name for name, each in profile.items() if not each.count + each.missing]:
        profile |= profile_columns(survey.selection, unread, executor)
    return {name: each for name, each in profile.items() if each.finite and not why_unrepairable(each)}


def codes_in(survey: Survey, named: Sequence[str]) -> dict[str, str]:
    columns = (survey.profile[name] for name in survey.encoding.columns if name not in named)
    return {
        each.name: "a code; name it in `features` to repair it"
        for each in columns
        if each.kind == "number" and is_code(each)
    }


def _choose(survey: Survey, staying: dict[str, str]) -> tuple[tuple[Scaled, ...], dict[str, str]]:
    """The features to repair, and why the others cannot be."""
    reasons = {
        name: why for name in survey.encoding.columns if (why := why_unrepairable(survey.profile[name]))
    } | staying
    every: Sequence[Feature] = survey.encoding.features
    features = tuple(each for each in every if isinstance(each, Scaled) and each.name not in reasons)
    if not features:
        found = "; ".join(f"{name} is {why}" for name, why in list(reasons.items())[:8])
        raise InputError(f"No feature holds numbers to repair: {found}")
    if len(features) > MAX_COLUMNS:
        raise InputError(
            f"{len(features):,} columns hold numbers, and the limit is {MAX_COLUMNS}; name some in `features`"
        )
    return features, reasons


def _count(size: int, start: int, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes, minlength=size)


def _judge(repairer: Repairer, batch: pa.RecordBatch, rest: np.ndarray | None) -> Verdicts:
    def by(x: np.ndarray) -> dict[int, Separation]:
        return separations(x, repairer.groups.of(batch), stream(repairer.seed, "repair's classifier"))

    before, after = by(_numbers(batch, repairer.domains).T), by(moved := repairer.moved(batch))
    if rest is None:
        return Verdicts(before, after, after)
    return Verdicts(
        before, after, by(np.hstack([moved, rest[:, :: math.ceil(rest.shape[1] / _JUDGED_DIMENSIONS)]]))
    )
