"""Rows on the device."""

from typing import Any

import numpy as np

from .runtime import Array, cupy, kernels, upload


class DeviceBlock:
    """Rows (n, d) of float32 or float64, in any layout. Indexing brings the chosen rows to the host."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        chosen = upload(rows, np.int64)
        return self.array[chosen].get() if len(chosen) else np.empty((0, self.shape[1]), self.dtype)

    def first_not_finite(self) -> int | None:
        first = upload([len(self)], np.uint64)
        self._each("first_not_finite", np.float32, first)
        return row if (row := int(first.get()[0])) < len(self) else None

    def framed(self, centre: np.ndarray, scale: float, dtype: Any, length: float = 0.0) -> Array:
        """(x - centre) * scale, transposed. With a `length`, each row is first stretched to it."""
        lines = cupy().empty(self.shape[::-1], dtype)
        self._each("frame", dtype, upload(centre, np.float64), scale, length, lines)
        return lines

    def _each(self, kernel: str, dtype: Any, *arguments: Any) -> None:
        steps = (stride // self.dtype.itemsize for stride in self.array.strides)
        compiled = kernels("frames", GIVEN=self.dtype, WORK=np.dtype(dtype))
        compiled.each(kernel, len(self), self.array, *self.shape, *steps, *arguments)
