"""Large stores of invented rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from otdist.slicing import choose_directions
from otdist.tables import Field, Store, Table, rows_per_chunk, write_store

from .measure import Bench

FEATURES = 16
SHIFT = 0.1
_DRAWN_VALUES = 2**24


@contextmanager
def gaussian_store(
    bench: Bench, rows: int, seed: int = 0, shift: float = 0.0, decisions: bool = False
) -> Iterator[Store]:
    """A temporary store of 16 float32 columns; with `decisions`, also a group `s` and a biased outcome `y`."""
    with TemporaryDirectory(dir=bench.scratch) as folder:
        yield write_store(_Gaussian(rows, seed, shift, decisions), f"{folder}/table.zarr")


class _Gaussian(Table):
    """Drawing every value takes far longer than writing it. So each column of each chunk is a window on one array,
    at an offset of its own: values recur, but rows would only if two chunks agreed in all sixteen offsets.
    """

    def __init__(self, rows: int, seed: int, shift: float, decisions: bool) -> None:
        self.fields = tuple(Field(f"x{k}", pa.float32()) for k in range(FEATURES))
        self.fields += (Field("s", pa.int8()), Field("y", pa.int8())) * decisions
        self.rows = rows
        self.chunk_rows = rows_per_chunk(sum(field.row_bytes for field in self.fields))
        self._seed = seed
        self._shift = shift
        rng = np.random.default_rng(seed)
        self._normal = rng.standard_normal(min(_DRAWN_VALUES, 4 * FEATURES * rows), np.float32)
        self._noise = rng.logistic(size=2 * self.chunk_rows).astype(np.float32)

    @property
    def fingerprint(self) -> str:
        return repr((self.rows, self._seed, self._shift))

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        rng = np.random.default_rng([self._seed, chunk])
        size = min(self.chunk_rows, self.rows - chunk * self.chunk_rows)

        def window(values: np.ndarray) -> np.ndarray:
            return values[rng.integers(len(values) - size) :][:size]

        columns = {f"x{k}": window(self._normal) for k in range(FEATURES)}
        columns["x0"] = columns["x0"] + np.float32(self._shift)
        s = rng.integers(2, size=size, dtype=np.int8)
        columns |= {"s": s, "y": (columns["x0"] + s + window(self._noise) > 1).astype(np.int8)}
        return pa.record_batch(columns).select(names)


def shifted_distance() -> float:
    """The sliced W1 between stores that lie `SHIFT` apart: a shift moves each slice by its own projection."""
    directions = choose_directions("independent", 10**5, FEATURES, np.random.default_rng(0))
    return SHIFT * float(np.abs(directions[:, 0]).mean())
