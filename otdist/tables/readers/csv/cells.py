"""Quick looks at the first and last bytes of cells, which spare most columns a pass by Arrow."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa


def may_start_with(cells: pa.Array, prefixes: Iterable[str]) -> bool:
    """False only if no cell does. An empty cell is taken to start as the next one does."""
    bounds, data = _buffers(cells)
    return _has_any(data, bounds[:-1], {text.encode()[0] for text in prefixes if text})


def may_end_with(cells: pa.Array, suffixes: Iterable[str]) -> bool:
    bounds, data = _buffers(cells)
    return _has_any(data, bounds[1:] - 1, {text.encode()[-1] for text in suffixes})


def _buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = cells.buffers()
    return np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset), np.frombuffer(
        data or b"", np.uint8
    )


def _has_any(data: np.ndarray, places: np.ndarray, wanted: set[int]) -> bool:
    found = data.take(places, mode="clip").tobytes() if len(data) else b""
    return any(byte in found for byte in wanted)
