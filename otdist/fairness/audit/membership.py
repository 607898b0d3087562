"""Look up every row of the sample in the population."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...rows.source import joined
from ...tables.row_digests import column_digests
from ...tables.selection.rows import Selection

_EXAMPLES = 20
_ROWS_EXPLAINED = 1000
# Where many rows are alike in the other columns, matching one of them says nothing about this column.
_FEW_ALIKE = 5


@dataclass(frozen=True)
class Membership:
    """Rows of the sample that no draw without replacement could have given."""

    foreign: int
    """Rows that the population does not have."""
    repeated: int
    """Copies beyond the number that the population has."""
    examples: tuple[int, ...] = ()
    """The first few of either kind, as row numbers of the sample from 0."""
    altered: tuple[tuple[str, int], ...] = ()
    """For each column, how many of the first thousand foreign rows match a real row in all the others."""


def look_up_rows(
    sample: Selection, population: Selection, names: list[str], executor: Executor
) -> Membership:
    digests, available = copies_in(population, sample, names, executor)
    impossible = np.flatnonzero(earlier_copies(digests) >= available)
    foreign = np.flatnonzero(available == 0)
    return Membership(
        len(foreign),
        len(impossible) - len(foreign),
        tuple(sample.table_rows(impossible[:_EXAMPLES]).tolist()),
        _altered_columns(sample, foreign[:_ROWS_EXPLAINED], population, names, executor)
        if len(foreign)
        else (),
    )


def copies_in(
    population: Selection, sample: Selection, names: list[str], executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the sample, a digest of the named columns, and how many rows of the population have it."""
    schema = _schema(population, names)
    digests = np.concatenate(
        [_digests(batch, schema).sum(axis=0) for batch in sample.batches(0, sample.rows, names)]
    )
    distinct, places = np.unique(digests, return_inverse=True)
    found = np.zeros(len(distinct), np.int64)
    rows = Rows(executor, population.columns(names))
    np.add.at(found, *run(rows, Fold("looking up rows", partial(_match, schema, distinct), _join))[0])
    return digests, found[places]


def earlier_copies(digests: np.ndarray) -> np.ndarray:
    """For each, how many before it are the same."""
    order = np.argsort(digests, kind="stable")
    counts = np.empty(len(order), np.int64)
    counts[order] = np.arange(len(order)) - np.searchsorted(digests[order], digests[order])
    return counts


def _schema(population: Selection, names: list[str]) -> pa.Schema:
    return pa.schema([(name, population.table.types[name]) for name in names])


def _altered_columns(
    sample: Selection, foreign: np.ndarray, population: Selection, names: list[str], executor: Executor
) -> tuple[tuple[str, int], ...]:
    schema = _schema(population, names)
    rows = Rows(executor, population.columns(names))
    columns = _digests(joined(list(sample.batches(0, sample.rows, names))).take(foreign), schema)
    wanted = np.sort(columns.sum(axis=0) - columns, axis=1)
    (near,) = run(rows, Fold("explaining rows", partial(_near, schema, wanted)))
    counts = np.sum((near > 0) & (near <= _FEW_ALIKE), axis=1).tolist()
    return tuple(
        sorted((each for each in zip(schema.names, counts, strict=True) if each[1]), key=lambda e: -e[1])
    )


def _digests(batch: pa.RecordBatch, schema: pa.Schema) -> np.ndarray:
    return np.array([column_digests(batch[field.name], field.type, k) for k, field in enumerate(schema)])


def _places(digests: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each of `digests` that is among the sorted `wanted`, its first place there."""
    places = np.minimum(np.searchsorted(wanted, digests), len(wanted) - 1)
    return places[wanted[places] == digests]


def _match(
    schema: pa.Schema, wanted: np.ndarray, start: int, batch: pa.RecordBatch
) -> tuple[np.ndarray, ...]:
    digests = _digests(batch, schema).sum(axis=0)
    return np.unique(_places(digests, wanted), return_counts=True)


def _join(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    places, which = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return places, np.bincount(which, np.append(first[1], second[1]), len(places)).astype(np.int64)


def _near(schema: pa.Schema, wanted: np.ndarray, start: int, batch: pa.RecordBatch) -> np.ndarray:
    """For each column, how many rows have each of its `wanted` digests without that column."""
    columns = _digests(batch, schema)
    pairs = zip(columns.sum(axis=0) - columns, wanted, strict=True)
    return np.array(
        [
            np.bincount(_places(without, line), minlength=len(line))[np.searchsorted(line, line)]
            for without, line in pairs
        ]
    )
