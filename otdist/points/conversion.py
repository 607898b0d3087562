"""Turn whatever a caller passes as points, or as one value a row, into a `Source`."""

import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import require_eager
from ..errors import InputError
from ..files.location import Location
from ..kernels.gpu.block import DeviceBlock
from ..rows.arrays import ArraySource, CupySource, DaskSource, SparseSource, ZarrSource
from ..rows.source import DerivedSource, MemorySource, Source

# Arrays in memory need no Arrow.
if TYPE_CHECKING:
    from ..tables.schema import Field
    from ..tables.table import Table

MAX_DIMENSIONS = 65_536


def _table_points(table: "Table", role: str) -> Source:
    """A table of numbers, with its own values."""
    from ..tables.schema import index_columns, kind_of
    from ..tables.selection.rows import Selection

    indexes = index_columns(table.columns)
    fields = [field for field in table.fields if field.name not in indexes]
    _refuse_words(
        [each.name for each in fields if kind_of(each.name, each.type) not in ("number", "vector")], role
    )
    is_single = all(getattr(field.type, "value_type", field.type) == "float" for field in fields)
    dtype = np.float32 if is_single else np.float64
    names = [
        name for each in fields for name in [f"{each.name}[{k}]" for k in range(each.width)] or [each.name]
    ]
    source = Selection.whole(table).derived(
        partial(_side_by_side, fields, len(names), dtype), [field.name for field in fields], dtype, len(names)
    )
    source.names = tuple(names)
    return source


def _side_by_side(fields: list["Field"], width: int, dtype: type, batch: Any) -> np.ndarray:
    from ..tables.values import numbers, vectors

    lines: np.ndarray = np.empty((width, len(batch)), dtype)
    start = 0
    for field in fields:
        array = batch[field.name]
        lines[start : start + max(1, field.width)] = (
            vectors(array, field.width).T if field.width else numbers(array)
        )
        start += max(1, field.width)
    return lines.T


def as_points(x: Any, role: str = "x", limit: int | None = MAX_DIMENSIONS) -> Source:
    """`x` as rows of shape (n, d). Whether they are finite is for the first pass to check."""
    source = as_source(x, role)
    if isinstance(source, SparseSource) and role == "cost":
        raise InputError(
            "cost is a sparse matrix, whose gaps may mean 0 or forbidden: make it dense, with 0 or inf there"
        )
    if len(source.shape) != 2:
        hint = "; for one column, use reshape(-1, 1)" if len(source.shape) == 1 else ""
        raise InputError(f"{role} must have shape (rows, columns), not {source.shape}{hint}")
    if 0 in source.shape:
        raise InputError(f"{role} is empty: its shape is {source.shape}")
    if limit and source.width > limit:
        raise InputError(f"{role} has {source.width:,} columns; the limit is {limit:,}")
    return source


def as_column(values: Any, rows: int, role: str) -> Source:
    """`values` as one number for each of `rows` rows."""
    source = as_source(values, role)
    if source.shape != (rows,):
        raise InputError(
            f"{role} must hold one value for each of {rows:,} rows, but has shape {source.shape}"
        )
    return source


def as_rows(values: Any, rows: int, role: str) -> Source:
    """`values` as one number, or one line of them, for each of `rows` rows."""
    source = as_source(values, role)
    if source.shape[:1] != (rows,) or len(source.shape) > 2:
        raise InputError(f"{role} must have shape ({rows},) or ({rows}, k), not {source.shape}")
    return source


def as_line(values: Any, role: str) -> Source:
    """Numbers of shape (n,) or (n, 1), as points on a line."""
    source = as_source(values, role)
    if source.shape[1:] not in ((), (1,)) or not source.shape:
        raise InputError(f"{role} must be one column of values, but has shape {source.shape}")
    if isinstance(source, MemorySource):
        return MemorySource(source.array.reshape(-1, 1))
    if isinstance(source, CupySource):
        return CupySource(source.array.reshape(-1, 1), 1)
    return DerivedSource(_as_float_column, [source], 1)


def _as_float_column(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64).reshape(-1, 1)


def as_floats(block: Any) -> Any:
    """A block as kernels take it: contiguous float32 or float64."""
    if isinstance(block, DeviceBlock):
        return block
    block = block if block.dtype in (np.float32, np.float64) else block.astype(np.float64)
    return block if block.flags.forc else block.copy(order="K")


def require_finite(block: Any, start: int, role: str, names: tuple[str, ...] | None = None) -> None:
    """Refuse NaN and infinity, naming the place. `start` is the number of the block's first row."""
    if isinstance(block, DeviceBlock):
        if (first := block.first_not_finite()) is None:
            return
        block = block[[first]]
        start = start + first
    finite = np.isfinite(block)
    if finite.all():
        return
    row, *columns = np.argwhere(~finite)[0]
    value = "NaN (a missing value)" if np.isnan(block[row, *columns]) else "an infinite value"
    place = "".join(f", column {names[column]!r}" if names else f", column {column}" for column in columns)
    raise InputError(f"{role} has {value} in row {start + row}{place}; drop or fill it first")


def as_source(x: Any, role: str) -> Source:
    source = _wrap(x, role)
    if source.dtype.kind not in "biuf":
        raise InputError(f"{role} must hold real numbers, not {source.dtype}")
    return source


def _wrap(x: Any, role: str) -> Source:
    if isinstance(source := getattr(x, "source", x), Source):
        return source
    if isinstance(x, str | os.PathLike) or hasattr(type(x), "__arrow_c_stream__"):
        from ..tables.opening import open_table
        from ..tables.readers.streams import is_stream

        x = open_table(x) if isinstance(x, str | os.PathLike) or is_stream(x) else x
    if _is_instance(x, "otdist.tables.table", "Table"):
        return _table_points(x, role)
    if _is_instance(x, "dask.array", "Array"):
        if np.isnan(x.shape).any():
            raise InputError(f"{role} has chunks of unknown size; call compute_chunk_sizes() on it first")
        if isinstance(x._meta, np.ma.MaskedArray):
            # A masked value is a missing one, which the first pass then names by its row.
            x = x.map_blocks(_masked_as_nan, meta=np.empty((0,) * x.ndim))
        return DaskSource(x, max(1, *x.chunks[0]) if x.ndim else 1)
    if _is_instance(x, "zarr", "Array"):
        if _is_instance(x.store, "zarr.storage", "LocalStore"):
            return ZarrSource(str((x.store.root / x.path).resolve()))
        # An open remote array would carry its credentials to the workers.
        return ArraySource(x, x.chunks[0])
    if _is_instance(x, "cupy", "ndarray"):
        return CupySource(x, 1)
    if _is_sparse(x):
        return SparseSource(x.tocsr(), 1)
    require_eager(x, role)
    if hasattr(x, "columns"):
        return _from_frame(x, role)
    mapped = [Location(os.fspath(x.filename))] if isinstance(x, np.memmap) and x.filename else []
    return MemorySource(as_array(x, role), locations=mapped)


def _masked_as_nan(block: np.ndarray) -> np.ndarray:
    return np.ma.filled(block.astype(np.float64), np.nan)


def as_array(values: Any, role: str) -> np.ndarray:
    """A small argument as a NumPy array of real numbers."""
    if np.ma.is_masked(values):
        raise InputError(f"{role} has masked values; drop or fill them first")
    if _is_sparse(values):
        raise InputError(f"{role} is a sparse matrix, and must be dense here: call .toarray() on it")
    try:
        array = values.get() if _is_instance(values, "cupy", "ndarray") else np.asarray(values)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{role} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{role} must hold real numbers, not {array.dtype}")
    return array


def _from_frame(frame: Any, role: str) -> Source:
    names = list(getattr(frame, "column_names", frame.columns))
    if len(set(names)) < len(names):
        raise InputError(f"{role} repeats a column name")
    columns = []
    words = []
    for name in names:
        try:
            columns.append(as_array(frame[name], role))
        except InputError:
            words.append(str(name))
    _refuse_words(words, role)
    return MemorySource(np.array(columns).T, tuple(map(str, names)))


def _refuse_words(names: list[str], role: str) -> None:
    if names:
        raise InputError(f"{role} has columns that are not numbers: {', '.join(names)}; encode or drop them")


def _is_sparse(value: Any) -> bool:
    return _is_instance(value, "scipy.sparse", "sparray") or _is_instance(value, "scipy.sparse", "spmatrix")


def _is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller does not use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
