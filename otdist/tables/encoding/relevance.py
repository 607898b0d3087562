"""Which columns are unfit to be features. Each function takes one column's profile in every table that has it."""

import operator
import re
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..profile import ColumnProfile
from ..schema import are_local_dates
from ..values import same_but_for_rounding
from ..vocabulary import Vocabulary
from .recurrence import are_keys, overlap_by_numbering, recurring_share

CONSTANT = "constant"
IDENTIFIER = "an identifier"
_FREE_TEXT = "free text, or too many distinct values"
_NO_RECURRENCE = "an identifier or free text: most rows have a value of their own"
ROWS_TO_TELL = 30
# Fewer whole numbers than this, such as the ages of some patients, may well happen not to repeat.
_ROWS_TO_BE_SURE = 100
_HARDLY_EVER = 0.05
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index))$|[a-z](Id|ID)$")
# Each study numbers its own patients from 1, whereas its hospitals' numbers mean the same everywhere. If both have
# several rows, only the name tells them apart.
_SUBJECT_NAME = re.compile(
    r"(?i)((patient|subject|participant|respondent|person|case|sample|record|row)[\W_]?)?id"
)
# A yearly series or a life table has each of these once, as it would a row number.
_MEASURE_NAME = re.compile(r"(?i)(.*[\W_])?(age|year|month|week|day|hour)s?")


def with_values(columns: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    return [each for each in columns if each.count]


def holds_levels(columns: Sequence[ColumnProfile]) -> bool:
    """Whether the values are labels, which are only equal or different."""
    present = with_values(columns)
    if present[0].kind in ("category", "text"):
        return True
    # A survey counts the words of numbers that may be codes.
    if not all(each.words or each.kind == "category" for each in present):
        return False
    if may_be_codes(*present):
        return not _why_not_levels(present)
    # Long integers may be a measure, such as nanoseconds, whose order a few ties must not cost.
    return not (_are_mostly_distinct(present) or _are_many_keys(present))


def is_named_id(column: ColumnProfile) -> bool:
    """Such as `hospital_id` or `CustomerID`, whose numbers are never a magnitude."""
    return column.name.lower().endswith("id") and bool(_KEY_NAME.search(column.name))


def may_be_codes(*columns: ColumnProfile) -> bool:
    """Whether these are whole numbers that look like an identifier, but will be levels if they prove to recur."""
    present = with_values(columns)
    if not present or not all(map(_holds_whole_numbers, present)) or all(map(_counts_rows, present)):
        return False
    if _names_subjects(present[0]) and len(present) == 1:
        return not _number_rows(present)
    if _names_subjects(present[0]):
        # Numbers that take most of their range overlap in any case, so there is no need to count them.
        return any(2 * len(np.unique(each.sample)) <= each.maximum - each.minimum for each in present)
    return is_named_id(present[0]) or (len(present) > 1 and _number_rows(present))


def vocabulary_of(columns: Sequence[ColumnProfile]) -> Vocabulary:
    return reduce(operator.add, map(_own_vocabulary, columns))


def _own_vocabulary(column: ColumnProfile) -> Vocabulary:
    return column.words or Vocabulary.listing(column.counts or {})


def why_unusable(*columns: ColumnProfile) -> str | None:
    """Why a column cannot be a feature, even if asked for."""
    if unread := columns[0].column.unread:
        return f"unread, since it holds {unread}"
    return None if with_values(columns) else "empty"


def why_unhelpful(*columns: ColumnProfile, for_comparing: bool = False) -> str | None:
    """Why a column is not a feature unless asked for.

    A reference is compared with tables yet to be seen, so `for_comparing` asks that most of its own words repeat.
    """
    if not (present := with_values(columns)):
        return None
    texts = [each for each in present if each.kind == "text"]
    if not all(each.words for each in texts):
        return _FREE_TEXT
    # Beside no other text, dates such as 01/02/2024 may yet meet dates whose order is known.
    if texts and len(columns) == 1 and are_local_dates(vocabulary_of(texts).counts):
        return _FREE_TEXT
    if not any(each.missing or each.infinite for each in columns) and _is_constant(present):
        return CONSTANT
    if not holds_levels(present):
        return IDENTIFIER if present[0].kind == "number" and _number_rows(present) else None
    if for_comparing:
        return _NO_RECURRENCE if _are_mostly_distinct(present) else None
    return _why_not_levels(present)


def _is_constant(columns: Sequence[ColumnProfile]) -> bool:
    if holds_levels(columns):
        return vocabulary_of(columns).distinct == 1
    if moments := [each.moments for each in columns if each.moments is not None]:
        return all(
            not squares.any() and np.array_equal(means, moments[0][1]) for _, means, squares in moments
        )
    values = np.array([each.minimum for each in columns])
    return all(len(each.counts or ()) == 1 for each in columns) and bool(
        same_but_for_rounding(values, values[:1]).all()
    )


def _why_not_levels(columns: Sequence[ColumnProfile]) -> str | None:
    """Words are levels if they recur, in a table or across two, unless they do so only by numbering the rows."""
    own = list(map(_own_vocabulary, columns))
    if sum(each.rows for each in own) < ROWS_TO_TELL and not _names_subjects(columns[0]):
        return None
    if recurring_share(own) < _HARDLY_EVER:
        return _NO_RECURRENCE
    may_number_rows = are_keys(own) or _names_subjects(columns[0])
    return IDENTIFIER if len(own) == 2 and may_number_rows and overlap_by_numbering(*own) else None


def _names_subjects(column: ColumnProfile) -> bool:
    return bool(_SUBJECT_NAME.fullmatch(column.name))


def _are_mostly_distinct(columns: Sequence[ColumnProfile]) -> bool:
    words = vocabulary_of(columns)
    return (
        words.rows >= ROWS_TO_TELL and words.distinct > words.rows / 2 and words.unrepeated > words.rows / 3
    )


def _are_many_keys(columns: Sequence[ColumnProfile]) -> bool:
    own = list(map(_own_vocabulary, columns))
    return sum(each.rows for each in own) >= ROWS_TO_TELL and are_keys(own)


def _holds_whole_numbers(column: ColumnProfile) -> bool:
    return column.kind == "number" and not np.any(column.sample % 1)


def _never_repeats(column: ColumnProfile) -> bool:
    return len(np.unique(column.sample)) == len(column.sample)


def _counts_rows(column: ColumnProfile) -> bool:
    """Such as 1 to n, in any order."""
    return column.maximum - column.minimum + 1 == column.count and _never_repeats(column)


def _number_rows(columns: Sequence[ColumnProfile]) -> bool:
    """Whole numbers that are named as keys are, or that never repeat and either rise steadily or fill their range."""
    values = np.concatenate([each.sample for each in columns])
    name = columns[0].name
    if np.any(values % 1) or (len(columns) > 1 and _MEASURE_NAME.fullmatch(name)):
        return False
    unique = list(filter(_never_repeats, columns))
    are_many = len(np.unique(values)) >= ROWS_TO_TELL
    if is_named_id(columns[0]):
        return are_many or (_names_subjects(columns[0]) and (len(columns) > 1 or bool(unique)))
    most = max(each.count for each in columns)
    # A small table may lack repeats by chance, so the largest has the say.
    if not are_many or any(each.count == most and each not in unique for each in columns):
        return False
    judges = [each for each in unique if each.count >= min(most, _ROWS_TO_BE_SURE)]
    return (
        bool(_KEY_NAME.search(name))
        or _fill_range(unique)
        or any(_fill_range([each]) or _rise(each.sample) for each in judges)
    )


def _fill_range(columns: Sequence[ColumnProfile]) -> bool:
    span = max(each.maximum for each in columns) - min(each.minimum for each in columns)
    rows = sum(each.count for each in columns)
    return span < rows * (2 if rows >= _ROWS_TO_BE_SURE else 1.25)


def _rise(values: np.ndarray) -> bool:
    """As a counter does. A table may also be sorted by a measure, but that thins out toward its ends."""
    steps = np.diff(values)
    if len(steps) < 2 or np.any(steps <= 0):
        return False
    # The median step ignores a few jumps, as between blocks of numbers.
    tenths = [np.median(part) for part in np.array_split(steps, min(10, len(steps) // ROWS_TO_TELL + 1))]
    bend = np.abs((values - values[0]) / steps.sum() - np.linspace(0, 1, len(values))).max()
    is_even = bend < max(0.1, 1.63 / np.sqrt(len(values)))  # Kolmogorov's test at 1%, for a few rows
    return bool(is_even or (len(tenths) > 2 and max(tenths) <= 1.5 * min(tenths)))
