"""Order rows by halving them again and again along directions, so that neighbours in the order lie close."""

import numpy as np

from .compiled import inline, kernel, summing
from .picking import row_uniform

_ROW = 2**32 - 1
_DEEPEST = 128
_PROBES = 48
_SMALLEST_PART = 8


@inline
def _key(position: np.float32, row: int) -> np.int64:
    """The row is the low half and its position the high half, so that no two keys are equal."""
    bits = np.int64(np.float32(position).view(np.int32))
    return ((bits ^ ((bits >> 63) & 0x7FFF_FFFF)) << 32) | row


@summing
def _key_by_position(points: np.ndarray, direction: np.ndarray, keys: np.ndarray) -> None:
    for i in range(len(keys)):
        row = keys[i] & _ROW
        position = np.float32(0)
        for k in range(len(direction)):
            position += points[np.uint64(row), k] * direction[k]
        keys[i] = _key(position, row)


@inline
def _partition(keys: np.ndarray, seed: np.uint64) -> int:
    """Around one of them, whose place it returns. Nothing here branches on the keys."""
    last = len(keys) - 1
    a = keys[int(row_uniform(seed, last) * len(keys))]
    b = keys[last // 2]
    pivot = max(min(a, b), min(max(a, b), keys[last]))
    below = np.uint64(0)
    found = np.uint64(0)
    for i in range(len(keys)):
        key = keys[i]
        keys[i] = keys[below]
        keys[below] = key
        found = below if key == pivot else found
        below += np.uint64(key <= pivot)
    keys[found] = keys[below - np.uint64(1)]
    keys[below - np.uint64(1)] = pivot
    return int(below) - 1


@inline
def _select(keys: np.ndarray, count: int, seed: np.uint64) -> None:
    """Put the least `count` keys first."""
    low = 0
    high = len(keys)
    while low < count < high:
        place = low + _partition(keys[low:high], seed)
        low, high = (place + 1, high) if place < count else (low, place)


@inline
def _select_mass(keys: np.ndarray, mass: np.ndarray, wanted: float, seed: np.uint64) -> tuple[int, float]:
    """The same for about that much mass. Returns how many keys that is, and their mass."""
    low = 0
    high = len(keys)
    taken = 0.0
    while low < high:
        place = low + _partition(keys[low:high], seed)
        part = 0.0
        for key in keys[low : place + 1]:
            part += mass[key & _ROW]
        if taken + part - mass[keys[place] & _ROW] / 2 <= wanted:
            taken += part
            low = place + 1
        else:
            high = place
    return low, taken


@kernel
def halve_at_random(points: np.ndarray, keys: np.ndarray, size: int, seed: np.uint64) -> None:
    """Reorder the rows in `keys` so that each run of `size` is a cell. A cut is square to the line through two rows."""
    direction = np.empty(points.shape[1], np.float32)
    ends = np.empty(_DEEPEST, np.int64)
    ends[0] = len(keys)
    depth = start = cuts = 0
    while depth >= 0:
        own = keys[start : ends[depth]]
        if len(own) <= size:
            start = ends[depth]
            depth -= 1
            continue
        first = own[int(row_uniform(seed, cuts) * len(own))] & _ROW
        second = own[int(row_uniform(seed, cuts + 1) * len(own))] & _ROW
        cuts += 2
        largest = 0.0
        for k in range(len(direction)):
            direction[k] = points[first, k] - points[second, k]
            largest = max(largest, abs(direction[k]))
        for k in range(len(direction)):
            direction[k] = (direction[k] / largest if largest else 0.0) + 0.2 * (
                row_uniform(seed, -cuts * 8191 - k) - 0.5
            )
        count = (len(own) + size - 1) // size // 2 * size
        _key_by_position(points, direction, own)
        _select(own, count, seed)
        depth += 1
        ends[depth] = start + count
    for i in range(len(keys)):
        keys[i] &= _ROW


@inline
def _principal_axis(points: np.ndarray, keys: np.ndarray, some: np.ndarray, direction: np.ndarray) -> None:
    """Roughly, from a few rows."""
    count = min(len(keys), len(some) - 1)
    product = some[-1]
    for k in range(len(direction)):
        mean = 0.0
        for i in range(count):
            some[i, k] = points[keys[i * len(keys) // count] & _ROW, k]
            mean += some[i, k] / count
        for i in range(count):
            some[i, k] -= mean
        direction[k] = some[0, k] + 1e-9 * (k + 1)
    for _ in range(4):
        for k in range(len(direction)):
            product[k] = 0.0
        for i in range(count):
            along = 0.0
            for k in range(len(direction)):
                along += some[i, k] * direction[k]
            for k in range(len(direction)):
                product[k] += along * some[i, k]
        largest = 1e-300
        for k in range(len(direction)):
            largest = max(largest, abs(product[k]))
        for k in range(len(direction)):
            direction[k] = product[k] / largest


@kernel
def halve_together(
    x: np.ndarray,
    a: np.ndarray,
    x_keys: np.ndarray,
    y: np.ndarray,
    b: np.ndarray,
    y_keys: np.ndarray,
    seed: np.uint64,
) -> None:
    """Order both sides alike: cut `y` in half along its principal axis, and `x` along that at the same running mass."""
    direction = np.empty(y.shape[1], np.float32)
    some = np.empty((_PROBES + 1, y.shape[1]))
    ends = np.empty((_DEEPEST, 2), np.int64)
    ends[0, 0] = len(x_keys)
    ends[0, 1] = len(y_keys)
    depth = i = j = 0
    lead = 0.0
    while depth >= 0:
        own_x = x_keys[i : ends[depth, 0]]
        own_y = y_keys[j : ends[depth, 1]]
        is_cut = len(own_y) > 1 and len(own_x) > 1 and len(own_x) + len(own_y) > _SMALLEST_PART
        half = len(own_y) // 2 if is_cut else len(own_y)
        if is_cut:
            _principal_axis(y, own_y, some, direction)
            _key_by_position(y, direction, own_y)
            _select(own_y, half, seed)
        mass = 0.0
        for key in own_y[:half]:
            mass += b[key & _ROW]
        if is_cut:
            _key_by_position(x, direction, own_x)
            depth += 1
            ends[depth, 0] = i + _select_mass(own_x, a, mass - lead, seed)[0]
            ends[depth, 1] = j + half
            continue
        lead -= mass
        for key in own_x:
            lead += a[key & _ROW]
        i = ends[depth, 0]
        j = ends[depth, 1]
        depth -= 1
    for i in range(len(x_keys)):
        x_keys[i] &= _ROW
    for j in range(len(y_keys)):
        y_keys[j] &= _ROW


@summing
def _widest_column(points: np.ndarray, keys: np.ndarray, sums: np.ndarray) -> int:
    """Roughly, from a few rows."""
    count = min(len(keys), 4 * _PROBES)
    origin = points[keys[0] & _ROW]
    for k in range(len(origin)):
        sums[0, k] = sums[1, k] = 0.0
    for i in range(count):
        point = points[keys[i * len(keys) // count] & _ROW]
        for k in range(len(origin)):
            sums[0, k] += point[k] - origin[k]
            sums[1, k] += (point[k] - origin[k]) ** 2
    column = 0
    for k in range(len(origin)):
        sums[1, k] -= sums[0, k] ** 2 / count
        column = k if sums[1, k] > sums[1, column] else column
    return column


@kernel
def halve_along_columns(points: np.ndarray, keys: np.ndarray, tile: int, size: int) -> None:
    """Reorder the rows in `keys` along a k-d tree, so that each run of `tile`, and of `size`, is a box."""
    sums = np.empty((2, points.shape[1]))
    ends = np.empty(_DEEPEST, np.int64)
    ends[0] = len(keys)
    depth = start = 0
    while depth >= 0:
        own = keys[start : ends[depth]]
        if len(own) <= size:
            start = ends[depth]
            depth -= 1
            continue
        column = _widest_column(points, own, sums)
        origin = points[own[len(own) // 2] & _ROW, column]
        for i in range(len(own)):
            own[i] = _key(np.float32(points[own[i] & _ROW, column] - origin), own[i] & _ROW)
        unit = tile if len(own) > tile else size
        count = (len(own) + unit - 1) // unit // 2 * unit
        _select(own, count, np.uint64(start))
        depth += 1
        ends[depth] = start + count
    for i in range(len(keys)):
        keys[i] &= _ROW
