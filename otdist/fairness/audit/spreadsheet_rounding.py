"""A spreadsheet saves numbers as it shows them, so a sample's fractions may be shorter than the population's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from ...tables.selection.rows import Selection
from ...tables.values import numbers

_FEWEST_DIGITS = 6
_MOST_DIGITS = 10


@dataclass(frozen=True, eq=False)
class _Rounded(Selection):
    rounded: tuple[str, ...] = ()

    def scan(self, chunks: Sequence[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in super().scan(chunks, names):
            arrays = [
                _as_shown(numbers(batch[name])) if name in self.rounded else batch[name] for name in names
            ]
            yield pa.record_batch(arrays, names=list(names))


def rounded_like(population: Selection, sample: Selection, names: Sequence[str]) -> Selection:
    """The population, as a spreadsheet would save the columns that look so in the sample."""
    fractions = [name for name in names if population.table.types[name] == pa.float64()]
    rounded = tuple(
        name
        for name in fractions
        if all(_is_shown(numbers(batch[name])) for batch in sample.batches(0, sample.rows, [name]))
    )
    return _Rounded(
        **{each.name: getattr(population, each.name) for each in fields(Selection)}, rounded=rounded
    )


def _is_shown(values: np.ndarray) -> bool:
    return np.allclose(values, _as_shown(values.astype(np.float64)), rtol=1e-14, atol=0, equal_nan=True)


@np.errstate(all="ignore")
def _as_shown(values: np.ndarray) -> np.ndarray:
    """In eleven characters, as 12.34567891, 0.001234568 or 1.23457E-05, with halves rounded away from zero."""
    exponents = np.floor(np.log10(np.abs(values)))
    scales = 10 ** (np.clip(_MOST_DIGITS + exponents, _FEWEST_DIGITS, _MOST_DIGITS) - 1 - exponents)
    shown = np.copysign(np.floor(np.abs(values) * scales * (1 + 1e-15) + 0.5), values) / scales
    return np.where(np.isfinite(shown) & (exponents < _MOST_DIGITS), shown, values)
