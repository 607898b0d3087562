"""Transport on a line, between sorted values."""

import numpy as np

from .compiled import inline, kernel, summing

# Running shares that differ by less than this part of them are taken as equal. Left apart, their rounding
# error would be mass carried across a gap, which a large power would magnify.
SAME_SHARE = 2.0**-46


@kernel
def pack_keys(z: np.ndarray, index_bits: int, keys: np.ndarray) -> None:
    """Integers that sort as `z` does in their high bits, and hold each value's place in their low ones."""
    low = (1 << index_bits) - 1
    for i in range(len(z)):
        bits = np.float64(z[i] + 0.0).view(np.int64)
        keys[i] = ((bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)) & ~low) | i


@kernel
def unpack_keys(keys: np.ndarray, index_bits: int, z: np.ndarray, ordered: np.ndarray) -> bool:
    """Leave only the places in sorted `keys`, and fill `ordered`. False if the lost bits decided some order."""
    low = (1 << index_bits) - 1
    is_sorted = True
    last = -np.inf
    # A float32 leaves 29 bits of a float64 free, so its key still holds all of it.
    whole = z.itemsize == 4 and index_bits <= 29
    for i in range(len(z)):
        key = keys[i]
        keys[i] = key & low
        if whole:
            ordered[i] = value = np.int64((key ^ ((key >> 63) & 0x7FFF_FFFF_FFFF_FFFF)) & ~low).view(
                np.float64
            )
        else:
            ordered[i] = value = z[np.uint64(key & low)]
        is_sorted &= bool(last <= value)
        last = value
    return is_sorted


@kernel
def running_shares(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The share of the weight up to each place in `order`, summed with compensation for rounding."""
    shares = np.empty(len(order))
    total = 0.0
    lost = 0.0
    # In a loop of their own, many of these scattered loads are in flight at once.
    for i in range(len(order)):
        shares[i] = weights[np.uint64(order[i])]
    for i in range(len(order)):
        weight = shares[i]
        before = total
        total = total + weight
        lost += weight - (total - before)
        shares[i] = total + lost
    last = shares[-1]
    for i in range(len(order)):
        shares[i] /= last
    return shares


@kernel
def couple(below_x: np.ndarray, below_y: np.ndarray, places: np.ndarray, mass: np.ndarray) -> None:
    """The monotone plan between two lines of running shares: n + m - 1 pairs of `places`, and their `mass`.

    Each pair differs from the last in one place, so the pairs form the basis that dual potentials need.
    """
    i = j = np.uint64(0)
    last_i = np.uint64(len(below_x) - 1)
    last_j = np.uint64(len(below_y) - 1)
    moved = 0.0
    # Each step waits for the last comparison, which is quicker on the bits: they order as the shares do.
    bits_x = below_x.view(np.int64)
    bits_y = below_y.view(np.int64)
    for k in range(len(mass)):
        here = below_x[i]
        there = below_y[j]
        reached = min(here, there)
        places[0, k] = i
        places[1, k] = j
        mass[k] = max(reached - moved, 0.0)
        moved = max(here, there) if abs(here - there) <= SAME_SHARE * reached else max(moved, reached)
        advance_x = (j == last_j) | ((bits_x[i] <= bits_y[j]) & (i != last_i))
        i = i + np.uint64(advance_x)
        j = j + np.uint64(not advance_x)


@summing
def _weighted_sum(gaps: np.ndarray, mass: np.ndarray | None, squared: bool) -> float:
    total = 0.0
    for k in range(len(gaps)):
        power = gaps[k] * gaps[k] if squared else abs(gaps[k])
        total += power if mass is None else power * mass[k]
    return total


@kernel
def power_mean(gaps: np.ndarray, mass: np.ndarray | None, p: float) -> float:
    """(sum of mass * |gaps|**p) ** (1 / p), free of overflow and underflow. Without `mass`, it is even."""
    share = 1 / len(gaps) if mass is None else 1.0
    if p == 1 or p == 2:
        total = share * _weighted_sum(gaps, mass, p == 2)
        if 1e-200 < total < 1e200:
            return total ** (1 / p)
    largest = total = 0.0
    for k in range(len(gaps)):
        if _mass_at(mass, k) > 0:
            largest = max(largest, abs(gaps[k]))
    for k in range(len(gaps)):
        if _mass_at(mass, k) > 0 and gaps[k] != 0:
            total += _mass_at(mass, k) * (abs(gaps[k]) / largest) ** p
    return largest * (share * total) ** (1 / p)


@inline
def _mass_at(mass: np.ndarray | None, k: int) -> float:
    return 1.0 if mass is None else mass[k]


@kernel
def gaps_between(x: np.ndarray, y: np.ndarray, places: np.ndarray | None, gaps: np.ndarray) -> None:
    """x - y in float64, for each pair of `places`, or place by place."""
    for k in range(len(gaps)):
        if places is None:
            gaps[k] = np.float64(x[k]) - np.float64(y[k])
        else:
            gaps[k] = np.float64(x[places[0, k]]) - np.float64(y[places[1, k]])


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
