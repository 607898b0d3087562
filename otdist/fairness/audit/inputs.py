"""The sample and the baseline that it is checked against, with their columns matched and their cells counted."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...tables.encoding.features import fit_feature
from ...tables.encoding.hashing import with_hashed
from ...tables.encoding.points import Encoding, choose_encoding
from ...tables.names import listed, resolve, simplified
from ...tables.profile import ColumnProfile, Profile, merge
from ...tables.schema import index_columns
from ...tables.selection.groups import Cells, choose_cells
from ...tables.selection.rows import Selection, load_rows
from ...tables.surveys import profile_columns, select_rows
from ...tables.table import Table
from ...tables.values import is_missing, numbers
from ..labels import NOTICE_COLUMN, ROW_COLUMN
from .alignment import aligned, blanked, counterpart, with_lost_levels
from .arguments import Role
from .missing_decisions import rows_without_record
from .totals import refuse_totals

COUNT = "count"
OWN_COLUMNS = ROW_COLUMN, NOTICE_COLUMN
_MOST_COUNT_ROWS = 2**16
NOUNS = {"population": "population", "reference": "reference", "counts": "table of counts", "alone": "sample"}


@dataclass(frozen=True)
class AuditChoices:
    """Which columns mean what, and which rows count."""

    sensitive: Sequence[str]
    outcome: str
    positive: Sequence[str] = ()
    label: str | None = None
    label_positive: Sequence[str] = ()
    features: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    where: Sequence[str] = ()


class GroupCells(Cells):
    """Cells by sensitive group alone, for a table without decisions."""

    @property
    def parts(self) -> tuple:
        return self.sensitive

    @property
    def shape(self) -> tuple[int, ...]:
        return super().shape[:1]


@dataclass(frozen=True, eq=False)
class AuditInputs:
    role: Role
    sample: Selection
    baseline: Selection
    """The population, the reference or the table of counts."""
    profile: Profile
    """Of the baseline's columns that the sample has too."""
    encoding: Encoding | None
    """None for a table of counts, or a sample alone."""
    cells: Cells
    """The cells that are tested: by group, and by label and outcome if the baseline has those."""
    sample_counts: np.ndarray
    baseline_counts: np.ndarray
    claimed_cells: Cells
    """The cells of the sample's own fairness figures: by group, any label, and outcome."""
    claimed_counts: np.ndarray
    unshared: tuple[str, ...]
    """The baseline's columns that the sample lacks, or has left blank."""
    undecided: int
    """Rows of the sample that are tested, but lack a decision or a label and so count in no fairness figure."""
    is_filtered: bool
    """Whether the baseline's condition, if it has one, could be applied to the sample too."""
    gaps: int = 0
    """How many decisions the baseline lacks, where it has others."""

    @property
    def knows_decisions(self) -> bool:
        return not isinstance(self.cells, GroupCells)

    @property
    def groups(self) -> GroupCells:
        return GroupCells(self.cells.sensitive, self.cells.outcome)

    @property
    def pool_counts(self) -> np.ndarray:
        """The rows that an honest sample is a random part of. Beside a reference, those are both tables' rows."""
        return self.baseline_counts + (self.sample_counts if self.role == "reference" else 0)

    @property
    def pool(self) -> list[Selection]:
        return [self.baseline, self.sample] if self.role == "reference" else [self.baseline]


def prepare_inputs(
    sample: Table, baseline: Table, role: Role, choices: AuditChoices, executor: Executor
) -> AuditInputs:
    theirs = baseline.names
    excluded = [resolve(name, [*theirs, *sample.names], "`exclude`") for name in set(choices.exclude)]
    ignored = [name for name in theirs if counterpart(name, excluded) or name.startswith(OWN_COLUMNS)]
    named = [*choices.sensitive, choices.outcome, choices.label or "", *(choices.features or ())]
    ignored += [name for name in index_columns(baseline.columns) if not counterpart(name, named)]
    sample = aligned(sample, baseline, [*ignored, *([COUNT] if role == "counts" else [])], NOUNS[role])
    choices = _resolved(choices, sample.names)
    for name in choices.sensitive:
        if name in ignored:
            raise InputError(f"`exclude`: {name!r} is the sensitive column, which every audit needs")
        resolve(name, theirs, f"`sensitive`, in the {NOUNS[role]}")
    decisions = [name for name in (choices.label, choices.outcome) if name]
    withheld = {*_blank(sample), *_blank(baseline)} - set(choices.sensitive)
    shared = [name for name in theirs if name in sample.names and name not in (*ignored, *withheld)]
    known = (
        [name for name in decisions if name in shared]
        if choices.outcome in shared and role != "alone"
        else []
    )

    local = executor.local()
    rows = select_rows(baseline, choices.where, executor, required=[*choices.sensitive, *known])
    unrecorded = np.empty(0, np.int64)
    gaps = sum(rows.missing.get(name, 0) for name in known)
    if gaps:
        everyone = select_rows(baseline, choices.where, executor, required=choices.sensitive)
        claims = _select_sample(sample, rows, choices, choices.sensitive, local)
        others = [name for name in shared if name not in known] if role == "population" else None
        if (found := rows_without_record(claims, everyone, rows, others, known, executor)) is None:
            shared = [name for name in shared if name not in known]
            rows = everyone
            known = []
        else:
            unrecorded = found
    profile = profile_columns(rows, shared, executor)
    sample, ambiguous = with_lost_levels(sample, rows, profile)
    drawn = _select_sample(
        blanked(sample, unrecorded, known, baseline), rows, choices, [*choices.sensitive, *known], local
    )
    decided = _select_sample(sample, rows, choices, [*choices.sensitive, *decisions], local)
    own = profile_columns(decided if len(unrecorded) else drawn, [*choices.sensitive, *decisions], local)
    for name in (*choices.sensitive, *known):
        _check_spelling(own[name], profile[name], NOUNS[role])
    both = {name: merged_profile(column, profile.get(name)) for name, column in own.items()}
    claimed = choose_cells(
        both, choices.sensitive, choices.outcome, choices.positive, choices.label, choices.label_positive
    )
    cells = GroupCells(claimed.sensitive, claimed.outcome)
    tested = replace(claimed, label=claimed.label if choices.label in known else None) if known else cells
    encoding = None if role in ("counts", "alone") else _encoding(profile, choices, ambiguous)
    if encoding and role == "reference":
        encoding = _refitted(encoding, profile, profile_columns(drawn, encoding.columns, local))
    return AuditInputs(
        role,
        drawn,
        rows,
        profile,
        encoding,
        tested,
        tested.counts(drawn, local),
        _listed_counts(rows, tested, drawn) if role == "counts" else tested.counts(rows, executor),
        claimed,
        claimed.counts(decided, local),
        ()
        if role == "counts"
        else tuple(
            name
            for name in theirs
            if name not in (*shared, *ignored, *_blank(baseline), *decisions * bool(gaps))
        ),
        max(0, drawn.rows - decided.rows),
        not choices.where or drawn.row_filter.condition is not None,
        gaps,
    )


def _blank(table: Table) -> list[str]:
    return [column.name for column in table.columns if column.kind == "empty"]


def _check_spelling(own: ColumnProfile, other: ColumnProfile, noun: str) -> None:
    if own.counts and other.counts and not set(own.counts) & set(other.counts):
        first, second = (listed([str(value) for value in each.counts or ()]) for each in (own, other))
        raise InputError(
            f"Column {own.name!r} is {first} in the sample, but {second} in the {noun}. Spell both alike"
        )


def _resolved(choices: AuditChoices, columns: list[str]) -> AuditChoices:
    def find(name: str, flag: str) -> str:
        return resolve(name, columns, f"{flag}, in the sample")

    return replace(
        choices,
        sensitive=[find(name, "`sensitive`") for name in choices.sensitive],
        outcome=find(choices.outcome, "`outcome`"),
        label=choices.label and find(choices.label, "`label`"),
        features=[find(name, "`features`") for name in choices.features or ()],
    )


def _select_sample(
    sample: Table, baseline: Selection, choices: AuditChoices, required: Sequence[str], executor: Executor
) -> Selection:
    """The rows of an honest sample that meet a condition are an honest sample of the rows that meet it."""
    condition = baseline.row_filter.condition
    applies = condition is not None and set(condition.names) <= set(sample.names)
    try:
        return select_rows(sample, choices.where if applies else (), executor, required, values_may_lack=True)
    except InputError as error:
        raise InputError(f"In the sample: {error}") from None


def merged_profile(own: ColumnProfile, other: ColumnProfile | None) -> ColumnProfile:
    """A column's values in either table, since a group that only the sample has is evidence and no mistake."""
    if other is None or "text" in (own.kind, other.kind):
        return own if other is None or own.kind == "text" else other
    if own.kind != "category":
        return merge(other, own)
    counts = dict(sorted((Counter(own.counts) + Counter(other.counts)).items()))
    column = replace(other.column, levels=tuple(counts))
    rows = np.array(list(counts.values()))
    return ColumnProfile(column, int(rows.sum()), own.missing + other.missing, level_counts=rows)


def _encoding(profile: Profile, choices: AuditChoices, ambiguous: list[str]) -> Encoding:
    outcome = [choices.outcome] if choices.outcome in profile else []
    skipped = [name for name in ambiguous if name not in (*choices.sensitive, *outcome)]
    encoding = choose_encoding(profile, choices.features, skipped, never=outcome, always=choices.sensitive)
    reasons = dict.fromkeys(skipped, "its blanks in the sample may stand for a level such as None or NA")
    return replace(encoding, left_out={**encoding.left_out, **reasons})


def _refitted(encoding: Encoding, reference: Profile, sample: Profile) -> Encoding:
    """To both tables. Levels and scales taken from a small reference would set every other table apart from it."""
    words = [name for name in encoding.columns if sample[name].kind == "text"]
    features = (
        each if each.name in words else fit_feature(merged_profile(sample[each.name], reference[each.name]))
        for each in encoding.features
    )
    return with_hashed(replace(encoding, features=tuple(features)), words)


def _listed_counts(listing: Selection, cells: Cells, sample: Selection) -> np.ndarray:
    """Rows by cell, from a table with the columns that make the cells, and `count`."""
    if listing.table.rows > _MOST_COUNT_ROWS:
        raise InputError(f"`counts`: the table has {listing.table.rows:,} rows, but should have one a cell")
    rows = load_rows(listing)
    column = rows.column(name := resolve(COUNT, rows.column_names, "`counts`")).combine_chunks()
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    counts = numbers(column) if numeric and not is_missing(column).any() else np.array([-1])
    if not np.all((counts >= 0) & (counts < 1e15) & (counts == np.floor(counts))) or not counts.any():
        raise InputError("`counts`: every count must be a whole number of rows, from 0, and some above 0")
    if counts.sum() < sample.rows:
        raise InputError(
            f"`counts`: they add up to {counts.sum():,.0f}, fewer than the sample's {sample.rows:,} rows. "
            "Give the whole population's rows, not shares or percentages"
        )
    _check_groups(cells)
    refuse_totals(rows.drop_columns(name), counts, load_rows(sample))
    totals = np.bincount(cells.of(rows), counts, np.prod(cells.shape))
    return totals.astype(np.int64).reshape(cells.shape)


def _check_groups(cells: Cells) -> None:
    """Counts are typed by hand, and a group that does not exist would be found missing from the sample."""
    for part in cells.sensitive:
        spellings: dict[str, str] = {}
        for text in part.texts:
            plain = simplified(unicodedata.normalize("NFKC", text)).removesuffix(".")
            if (first := spellings.setdefault(plain, text)) != text:
                raise InputError(f"`counts`: {first!r} and {text!r} look like one group. Spell them alike")
