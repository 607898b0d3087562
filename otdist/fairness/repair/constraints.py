"""What makes a row possible in one table: its columns' domains and its rules, each checked on all rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...randomness import stream
from ...tables.profile import Profile
from ...tables.selection.groups import Groups
from ...tables.selection.rows import Selection
from .discovery import KeptRule, confirmed, flag_rules, proposals
from .domains import Domain, Step, common_step, domain_of, grid_step
from .flags import Flag, Pairs, count_pairs
from .plausibility import tally
from .repairer import ROWS_AT_ONCE, columns_of
from .restating import possible_originals, restated
from .rules import Rule, Rules

_ROWS_TO_PROPOSE = 2**14


class Census(NamedTuple):
    """What must be known of all rows before any rule is proposed."""

    steps: dict[str, Step]
    pairs: np.ndarray


class Constraints(NamedTuple):
    domains: dict[str, Domain]
    """Of the columns to repair."""
    rules: Rules
    kept: list[KeptRule]
    """The rules in words, from the one that chance would break most often."""
    staying: dict[str, str]
    """Why some of the columns that were to be repaired stay as they are."""


def taking_census(selection: Selection, profile: Profile, moved: Sequence[str]) -> Fold:
    """`profile` has the columns of numbers that a rule may name."""
    grids = {name: (profile[name].minimum, _dtype(selection, name)) for name in moved}
    step = partial(_census, grids, _flags(profile))
    return Fold("take a census", step, _merge_censuses, reads=[selection.columns(profile)])


def find_constraints(
    selection: Selection,
    profile: Profile,
    moved: Sequence[str],
    named: Sequence[str],
    groups: Groups,
    census: Census,
    subsample: pa.RecordBatch,
    executor: Executor,
) -> Constraints:
    """Of the `moved` columns, those that the user has `named` move even if they restate another."""
    batch = subsample.take(stream(0, "repair's rules").permutation(len(subsample))[:_ROWS_TO_PROPOSE])
    sample, codes = columns_of(batch, profile), groups.of(batch)
    domains = {
        name: domain_of(column, _dtype(selection, name), census.steps.get(name), sample[name], codes)
        for name, column in profile.items()
    }
    pairs = Pairs(_flags(profile), census.pairs)
    sets = pairs.one_hot_sets(sample)
    of_groups = {
        flag.name for each in sets if any(flag.name in groups.columns for flag in each) for flag in each
    }
    staying = {name: "a level of the sensitive category" for name in moved if name in of_groups}
    sensitive = [*groups.columns, *of_groups]
    present = {*batch.schema.names} - {*moved, *sensitive}
    originals = {*possible_originals(selection.table.columns), *profile} & present
    fixed = [column for column in selection.table.columns if column.name in originals]
    free = [name for name in moved if name not in staying and name not in named]
    for name, original in restated(batch, fixed, profile, free, groups).items():
        staying[name] = f"decided by {original!r}, which is not repaired"
    moved = [name for name in moved if name not in staying]

    proposed = proposals(sample, domains, moved, sensitive, pairs.flags, sets)
    found = confirmed(proposed, _exceptions([each.rule for each in proposed], selection, executor))
    categories = pairs.categories(sets, moved, sensitive, sample)
    kept = [said for _, said in found]
    kept += list(flag_rules(pairs, pairs.barred(moved, sensitive), kept, categories))
    rules = Rules(
        tuple(rule for rule, _ in found),
        pairs.exclusions(moved, sensitive),
        tuple(tuple(flag.name for flag in flags) for flags in categories),
    )
    kept.sort(key=lambda each: -each.by_chance)
    return Constraints({name: domains[name] for name in moved}, rules, kept, staying)


def _dtype(selection: Selection, name: str) -> str:
    stored = selection.table.types[name]
    return f"float{stored.bit_width}" if pa.types.is_floating(stored) else "float64"


def _flags(profile: Profile) -> list[Flag]:
    flags = [
        Flag(name, min(counts), max(counts))
        for name, each in profile.items()
        if len(counts := each.value_counts or {}) == 2
    ]
    # Gaps matter only for what they say of a flag.
    return flags + [Flag(name, marks_gaps=True) for name, each in profile.items() if flags and each.missing]


def _census(
    grids: Mapping[str, tuple[float, str]], flags: Sequence[Flag], start: int, batch: pa.RecordBatch
) -> Census:
    rows = columns_of(batch, {*grids, *(flag.name for flag in flags)})
    pairs = np.zeros((2 * len(flags),) * 2, np.int64)
    for first in range(0, len(batch) if flags else 0, ROWS_AT_ONCE):
        pairs += count_pairs(flags, {name: x[first : first + ROWS_AT_ONCE] for name, x in rows.items()})
    return Census({name: grid_step(rows[name], *grid) for name, grid in grids.items()}, pairs)


def _merge_censuses(first: Census, second: Census) -> Census:
    steps = {name: common_step(step, second.steps[name]) for name, step in first.steps.items()}
    return Census(steps, first.pairs + second.pairs)


def _exceptions(rules: Sequence[Rule], selection: Selection, executor: Executor) -> np.ndarray:
    if not rules:
        return np.zeros((0, 2), np.int64)
    names = list(dict.fromkeys(name for rule in rules for name in rule.columns))
    return run(Rows(executor, selection.columns(names)), Fold("check rules", partial(_tally, rules, names)))[
        0
    ]


def _tally(rules: Sequence[Rule], names: Sequence[str], start: int, batch: pa.RecordBatch) -> np.ndarray:
    return tally(rules, columns_of(batch, names))
