"""Keep `statistics.parquet`, which has every statistic of every period, in step with the sketches."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from ... import progress
from ...build import build_digest
from ...tables.sketch.table import TableSketch
from ..findings.statistics import NAMES, RECENT, Recent, statistics_of
from .history import History
from .periods import Calendar
from .pieces import Piece

STATISTICS = "statistics.parquet"
_PERIODS_AT_ONCE = 256


def tabulate(
    history: History, periods: Mapping[int, Sequence[Piece]], calendar: Calendar
) -> tuple[pa.Table, pa.Table | None]:
    """The statistics of these periods, and those that they replace. Each row starts with its `period`."""
    numbers = np.array(list(periods))
    starts = calendar.starts(numbers)
    own = np.array([_digest(pieces) for pieces in periods.values()], np.uint64).cumsum()
    # A period's statistics depend on its own pieces and on those of the periods just before.
    keys = (own - np.r_[np.zeros(RECENT + 1, np.uint64), own][: len(own)]).tolist()
    stored = history.read_table(STATISTICS, read_dictionary=list(NAMES))
    known = set(
        json.loads(pq.read_metadata(pa.BufferReader(history.read(STATISTICS))).metadata[b"keys"])
        if stored
        else ()
    )
    stale = [at for at, key in enumerate(keys) if key not in known]
    if stored and not stale and len(known) == len(keys):
        return stored, None
    tables = [
        _with_codes(pa.concat_tables(some))
        for some in _computed(history, list(periods.values()), stale, starts)
    ]
    replaced = None
    if stored:
        is_kept = pc.is_in(stored["period"], pa.array(np.delete(starts, stale).astype("M8[us]")))
        tables.insert(0, stored.filter(is_kept).replace_schema_metadata())
        replaced = stored.filter(pc.invert(is_kept))
    table = pa.concat_tables(tables).unify_dictionaries().combine_chunks()
    # Without Arrow's own schema in the file, any reader sees the names as plain text.
    options = {"use_dictionary": ["period", *NAMES, "unit", "note"], "store_schema": False}
    history.write_table(STATISTICS, [table], {"keys": json.dumps(keys)}, **options)
    return table, replaced


def _digest(pieces: Sequence[Piece]) -> int:
    """Another release may measure in another way, so it makes the statistics again."""
    return xxhash.xxh3_64_intdigest(
        f"{build_digest()} {[(each.number, each.part) for each in pieces]}".encode()
    )


def _computed(
    history: History, periods: list[Sequence[Piece]], stale: list[int], starts: np.ndarray
) -> Iterator[list[pa.Table]]:
    wanted = set(stale)
    needed = sorted({before for at in stale for before in range(max(0, at - RECENT), at + 1)})
    recent = Recent()
    with progress.stage("Measuring periods", len(needed)) as advance:
        for first in range(0, len(needed), _PERIODS_AT_ONCE):
            some = needed[first : first + _PERIODS_AT_ONCE]
            tables = []
            for at, sketch in zip(some, sketches_of(history, [periods[at] for at in some]), strict=True):
                if at in wanted:
                    table = statistics_of(sketch, recent, float(starts[at])).as_arrow()
                    tables.append(
                        table.add_column(0, "period", pa.array(np.full(len(table), starts[at], "M8[us]")))
                    )
                recent.add(sketch)
            advance(len(some))
            yield from [tables] if tables else ()


def sketches_of(history: History, periods: Sequence[Sequence[Piece]]) -> list[TableSketch]:
    """One for each period."""
    pieces = [each for own in periods for each in own]
    pairs = zip(pieces, history.sketches(pieces), strict=True)
    return [
        reduce(add, (sketch for _, sketch in own)) for _, own in groupby(pairs, lambda pair: pair[0].period)
    ]


def _with_codes(table: pa.Table) -> pa.Table:
    table = table.combine_chunks()
    return pa.table(
        {
            name: table[name].dictionary_encode() if name in NAMES else table[name]
            for name in table.schema.names
        }
    )
