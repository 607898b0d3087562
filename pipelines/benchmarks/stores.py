"""Large stores of invented rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from otdist.slicing import choose_directions
from otdist.tables import Store, write_store

from .measure import Bench

FEATURES = 16
SHIFT = 0.1
_BATCH_ROWS = 2**18
_POOL_VALUES = 2**24


@contextmanager
def gaussian_store(
    bench: Bench, rows: int, seed: int = 0, shift: float = 0.0, decisions: bool = False
) -> Iterator[Store]:
    """A temporary store of 16 float32 columns; with `decisions`, also a group `s` and a biased outcome `y`."""
    with TemporaryDirectory(dir=bench.scratch) as folder:
        yield write_store(
            _batches(rows, np.random.default_rng(seed), shift, decisions), f"{folder}/table.zarr"
        )


def _batches(rows: int, rng: np.random.Generator, shift: float, decisions: bool) -> Iterator[pa.RecordBatch]:
    # Drawing every value takes far longer than writing it. So each column of each batch is a window on one pool,
    # at an offset of its own: values recur, but rows would only if two batches agreed in all sixteen offsets.
    normal = rng.standard_normal(min(_POOL_VALUES, 4 * FEATURES * rows), np.float32)
    noise = rng.logistic(size=2 * min(_BATCH_ROWS, rows)).astype(np.float32)

    def window(pool: np.ndarray, size: int) -> np.ndarray:
        return pool[rng.integers(len(pool) - size) :][:size]

    for start in range(0, rows, _BATCH_ROWS):
        size = min(_BATCH_ROWS, rows - start)
        columns = {f"x{k}": window(normal, size) for k in range(FEATURES)}
        columns["x0"] = columns["x0"] + np.float32(shift)
        if decisions:
            s = rng.integers(2, size=size, dtype=np.int8)
            columns |= {"s": s, "y": (columns["x0"] + s + window(noise, size) > 1).astype(np.int8)}
        yield pa.record_batch(columns)


def shifted_distance() -> float:
    """The sliced W1 between stores that lie `SHIFT` apart: a shift moves each slice by its own projection."""
    directions = choose_directions("independent", 10**5, FEATURES, np.random.default_rng(0))
    return SHIFT * float(np.abs(directions[:, 0]).mean())
