"""Transport on a line, between sorted values."""

import numpy as np

from .compiled import inline, kernel, summing
from .simd import prefetch

# Running shares that differ by less than this part of them are taken as equal. Left apart, their rounding
# error would be mass carried across a gap, which a large power would magnify.
SAME_SHARE = 2.0**-46
_SIGN = -(2**63)


@kernel
def pack_keys(z: np.ndarray, index_bits: int, keys: np.ndarray) -> None:
    """The bits of floats that sort as `z` does in their high bits, and hold each value's place in their low ones.

    All are finite and normal numbers, whose bits no sort alters. Equal values sort by their places.
    """
    low = (1 << index_bits) - 1
    for i in range(len(z)):
        bits = np.float64(z[i] + 0.0).view(np.int64)
        size = min(max(int(bits & ~_SIGN), 1 << 52), (2047 << 52) - 1)
        keys[i] = (bits & _SIGN) | (size & ~low) | (i ^ ((bits >> 63) & low))


@kernel
def unpack_keys(keys: np.ndarray, index_bits: int, z: np.ndarray, ordered: np.ndarray) -> bool:
    """Leave only the places in sorted `keys`, and fill `ordered`. False if the lost bits decided some order."""
    low = (1 << index_bits) - 1
    # A float32 leaves 29 bits of a float64 free, so its key still holds all of it.
    if z.itemsize == 4 and index_bits <= 29:
        for i in range(len(z)):
            ordered[i] = np.int64(keys[i] & ~low).view(np.float64)
            keys[i] = (keys[i] ^ (keys[i] >> 63)) & low
        return True
    is_sorted = True
    last = -np.inf
    for i in range(len(z)):
        keys[i] = (keys[i] ^ (keys[i] >> 63)) & low
        ordered[i] = value = z[np.uint64(keys[i])]
        is_sorted &= bool(last <= value)
        last = value
    return is_sorted


@kernel
def running_shares(weights: np.ndarray, order: np.ndarray, shares: np.ndarray) -> None:
    """The share of the weight up to each place in `order`, summed with compensation for rounding."""
    total = 0.0
    lost = 0.0
    for i in range(len(order)):
        prefetch(weights, order[np.uint64(min(i + 32, len(order) - 1))])
        weight = weights[np.uint64(order[i])]
        before = total
        total = total + weight
        lost += weight - (total - before)
        shares[i] = total + lost
    whole = total + lost
    # Dividing would take longer than all the rest. The last share must be exactly 1, so it is not left to rounding.
    factor = 1 / whole
    for i in range(len(order)):
        shares[i] = min(shares[i] * factor, 1.0) if shares[i] < whole else 1.0


@inline
def _step(below_x: np.ndarray, below_y: np.ndarray, i: np.uint64, j: np.uint64, moved: float) -> tuple:
    """From a pair of the monotone plan and the share moved before it, to its mass and the same for the next pair."""
    here = below_x[i]
    there = below_y[j]
    reached = min(here, there)
    mass = max(reached - moved, 0.0)
    moved = max(here, there) if abs(here - there) <= SAME_SHARE * reached else max(moved, reached)
    # Each step waits for the last comparison, which is quicker on the bits: they order as the shares do.
    is_behind = np.float64(here).view(np.int64) <= np.float64(there).view(np.int64)
    advance_x = (j == np.uint64(len(below_y) - 1)) | (is_behind & (i != np.uint64(len(below_x) - 1)))
    return mass, i + np.uint64(advance_x), j + np.uint64(not advance_x), moved


@kernel
def couple(below_x: np.ndarray, below_y: np.ndarray, places: np.ndarray, mass: np.ndarray) -> None:
    """The monotone plan between two lines of running shares: n + m - 1 pairs of `places`, and their `mass`.

    Each pair differs from the last in one place, so the pairs form the basis that dual potentials need.
    """
    i = j = np.uint64(0)
    moved = 0.0
    for k in range(len(mass)):
        places[0, k] = i
        places[1, k] = j
        mass[k], i, j, moved = _step(below_x, below_y, i, j, moved)


@inline
def _pay(
    x: np.ndarray, y: np.ndarray, below_x: np.ndarray, below_y: np.ndarray, squared: bool, walk: tuple
) -> tuple:
    i, j, moved, total = walk
    gap = np.float64(x[i]) - np.float64(y[j])
    mass, i, j, moved = _step(below_x, below_y, i, j, moved)
    return i, j, moved, total + mass * (gap * gap if squared else abs(gap))


@inline
def _walk_from(below_x: np.ndarray, below_y: np.ndarray, step: int) -> tuple:
    """Where the plan is after that many steps, found by bisection."""
    low = max(0, step - len(below_y))
    high = min(step - 1, len(below_x) - 1)
    while low < high:
        middle = (low + high) // 2
        if below_x[middle] <= below_y[step - 2 - middle]:
            low = middle + 1
        else:
            high = middle
    _, i, j, moved = _step(below_x, below_y, np.uint64(low), np.uint64(step - 1 - low), 0.0)
    return i, j, moved, 0.0


@kernel
def coupled_cost(
    x: np.ndarray, y: np.ndarray, below_x: np.ndarray, below_y: np.ndarray, squared: bool
) -> float:
    """The cost of that plan between the sorted values `x` and `y`. Its thirds are walked at once, to hide the waits."""
    pairs = len(x) + len(y) - 1
    third = pairs // 3
    first = second = last = (np.uint64(0), np.uint64(0), 0.0, 0.0)
    if third:
        second = _walk_from(below_x, below_y, third)
        last = _walk_from(below_x, below_y, 2 * third)
    for _ in range(third):
        first = _pay(x, y, below_x, below_y, squared, first)
        second = _pay(x, y, below_x, below_y, squared, second)
        last = _pay(x, y, below_x, below_y, squared, last)
    for _ in range(pairs % 3):
        last = _pay(x, y, below_x, below_y, squared, last)
    return first[3] + second[3] + last[3]


@summing
def even_cost(x: np.ndarray, y: np.ndarray, squared: bool) -> float:
    """The same for as many values on each side, of equal weights."""
    total = 0.0
    for k in range(len(x)):
        gap = abs(np.float64(x[k]) - np.float64(y[k]))
        total += gap * (gap if squared else 1.0)
    return total / len(x)


@kernel
def distances_between(
    x: np.ndarray, y: np.ndarray, rows_x: np.ndarray, rows_y: np.ndarray, unit: float
) -> np.ndarray:
    """The Euclidean distance of each pair of rows, in that unit."""
    distances = np.empty(len(rows_x))
    for k in range(len(rows_x)):
        first = x[rows_x[k]]
        second = y[rows_y[k]]
        total = 0.0
        for column in range(len(first)):
            total += ((np.float64(first[column]) - second[column]) / unit) ** 2
        distances[k] = np.sqrt(total)
    return distances


@kernel
def add_subgradient(ordered: np.ndarray, order: np.ndarray, rows: np.ndarray) -> float:
    """Add one slice's potential to the gradient, taking sign(0) as 0, and return its W1.

    `rows` holds each row's surplus and gradient side by side, so that visiting it misses the cache only once.
    """
    flow = potential = distance = settled = 0.0
    previous = np.float64(ordered[0])
    for k in range(len(order)):
        row = np.uint64(order[k])
        gap = ordered[k] - previous
        distance += gap * abs(flow)
        potential -= np.copysign(gap, flow) if flow else 0.0
        rows[row, 1] += potential
        flow = flow + rows[row, 0]
        previous = np.float64(ordered[k])
        # Past the last row with a surplus, the flow is only a rounding error.
        settled = distance if rows[row, 0] else settled
    return settled


@kernel
def walk_potentials(places: np.ndarray, costs: np.ndarray, anchor: int, f: np.ndarray, g: np.ndarray) -> None:
    """Potentials that add up to the cost of every pair in the monotone plan.

    The walk goes outward from the pair `anchor`, so that huge costs in a tail leave the middle its digits.
    """
    f[places[0, anchor]] = 0.0
    g[places[1, anchor]] = costs[anchor]
    for step, stop in ((1, len(costs)), (-1, -1)):
        for k in range(anchor + step, stop, step):
            i = places[0, k]
            j = places[1, k]
            if i == places[0, k - step]:
                g[j] = costs[k] - f[i]
            else:
                f[i] = costs[k] - g[j]
