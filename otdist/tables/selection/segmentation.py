"""Rows put into segments by their values in one or more columns, as `by` asks."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ..correspondence import counts_as
from ..names import listed, resolve
from ..profile import FEW_VALUES, ColumnProfile, Profile
from ..schema import Kind
from ..surveys import Survey
from ..values import as_number, codes_of, spelt
from .groups import counts_for_classing
from .rows import Selection

MAX_SEGMENTS = 2000
OTHER = "(other)"
MISSING = "(missing)"
_MOST_COUNTED = 2**18
_RESERVED = re.compile(r'["\\]*\((other|missing)\)["\\]*')
_PUNCTUATION = re.compile(r'[,="]')

Combination = tuple[str | float | None, ...]
"""One value from each column, with None for a gap."""


@dataclass(frozen=True)
class Segmentation:
    """One segment for each listed combination, then one for all other rows, and one for rows with only gaps.

    A gap is a value of its own, so a row that lacks one column still joins only rows that agree in the rest.
    """

    columns: tuple[str, ...]
    kinds: tuple[Kind, ...]
    combinations: tuple[Combination, ...]
    """In sorted order, with gaps last."""

    def __len__(self) -> int:
        return len(self.combinations) + 2

    @cached_property
    def values(self) -> list[tuple]:
        """For each column, the values that the combinations use."""
        return [
            tuple(sorted({each[at] for each in self.combinations} - {None}))
            for at in range(len(self.columns))
        ]

    @property
    def names(self) -> list[str]:
        """Such as `north` for one column, and `region=north, sex=(missing)` for several. No two are equal."""
        return [*map(self._name, self.combinations), OTHER, MISSING]

    def spelt_as(self, names: Sequence[str]) -> "Segmentation":
        """For a table that may spell the columns' names differently."""
        return replace(self, columns=tuple(resolve(name, names, "`by`") for name in self.columns))

    def of(self, batch: pa.RecordBatch) -> np.ndarray:
        """Each row's segment, as int32."""
        keys = _keys(self.columns, self.values, batch)
        if len(self.columns) == 1:
            return keys
        listed_keys, segments = self._lookup
        places = np.searchsorted(listed_keys, keys)
        return np.where(listed_keys[places] == keys, segments[places], np.int32(len(self) - 2))

    def sizes(self, selection: Selection, profile: Profile | None, executor: Executor) -> np.ndarray:
        """The rows in each segment. The selection's `profile` saves a pass if there is one column."""
        column = profile[self.columns[0]] if profile and len(self.columns) == 1 else None
        if column is None or column.counts is None:
            fold = Fold("counting segments", self._count)
            return run(Rows(executor, selection.columns(self.columns)), fold)[0]
        counts = counts_as(self.values[0], column)
        sizes = [counts[value] for value in self.values[0]]
        return np.array([*sizes, column.count - sum(sizes), column.missing])

    def _count(self, start: int, batch: pa.RecordBatch) -> np.ndarray:
        return np.bincount(self.of(batch), minlength=len(self))

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray]:
        """The key and the segment of each combination, and lastly of a row of gaps, whose key is the highest."""
        rows = [*self.combinations, (None,) * len(self.columns)]
        codes = []
        for column, values in zip(zip(*rows, strict=True), self.values, strict=True):
            places = {value: place for place, value in enumerate(values)} | {None: len(values) + 1}
            codes.append([places[value] for value in column])
        segments = np.array([*range(len(self.combinations)), len(self) - 1], np.int32)
        return np.ravel_multi_index(codes, _shape(self.values)), segments

    def _name(self, combination: Combination) -> str:
        has_several = len(self.columns) > 1
        parts = []
        for column, kind, value in zip(self.columns, self.kinds, combination, strict=True):
            text = MISSING if value is None else spelt(value, kind)
            if value is not None and (
                _RESERVED.fullmatch(text) or (has_several and _PUNCTUATION.search(text))
            ):
                text = json.dumps(text, ensure_ascii=False)
            parts.append(f"{column}={text}" if has_several else text)
        return ", ".join(parts)


def choose_segments(
    surveys: Sequence[Survey], by: Sequence[str], executor: Executor, commonest: int | None = None
) -> Segmentation:
    """A segment for each combination that any of the tables has, or for the `commonest` of them only.

    The columns are named as the first table spells them.
    """
    names = tuple(dict.fromkeys(resolve(name, surveys[0].profile, "`by`") for name in by))
    profiles = [
        [each.as_category(resolve(name, each.profile, "`by`"), executor) for name in names]
        for each in surveys
    ]
    if commonest is None and (infinite := [each.name for own in profiles for each in own if each.infinite]):
        raise InputError(
            f"`by`: column {infinite[0]!r} has infinite values. Leave such rows out with `where`"
        )
    kinds, values = zip(*map(_shared_values, zip(*profiles, strict=True)), strict=True)
    counts: Counter = Counter()
    for survey, own in zip(surveys, profiles, strict=True):
        counts.update(_count_combinations(survey.selection, own, values, executor))
    if commonest is None and len(counts) > MAX_SEGMENTS:
        raise _too_many(names, MAX_SEGMENTS)
    chosen = [combination for combination, _ in counts.most_common(commonest)]
    chosen.sort(key=lambda combination: [(value is None, value) for value in combination])
    return Segmentation(names, kinds, tuple(chosen))


def _shared_values(columns: Sequence[ColumnProfile]) -> tuple[Kind, tuple]:
    """The kind and the values of a column in all the tables, which may store it with different types."""
    kind = next((column.kind for column in columns if column.count), columns[0].kind)
    values: set = set()
    for column in columns:
        if column.count and column.kind == "text":
            raise _too_many([column.name], MAX_SEGMENTS)
        if column.count and counts_for_classing(column) is None:
            raise InputError(
                f"`by`: column {column.name!r} has too many values. The limit is {FEW_VALUES} numbers or dates; "
                "`text` reads numbers as categories"
            )
        found = counts_as(sorted(values), column)
        values |= {spelt(each, kind) if kind == "category" else as_number(each) for each in found}
    return kind, tuple(sorted(values))


def _count_combinations(
    selection: Selection, columns: Sequence[ColumnProfile], values: Sequence[tuple], executor: Executor
) -> dict[Combination, int]:
    """The rows of each combination that occurs, except for the one that has only gaps."""
    if len(columns) == 1:
        by_value = counts_as(values[0], columns[0])
        return {(value,): by_value[value] for value in values[0]}
    names = [column.name for column in columns]
    if math.prod(_shape(values)) > np.iinfo(np.int64).max:
        raise InputError(f"`by`: {listed(names)} have too many values between them. Use fewer columns")
    fold = Fold("finding segments", partial(_count_keys, names, values), _merge_counts)
    ((keys, counts),) = run(Rows(executor, selection.columns(names)), fold)
    if len(keys) > _MOST_COUNTED:
        raise _too_many(names, _MOST_COUNTED)
    codes = np.array(np.unravel_index(keys, _shape(values)))
    other = np.array([len(own) for own in values])[:, None]
    wanted = (codes != other).all(axis=0) & (codes < other).any(axis=0)
    decoded = (
        np.array([*own, None, None], object)[own_codes[wanted]]
        for own, own_codes in zip(values, codes, strict=True)
    )
    return dict(zip(zip(*decoded, strict=True), counts[wanted].tolist(), strict=True))


def _too_many(names: Sequence[str], limit: int) -> InputError:
    what = "values" if len(names) == 1 else "combinations of values"
    return InputError(
        f"`by`: there are too many {what} of {listed(names)}. The limit is {limit:,}; use bands, fewer columns "
        "or `where`"
    )


def _shape(values: Sequence[tuple]) -> list[int]:
    """Each column has a code for each of its values, one for any other value, and one for a gap."""
    return [len(each) + 2 for each in values]


def _keys(names: Sequence[str], values: Sequence[tuple], batch: pa.RecordBatch) -> np.ndarray:
    """One number for each row, which two rows share only if they have the same code in every column."""
    codes = [codes_of(batch[name], own) for name, own in zip(names, values, strict=True)]
    return codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, _shape(values))


def _count_keys(names: Sequence[str], values: Sequence[tuple], start: int, batch: pa.RecordBatch) -> tuple:
    return tuple(np.unique(_keys(names, values, batch), return_counts=True))


def _merge_counts(first: tuple, second: tuple) -> tuple:
    keys, places = np.unique(np.concatenate([first[0], second[0]]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([first[1], second[1]])).astype(np.int64)
    # One key over the limit is enough to refuse the columns, and keeps the memory bounded.
    return keys[: _MOST_COUNTED + 1], counts[: _MOST_COUNTED + 1]
