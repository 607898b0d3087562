"""Sketches as an Arrow table that Parquet can hold and SQL can read: a row for each column, and one for the whole."""

import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from .columns import ColumnSketch, LevelLimit
from .digests import LeastDigests
from .numbers import NumberSketch
from .relations import Pairs, Segments
from .table import Key, TableSketch

_COUNTS = pa.large_list(pa.int64())
_FLOATS = pa.large_list(pa.float64())
_WORDS = pa.large_list(pa.string())
_NUMBERS = (
    "finite",
    "infinite",
    "minimum",
    "maximum",
    "mean",
    "squares",
    "logs",
    "whole",
    "shift",
    "bins",
    "counts",
)
SCHEMA = pa.schema(
    {
        "sketch": pa.int64(),
        **dict.fromkeys(("column", "content", "facet"), pa.string()),
        **dict.fromkeys(
            ("rows", "present", "finite", "infinite", "whole", "shift", "most_digests"), pa.int64()
        ),
        **dict.fromkeys(("minimum", "maximum", "mean", "squares", "logs"), pa.float64()),
        **dict.fromkeys(("bins", "counts", "tallies", "digests", "digest_counts"), _COUNTS),
        **dict.fromkeys(("levels", "segment_levels", "related_columns"), _WORDS),
        **dict.fromkeys(("level_counts", "segment_rows", "segment_gaps"), _COUNTS),
        **dict.fromkeys(("segment_sums", "pair_moments"), _FLOATS),
        "timeless_digests": _COUNTS,
        "timeless_counts": _COUNTS,
        "most_timeless": pa.int64(),
        "is_rough": pa.bool_(),
    }
)
PARQUET_OPTIONS: dict[str, Any] = {
    "use_dictionary": [
        "column",
        "content",
        *(f"{each.name}.list.element" for each in SCHEMA if each.type == _WORDS),
    ],
    # These rise, so their differences take far less room than they do.
    "column_encoding": {
        f"{name}.list.element": "DELTA_BINARY_PACKED" for name in ("bins", "digests", "timeless_digests")
    },
    "write_statistics": False,
}
_DIGESTS = "most_digests", "digests", "digest_counts"
_TIMELESS = "most_timeless", "timeless_digests", "timeless_counts"


def as_arrow(sketches: Mapping[int, TableSketch]) -> pa.Table:
    """The keys become the column `sketch`."""
    rows = [row | {"sketch": number} for number, each in sketches.items() for row in _rows_of(each)]
    columns = [_array([row.get(each.name) for row in rows], each.type) for each in SCHEMA]
    return pa.table(columns, schema=SCHEMA)


def _array(cells: list[Any], kind: pa.DataType) -> pa.Array:
    """Joining the lists first is several times quicker than letting Arrow convert each."""
    if kind not in (_COUNTS, _FLOATS):
        return pa.array(cells, kind)
    offsets = np.cumsum([0, *(0 if each is None else len(each) for each in cells)])
    values = np.concatenate([np.empty(0, np.int64), *(each for each in cells if each is not None)])
    return pa.LargeListArray.from_arrays(offsets, pa.array(values, kind.value_type))


def _rows_of(sketch: TableSketch) -> Iterator[dict[str, Any]]:
    yield {
        "rows": sketch.rows,
        "is_rough": sketch.is_rough,
        "related_columns": sketch.pairs.columns,
        "pair_moments": sketch.pairs.moments.ravel(),
        **_digests_cells(sketch.digests),
        **_digests_cells(sketch.timeless, _TIMELESS),
    }
    for key, own in sketch.columns.items():
        row = {"column": key.name, "content": key.content, "facet": key.facet, "rows": sketch.rows}
        row |= {"present": own.present, "tallies": own.tallies, **_digests_cells(own.digests)}
        row |= {name: getattr(own.numbers, name) for name in _NUMBERS}
        if own.levels:
            row |= {"levels": list(own.levels), "level_counts": np.array(list(own.levels.values()))}
        if own.present and (segments := sketch.segments.get(key.name)):
            row |= {
                "segment_levels": segments.levels,
                "segment_rows": segments.rows,
                "related_columns": segments.columns,
                "segment_gaps": (segments.rows[:, None] - segments.present).T.ravel(),
                "segment_sums": segments.sums.T.ravel(),
            }
        yield row


def _digests_cells(own: LeastDigests | None, names: Sequence[str] = _DIGESTS) -> dict[str, Any]:
    return dict(zip(names, (own.most, own.digests, own.counts), strict=True)) if own else {}


def from_arrow(table: pa.Table, limit: LevelLimit) -> dict[int, TableSketch]:
    found: dict[int, TableSketch] = {}
    for cells in zip(*(_cells(table[name].combine_chunks()) for name in SCHEMA.names), strict=True):
        row = dict(zip(SCHEMA.names, cells, strict=True))
        related = tuple(row["related_columns"] or ())
        digests, timeless = (
            LeastDigests(*map(row.__getitem__, names)) if row[names[0]] else None
            for names in (_DIGESTS, _TIMELESS)
        )
        if row["column"] is None:
            pairs = Pairs(related, row["pair_moments"].reshape(8, -1))
            found[row["sketch"]] = TableSketch(
                row["rows"], {}, digests, {}, pairs, limit, timeless, row["is_rough"]
            )
            continue
        sketch = found[row["sketch"]]
        levels = (
            dict(zip(row["levels"], row["level_counts"].tolist(), strict=True)) if row["levels"] else None
        )
        numbers = NumberSketch(*map(row.__getitem__, _NUMBERS))
        key = Key(row["column"], row["content"], row["facet"])
        sketch.columns[key] = ColumnSketch(row["present"], numbers, digests, row["tallies"], levels)
        if row["segment_levels"]:
            rows = row["segment_rows"]
            gaps, sums = (row[name].reshape(-1, len(rows)).T for name in ("segment_gaps", "segment_sums"))
            sketch.segments[key.name] = Segments(
                tuple(row["segment_levels"]), rows, related, rows[:, None] - gaps, sums
            )
    return found


def _cells(array: pa.Array) -> Sequence[Any]:
    if array.type not in (_COUNTS, _FLOATS):
        return array.to_pylist()
    values = array.values.to_numpy()
    return [values[start:stop] for start, stop in pairwise(array.offsets.to_numpy().tolist())]


def to_bytes(sketch: TableSketch) -> bytes:
    import pyarrow.parquet as pq

    pq.write_table(as_arrow({0: sketch}), file := io.BytesIO(), compression="zstd", **PARQUET_OPTIONS)
    return file.getvalue()


def from_bytes(content: bytes, limit: LevelLimit) -> TableSketch:
    import pyarrow.parquet as pq

    return from_arrow(pq.ParquetFile(pa.BufferReader(content)).read(), limit)[0]
