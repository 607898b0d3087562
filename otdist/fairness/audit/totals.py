"""A row of totals in a table of counts would pass for a group that the sample leaves out, or for more rows."""

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...tables.readers.csv.total_signs import names_a_total
from ...tables.values import spelt

_ROUNDING = 0.002


def refuse_totals(listing: pa.Table, counts: np.ndarray, sample: pa.Table) -> None:
    """A value is a total if no sampled row has it, and either its name says so or it counts all the other rows."""
    columns = {name: _texts(listing[name]) for name in listing.column_names}
    is_foreign = {
        name: ~np.isin(values, _texts(sample[name].unique()) if name in sample.column_names else [])
        for name, values in columns.items()
    }
    shared = [name for name in columns if name in sample.column_names]
    is_sampled = ~np.any([is_foreign[name] for name in shared], axis=0)
    for name, values in columns.items():
        for value in np.unique(values[is_foreign[name]]).tolist():
            if names_a_total(value) or (name in shared and _adds_up(values, value, counts, is_sampled)):
                raise InputError(
                    f"`counts`: {value!r} in column {name!r} looks like a total, and no sampled row has it. "
                    "Remove its rows"
                )


def _texts(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The same for 1, 1.0 and true."""
    values = ("" if value is None else value for value in column.to_pylist())
    return np.array(
        [spelt(value if isinstance(value, int | float) else str(value), "number") for value in values]
    )


def _adds_up(values: np.ndarray, value: str, counts: np.ndarray, is_sampled: np.ndarray) -> bool:
    """Two groups of one size are common, so a total must cover two others at least."""
    own = counts[values == value]
    return any(
        len(np.unique(values[others])) > 1
        and np.isclose([own.sum(), own.max()], counts[others].sum(), rtol=_ROUNDING, atol=0).any()
        for others in (values != value, is_sampled)
    )
