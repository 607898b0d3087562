"""A result with one entry a row, whatever the number of rows."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .source import Source


class RowArray(NDArrayOperatorsMixin):
    """A read-only array that lies in memory, lies in Zarr, or is computed when read.

    `np.asarray` and NumPy's functions read all of it; a slice reads only its own rows.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.shape = source.shape
        self.dtype = source.dtype
        self.ndim = len(source.shape)

    def __len__(self) -> int:
        return len(self.source)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self.source.read().view()
        values.flags.writeable = False
        return np.array(values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, RowArray) for target in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(
            *(np.asarray(x) if isinstance(x, RowArray) else x for x in inputs), **options
        )

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            row = range(len(self))[index]
            return self.source.read(row, row + 1)[0].copy()
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            return self.source.read(start, max(start, stop)).copy()
        return np.asarray(self)[index]

    def __iter__(self) -> Any:
        for piece in self.source.pieces(0, len(self)):
            yield from piece

    def __repr__(self) -> str:
        return f"RowArray(shape={self.shape}, dtype={self.dtype})"
