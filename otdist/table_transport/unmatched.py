"""The rows that an unbalanced or partial plan leaves without a partner."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..rows.source import Source
from ..tables.selection.rows import take_rows
from .weighted_tables import WeightedTable

PARTNERLESS = 0.1
"""A row that moves less than this share of its weight has found no partner."""
_LISTED = 20


class UnmatchedRows(NamedTuple):
    total: int
    rows: np.ndarray
    """The numbers of those that move least, least first."""
    moved_shares: np.ndarray
    values: pa.Table | None


def find_unmatched(
    table: WeightedTable, moved_share: Source, ids: list[str], executor: Executor
) -> UnmatchedRows:
    sources = [moved_share, *table.cloud.sources[1:]]
    ((count, positions, shares),) = run(Rows(executor, *sources), Fold("find leftovers", _least, _merged))
    if not count:
        return UnmatchedRows(0, positions, shares, None)
    names = [table.column(name).name for name in dict.fromkeys([*ids, *table.encoding.columns])]
    values, rows = take_rows(table.selection, np.sort(positions), executor, names)
    order = positions.argsort().argsort()
    return UnmatchedRows(count, rows[order], shares, values.take(order))


def _least(start: int, shares: np.ndarray, *weights: np.ndarray) -> tuple:
    places = np.flatnonzero((shares < PARTNERLESS) & (weights[0] > 0 if weights else True))
    return _listed(len(places), start + places, shares[places])


def _merged(first: tuple, second: tuple) -> tuple:
    return _listed(first[0] + second[0], np.r_[first[1], second[1]], np.r_[first[2], second[2]])


def _listed(count: int, positions: np.ndarray, shares: np.ndarray) -> tuple:
    least = np.argsort(shares, kind="stable")[:_LISTED]
    return count, positions[least], shares[least]
