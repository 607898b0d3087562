"""The rows that an unbalanced or partial plan leaves without a partner."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..rows.source import Source
from ..tables.selection.rows import take_rows
from ..transport.plan.result import TransportResult
from .weighted_tables import WeightedTable

PARTNERLESS = 0.1
"""A row that moves less than this share of its weight has found no partner."""
_LISTED = 20


class PartnerlessRows(NamedTuple):
    total: int
    rows: np.ndarray
    """The row numbers of the rows that move least, least first."""
    moved_shares: np.ndarray
    values: pa.Table | None


def find_partnerless(
    result: TransportResult, sides: Sequence[WeightedTable], ids: Sequence[str], executor: Executor
) -> list[PartnerlessRows]:
    return [
        _of_side(side, own.moved_share().source, ids, executor)
        for side, own in zip(sides, (result, result.transposed()), strict=True)
    ]


def _of_side(
    table: WeightedTable, moved_share: Source, ids: Sequence[str], executor: Executor
) -> PartnerlessRows:
    sources = [moved_share, *table.cloud.sources[1:]]
    ((count, positions, shares),) = run(
        Rows(executor, *sources), Fold("find partnerless rows", _least, _merged)
    )
    if not count:
        return PartnerlessRows(0, positions, shares, None)
    names = [table.column(name).name for name in dict.fromkeys([*ids, *table.encoding.columns])]
    values, rows = take_rows(table.selection, np.sort(positions), executor, names)
    order = positions.argsort().argsort()
    return PartnerlessRows(count, rows[order], shares, values.take(order))


def _least(start: int, shares: np.ndarray, *weights: np.ndarray) -> tuple:
    places = np.flatnonzero((shares < PARTNERLESS) & (weights[0] > 0 if weights else True))
    return _listed(len(places), start + places, shares[places])


def _merged(first: tuple, second: tuple) -> tuple:
    return _listed(first[0] + second[0], np.r_[first[1], second[1]], np.r_[first[2], second[2]])


def _listed(count: int, positions: np.ndarray, shares: np.ndarray) -> tuple:
    least = np.argsort(shares, kind="stable")[:_LISTED]
    return count, positions[least], shares[least]
