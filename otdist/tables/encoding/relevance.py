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

CONSTANT = "constant"
ROWS_TO_TELL = 30
# Fewer whole numbers than this, such as the ages of some patients, may well happen not to repeat.
_ROWS_TO_BE_SURE = 100
_ROWS_IN_A_GROUP = 10
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index))$|[a-z](Id|ID)$")


def with_values(columns: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    return [each for each in columns if each.count]


def holds_levels(columns: Sequence[ColumnProfile]) -> bool:
    """Whether the values are labels, which are only equal or different."""
    present = with_values(columns)
    if present[0].kind in ("category", "text"):
        return True
    # A survey counts the words of numbers that may be codes. They are codes if they repeat.
    is_counted = all(each.words or each.kind == "category" for each in present)
    return is_counted and not _label_rows(present)


def names_groups(*columns: ColumnProfile) -> bool:
    """Whole numbers such as `hospital_id`, which are named as a key is but stand for many rows each."""
    if columns[0].kind != "number" or not _IDENTIFIER.search(name := columns[0].name):
        return False
    values = np.concatenate([each.sample for each in columns])
    are_few = ROWS_TO_TELL <= len(np.unique(values)) <= len(values) / _ROWS_IN_A_GROUP
    return are_few and name.lower().endswith("id") and not np.any(values % 1)


def vocabulary_of(columns: Sequence[ColumnProfile]) -> Vocabulary:
    return reduce(operator.add, map(_own_vocabulary, columns))


def _own_vocabulary(column: ColumnProfile) -> Vocabulary:
    return column.words or Vocabulary.listing(column.counts or {})


def why_unusable(*columns: ColumnProfile) -> str | None:
    """Why a column cannot be a feature, even if asked for."""
    if unread := columns[0].column.unread:
        return f"unread, since it holds {unread}"
    if not (present := with_values(columns)):
        return "empty"
    texts = [each for each in present if each.kind == "text"]
    if texts and (
        not all(each.words for each in texts)
        or _label_rows(present)
        or are_local_dates(vocabulary_of(present).counts)
    ):
        return "free text, or too many distinct values"
    return None


def why_unhelpful(*columns: ColumnProfile) -> str | None:
    """Why a column is not a feature unless asked for."""
    if not (present := with_values(columns)):
        return None
    if not any(each.missing or each.infinite for each in columns) and _is_constant(present):
        return CONSTANT
    if holds_levels(present):
        is_key = _label_rows(present)
        return "an identifier or free text: most rows have a value of their own" if is_key else None
    return "an identifier" if present[0].kind == "number" and _number_rows(present) else None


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


def _label_rows(columns: Sequence[ColumnProfile]) -> bool:
    """Words that seldom repeat in the tables together, or that are a key in each of them."""
    own = list(map(_own_vocabulary, columns))
    words = reduce(operator.add, own)
    if words.rows < ROWS_TO_TELL:
        return False
    are_keys = all(each.unrepeated >= 0.9 * each.rows for each in own)
    return are_keys or (words.distinct > words.rows / 2 and words.unrepeated > words.rows / 3)


def _number_rows(columns: Sequence[ColumnProfile]) -> bool:
    """Whole numbers that are named as keys are, or that never repeat and either rise steadily or fill their range."""
    values = np.concatenate([each.sample for each in columns])
    if len(np.unique(values)) < ROWS_TO_TELL or np.any(values % 1):
        return False
    name = columns[0].name
    most = max(each.count for each in columns)
    unique = [each for each in columns if len(np.unique(each.sample)) == len(each.sample)]
    is_named = bool(_IDENTIFIER.search(name))
    if is_named and name.lower().endswith("id"):
        return True
    # A small table may lack repeats by chance, so the largest has the say.
    if any(each.count == most and each not in unique for each in columns):
        return False
    judges = [each for each in unique if each.count >= min(most, _ROWS_TO_BE_SURE)]
    return (
        is_named or _fill_range(unique) or any(_fill_range([each]) or _rise(each.sample) for each in judges)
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
