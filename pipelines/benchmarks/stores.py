"""Large stores of invented rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from otdist.data.ingest import write_store
from otdist.data.store import Store

from .measure import Bench

FEATURES = 16
_BATCH_ROWS = 2**18


@contextmanager
def gaussian_store(
    bench: Bench, rows: int, seed: int = 0, shift: float = 0.0, decisions: bool = False
) -> Iterator[Store]:
    """A temporary store of 16 float32 columns; with `decisions`, also a group `s` and a biased outcome `y`."""
    rng = np.random.default_rng(seed)

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, rows, _BATCH_ROWS):
            x = rng.standard_normal((FEATURES, min(_BATCH_ROWS, rows - start)), np.float32)
            x[0] += shift
            columns = {f"x{k}": line for k, line in enumerate(x)}
            if decisions:
                s = rng.integers(2, size=x.shape[1], dtype=np.int8)
                columns |= {"s": s, "y": (x[0] + s + rng.logistic(size=x.shape[1]) > 1).astype(np.int8)}
            yield pa.record_batch(columns)

    with TemporaryDirectory(dir=bench.scratch) as folder:
        yield write_store(batches(), f"{folder}/table.zarr")
