"""Sort a line with NumPy or with our own kernel, whichever is quicker on this machine. Both are exact."""

import time
from collections import defaultdict

import numpy as np

from ..kernels.cpu import sorting
from ..kernels.cpu.line import pack_keys, unpack_keys

# Shorter lines do not repay compiling the kernel.
_FEWEST_TO_RACE = 2**16
_TRIALS = 4

_seconds: dict[tuple[int, int], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
"""By the size of a value and of a line, the seconds a value that NumPy took and that the kernel took."""


def sorted_values(values: np.ndarray) -> np.ndarray:
    """`values` sorted, which may overwrite them.

    NumPy's sort takes from 2 to 35 ns a float32, by the processor and the release, so the first few lines of each
    kind go to the two in turn.
    """
    if len(values) < _FEWEST_TO_RACE:
        return _by_numpy(values)
    trials = _seconds[values.itemsize, len(values).bit_length()]
    is_trial = min(map(len, trials)) < _TRIALS
    numpy, kernel = (len(each) if is_trial else min(each) for each in trials)
    started = time.perf_counter()
    ordered = sorting.sort(values) if kernel < numpy else None
    ordered = _by_numpy(values) if ordered is None else ordered
    if is_trial:
        trials[kernel < numpy].append((time.perf_counter() - started) / len(values))
    return ordered


def _by_numpy(values: np.ndarray) -> np.ndarray:
    values.sort()
    return values


def ordering(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`z` sorted, and the order that sorts it. Sorting values is several times as fast as finding an order."""
    bits = len(z).bit_length()
    keys = np.empty(len(z), np.int64)
    ordered = np.empty_like(z)
    pack_keys(z, bits, keys)
    order = sorted_values(keys.view(np.float64)).view(np.int64)
    if unpack_keys(order, bits, z, ordered):
        return ordered, order
    # Only values that agree in all their high bits are out of place, and a merge sort is quick on those.
    mended = np.argsort(ordered, kind="stable")
    return ordered[mended], order[mended]
