"""Numbers that are labels: codes, and those that only restate a column which the repair leaves as it is."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...tables.profile import FEW_VALUES, ColumnProfile, Profile
from ...tables.schema import Column
from ...tables.selection.groups import Groups
from ...tables.values import codes_of, numbers

_CODE = re.compile(r"(?i:(^|[\W_])(id|key|code|zip|zipcode|postcode|fips))$|[a-z](Id|ID|Code)$")
_PARTS_OF_A_DATE = "year", "month", "day", "day_of_week", "hour", "minute"
_EXCEPTIONS = 0.01
_TIMES_RARER = 20
_ROWS_A_LEVEL = 4


def is_code(column: ColumnProfile) -> bool:
    """Whole numbers that are named as `hospital_id` or `zip` are. Two values make a flag, whatever its name."""
    return (
        bool(_CODE.search(column.name))
        and len(column.value_counts or "...") > 2
        and not np.any(column.sample % 1)
    )


def possible_originals(columns: Sequence[Column]) -> list[str]:
    """The columns of words or dates that a number might restate."""
    return [
        each.name
        for each in columns
        if each.kind == "time" or (each.kind == "category" and len(each.levels) <= FEW_VALUES)
    ]


def restated(
    batch: pa.RecordBatch,
    columns: Sequence[Column],
    profile: Profile,
    names: Sequence[str],
    groups: Groups,
) -> dict[str, str]:
    """For each of the `names` that one of the `columns` decides, that column. The rows are in random order.

    A number that the group decides is left out, since it is just what a repair must remove.
    """
    few = {name: _codes(numbers(batch[name])) for name in names if profile[name].value_counts}
    originals = sorted(_levels(batch, columns, profile) if few else (), key=lambda each: each[1].max())
    found = {}
    for name, values in few.items():
        original = next((column for column, levels in originals if _decides(levels, values)), None)
        if original and not _decides(groups.of(batch), values):
            found[name] = original
    return found


def _levels(
    batch: pa.RecordBatch, columns: Sequence[Column], profile: Mapping[str, ColumnProfile]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each row's level in each column, or in each part of a date."""
    for column in columns:
        array = batch[column.name]
        if column.kind == "category":
            codes = codes_of(array, column.levels)
            yield column.name, _codes(np.where(codes < len(column.levels), codes, np.nan))
        elif column.kind == "time":
            moments = array if pa.types.is_timestamp(array.type) else array.cast(pa.timestamp("ms"))
            yield from (
                (column.name, _codes(numbers(getattr(pc, part)(moments)))) for part in _PARTS_OF_A_DATE
            )
        elif profile[column.name].value_counts:
            yield column.name, _codes(numbers(array))


def _codes(values: np.ndarray) -> np.ndarray:
    """From 0, with -1 for a gap."""
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])


def _decides(levels: np.ndarray, values: np.ndarray) -> bool:
    """Whether nearly every row has its level's commonest value, as it would not by chance."""
    both = (levels >= 0) & (values >= 0)
    if np.count_nonzero(both) < max(np.count_nonzero(values >= 0) / 2, _ROWS_A_LEVEL * (levels.max() + 1), 1):
        return False
    levels, values = levels[both], values[both]
    shape = levels.max() + 1, values.max() + 1

    def exceptions(own: np.ndarray) -> int:
        counts = np.bincount(levels * shape[1] + own, minlength=shape[0] * shape[1]).reshape(shape)
        return int(len(own) - counts.max(axis=1).sum())

    found = exceptions(values)
    return found <= _EXCEPTIONS * len(values) and exceptions(np.roll(values, 1)) > _TIMES_RARER * found
