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
from .correspondence import check_kinds, counterparts
from .encoding.features import for_l1, keeping_values_apart, unscaled
from .encoding.hashing import hash_rare_levels
from .encoding.points import Encoding, choose_encoding, side_by_side
from .encoding.relevance import CONSTANT, is_named_id, may_be_codes
from .names import listed, resolve, simplified
from .profile import ColumnProfile, Profile, profiling
from .schema import MAX_LEVEL_BYTES, Field
from .selection.rows import RowFilter, Selection
from .store.reader import Store
from .table import Table
from .vocabulary import count_all_words, count_words
from .where import parse

_EXACT_INTEGERS = 2**53
_SPELT_EXACTLY = 10**15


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
    """Whether tables that are yet to be seen will be encoded alike, and must not differ by the encoding alone."""
    own_units: bool = False
    """Whether numbers are left unscaled."""
    cost: str = "sqeuclidean"
    """How distances between the points will be measured."""

    def columns(self, available: Sequence[str]) -> list[str]:
        """Those that must be profiled for the choice."""
        excluded = {resolve(name, available, "`exclude`") for name in self.exclude}
        named = [resolve(name, available, "`features`") for name in self.features or ()]
        return [name for name in named or available if name not in excluded]

    def encoding(self, profile: Profile, second: Profile | None = None) -> Encoding:
        """`second` has the columns of a table whose rows will be paired with these, under their names here."""
        encoding = choose_encoding(
            profile, self.features, self.exclude, self.outcome, self.sensitive, second, self.for_comparing
        )
        if self.for_comparing:
            # Two columns that are equal in the reference need not stay so.
            if copies := [name for name, why in encoding.left_out.items() if why.startswith("a copy of ")]:
                reasons = {name: why for name, why in encoding.left_out.items() if name not in copies}
                encoding = Encoding(choose_encoding(profile, [*encoding.columns, *copies]).features, reasons)
            encoding = hash_rare_levels(encoding, profile)
        features = list(encoding.features)
        if self.own_units:
            features = [unscaled(each, self.cost) for each in features]
        if self.cost == "l1":
            features = list(map(for_l1, features))
        if second is not None:
            columns = side_by_side(profile, second)
            features = [keeping_values_apart(each, columns[each.name]) for each in features]
        return replace(encoding, features=tuple(features))


@dataclass(frozen=True, eq=False)
class Survey:
    selection: Selection
    profile: Profile
    """Of every column. One that was not read counts no rows."""
    encoding: Encoding

    @property
    def points(self) -> Source:
        return self.encoding.points(self.selection)

    def as_category(self, name: str, executor: Executor) -> ColumnProfile:
        """A column's profile, with its words or ids as levels although they are too many to be stored so."""
        column = self.profile[name]
        are_ids = (
            column.kind == "number"
            and is_named_id(column)
            and max(-column.minimum, column.maximum) < _SPELT_EXACTLY
        )
        if not column.count or column.counts is not None or not (column.kind == "text" or are_ids):
            return column
        words = column.words or count_words(self.selection, [column.name], executor)[column.name]
        if not words.is_complete:
            return column
        counts = words.counts
        stored = replace(column.column, kind="category", levels=tuple(counts), is_coded=are_ids)
        return replace(column, column=stored, level_counts=np.array(list(counts.values())))


def survey_table(
    table: Table,
    executor: Executor,
    choice: FeatureChoice,
    where: Sequence[str] = (),
    required: Sequence[str] = (),
    also: Iterable[str] = (),
) -> Survey:
    """Select, profile and encode. `also` names more columns to profile."""
    return survey_rows(select_rows(table, where, executor, required), executor, choice, [*required, *also])


def survey_rows(
    selection: Selection,
    executor: Executor,
    choice: FeatureChoice,
    also: Sequence[str] = (),
    known: Profile | None = None,
) -> Survey:
    """`known` is the profile of the columns that it needs, if the caller has that."""
    candidates = choice.columns(selection.table.names)
    profile = _every_column(selection, [*candidates, *also], executor, known)
    coded = [] if choice.for_comparing else [name for name in candidates if may_be_codes(profile[name])]
    profile = _with_words(selection, profile, candidates, executor, coded, bool(choice.features))
    return Survey(selection, profile, choice.encoding(profile))


def survey_together(
    first: Selection, second: Selection, executor: Executor, choice: FeatureChoice, also: Sequence[str] = ()
) -> tuple[Survey, Survey]:
    """Profile two tables whose rows will be paired, and choose one encoding on both.

    The second table must have the features and the columns in `also`, but may lack any others.
    """
    candidates = choice.columns(first.table.names)
    own = counterparts(
        [each for each in first.table.columns if each.name in candidates], second.table.columns
    )
    profile = _every_column(first, [*candidates, *also], executor)
    other = _every_column(second, [*own.values(), *also], executor)
    # A file that cannot declare a category of numbers has plain numbers in its place.
    coded = [
        name for name in own if profile[name].column.is_coded or may_be_codes(profile[name], other[own[name]])
    ]
    profile = _with_words(first, profile, candidates, executor, coded, bool(choice.features))
    other = _with_words(
        second, other, list(own.values()), executor, [own[name] for name in coded], bool(choice.features)
    )
    # Some chunks of two large tables may show that they share words, but not how many.
    overlapping = [name for name in own if _share_words(profile[name], other[own[name]])]
    profile = _with_all_words(first, profile, overlapping, executor)
    other = _with_all_words(second, other, [own[name] for name in overlapping], executor)
    encoding = choice.encoding(profile, {name: other[own[name]] for name in own})
    # A constant differs from whatever the second table has of another kind under its name.
    shared = set(map(simplified, second.table.names))
    constants = [
        name for name, why in encoding.left_out.items() if why == CONSTANT and simplified(name) in shared
    ]
    check_kinds([profile[name].column for name in (*encoding.columns, *constants)], second.table.columns)
    return Survey(first, profile, encoding), Survey(second, other, encoding)


def _every_column(
    selection: Selection, names: Sequence[str], executor: Executor, known: Profile | None = None
) -> Profile:
    found = known or (profile_columns(selection, names, executor) if names else {})
    return {each.name: found.get(each.name, ColumnProfile(each, 0, 0)) for each in selection.table.columns}


def _with_words(
    selection: Selection,
    profile: Profile,
    names: Sequence[str],
    executor: Executor,
    coded: Sequence[str],
    are_asked_for: bool,
) -> Profile:
    """Count the words of those named columns that may be categories, although they are not stored so.

    `coded` names columns whose numbers may be codes. Long text is counted only if the columns `are_asked_for`.
    """

    def may_be_category(field: Field) -> bool:
        column = profile[field.name]
        if field.kind != "number":
            return field.kind == "text" and (are_asked_for or field.text_bytes <= MAX_LEVEL_BYTES)
        is_long = pa.types.is_integer(field.type) and max(-column.minimum, column.maximum) >= _EXACT_INTEGERS
        return is_long or field.name in coded

    wanted = [each.name for each in selection.table.fields if each.name in names and may_be_category(each)]
    found = count_words(selection, wanted, executor)
    return {name: replace(each, words=found.get(name)) for name, each in profile.items()}


def _share_words(first: ColumnProfile, second: ColumnProfile) -> bool:
    if not (first.words and second.words):
        return False
    return bool(np.isin(*(each.entries["hash"].to_numpy() for each in (first.words, second.words))).any())


def _with_all_words(
    selection: Selection, profile: Profile, names: Sequence[str], executor: Executor
) -> Profile:
    """Count in every row those named columns that were counted in some chunks only."""
    partly = [name for name in names if (words := profile[name].words) and words.rows < profile[name].count]
    found = count_all_words(selection, partly, executor) if partly else {}
    return {**profile, **{name: replace(profile[name], words=words) for name, words in found.items()}}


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
        not needed or ((known := known_profile(whole)) and not any(known[name].missing for name in needed))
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
    """The profile that a store keeps, which holds only while all of its rows are selected."""
    table = selection.table
    return table.stored_profile() if isinstance(table, Store) and selection.rows == table.rows else None


def _own_names(table: Table, names: Sequence[str]) -> list[str]:
    available = table.names
    return list(dict.fromkeys(resolve(name, available, "The table") for name in names))


def _tally(row_filter: RowFilter, start: int, batch: pa.RecordBatch) -> list[list[int]]:
    return [row_filter.tally(batch)]
