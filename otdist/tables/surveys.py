"""From a table to the rows that count, their profile and their encoding: the first steps of every job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..rows.source import Source
from .encoding import Encoding, choose_encoding
from .features import unscaled
from .hashing import hash_rare_levels
from .names import listed, resolve
from .profile import ColumnProfile, Profile, profiling
from .selection import RowFilter, Selection
from .table import Table
from .where import parse


@dataclass(frozen=True)
class FeatureChoice:
    """Which columns become features, and how."""

    features: Sequence[str] | None = None
    """By default, every useful column."""
    exclude: Sequence[str] = ()
    outcome: Sequence[str] = ()
    """Never features."""
    sensitive: Sequence[str] = ()
    """Always features."""
    for_comparing: bool = False
    """Whether a second table will be encoded alike, and must not differ by the encoding alone."""
    own_units_for: str | None = None
    """The cost, if numbers are not to be scaled."""

    def columns(self, available: Sequence[str]) -> list[str]:
        """Those that must be profiled for the choice."""
        excluded = {resolve(name, available, "`exclude`") for name in self.exclude}
        named = [resolve(name, available, "`features`") for name in self.features or ()]
        return [name for name in named or available if name not in excluded]

    def encoding(self, profile: Profile) -> Encoding:
        encoding = choose_encoding(profile, self.features, self.exclude, self.outcome, self.sensitive)
        if self.for_comparing:
            # Two columns that are equal in the reference need not stay so.
            if copies := [name for name, why in encoding.left_out.items() if why.startswith("a copy of ")]:
                reasons = {name: why for name, why in encoding.left_out.items() if name not in copies}
                encoding = Encoding(choose_encoding(profile, [*encoding.columns, *copies]).features, reasons)
            encoding = hash_rare_levels(encoding, profile)
        if cost := self.own_units_for:
            encoding = replace(encoding, features=tuple(unscaled(each, cost) for each in encoding.features))
        return encoding


@dataclass(frozen=True, eq=False)
class Survey:
    selection: Selection
    profile: Profile
    """Of every column. One that was not read counts no rows."""
    encoding: Encoding

    @property
    def points(self) -> Source:
        return self.encoding.points(self.selection)


def survey_table(
    table: Table,
    executor: Executor,
    choice: FeatureChoice | Encoding,
    where: Sequence[str] = (),
    required: Sequence[str] = (),
    also: Iterable[str] = (),
) -> Survey:
    """Select, profile and encode. `choice` may be another table's encoding; `also` names more columns to profile."""
    selection = select_rows(table, where, executor, required)
    needed = choice.columns if isinstance(choice, Encoding) else choice.columns(table.names)
    found = profile_columns(selection, [*needed, *required, *also], executor)
    profile = {each.name: found.get(each.name, ColumnProfile(each, 0, 0)) for each in table.columns}
    return Survey(selection, profile, choice if isinstance(choice, Encoding) else choice.encoding(profile))


def select_rows(
    table: Table,
    where: Sequence[str],
    executor: Executor,
    required: Sequence[str] = (),
    values_may_lack: bool = False,
) -> Selection:
    """The rows that meet every condition in `where` and have a value in every `required` column."""
    if not table.rows:
        raise InputError("The table has no rows")
    needed = tuple(_own_names(table, required))
    row_filter = RowFilter(parse(where, table, values_may_lack) if where else None, needed)
    whole = Selection.whole(table)
    if not where and (
        not needed or ((known := table.stored_profile()) and not any(known[name].missing for name in needed))
    ):
        return replace(whole, row_filter=row_filter)
    rows = Rows(executor, whole.columns(row_filter.names))
    tallies = np.array(run(rows, Fold("choosing rows", partial(_tally, row_filter)))[0])
    kept, matching, *gaps = tallies.sum(axis=0).tolist()
    missing = {name: count for name, count in zip(needed, gaps, strict=True) if count}
    if not matching:
        raise InputError(f"`where`: none of the {table.rows:,} rows meets {listed(where)}")
    if not kept:
        raise InputError(f"No row is left: every one lacks a value in {listed(list(missing))}")
    return Selection(table, np.append(0, tallies[:, 0].cumsum()), row_filter, matching - kept, missing)


def profile_columns(selection: Selection, names: Sequence[str], executor: Executor) -> Profile:
    """Statistics of the named columns over the kept rows, by name."""
    names = _own_names(selection.table, names)
    if (found := known_profile(selection)) is None:
        fold = profiling(selection, names)
        (found,) = run(Rows(executor, *fold.reads), fold)
    return {name: found[name] for name in names}


def known_profile(selection: Selection) -> Profile | None:
    return selection.table.stored_profile() if selection.rows == selection.table.rows else None


def _own_names(table: Table, names: Sequence[str]) -> list[str]:
    available = table.names
    return list(dict.fromkeys(resolve(name, available, "The table") for name in names))


def _tally(row_filter: RowFilter, start: int, batch: pa.RecordBatch) -> list[list[int]]:
    return [row_filter.tally(batch)]
