"""Move between rows and tables that hold one value a slice and cell.

`cells[s, i]` is row i's cell on slice s. Slices go a few at a time: their lines of the table stay in the
first-level cache, and a run of tied rows does not wait on a single counter. These loops are bound by their
loads, so they fetch two rows' cells at once.
"""

import numpy as np

from .compiled import inline, kernel, summing
from .simd import load_pair


@inline
def _gather_four(cells: np.ndarray, start: int, table: np.ndarray, s: int, out: np.ndarray) -> None:
    t0 = table[s]
    t1 = table[s + 1]
    t2 = table[s + 2]
    t3 = table[s + 3]
    for pair in range(len(out) // 2):
        i = np.uint64(2 * pair)
        a0, b0 = load_pair(cells, (s, start + 2 * pair))
        a1, b1 = load_pair(cells, (s + 1, start + 2 * pair))
        a2, b2 = load_pair(cells, (s + 2, start + 2 * pair))
        a3, b3 = load_pair(cells, (s + 3, start + 2 * pair))
        first = (t0[a0] + t1[a1]) + (t2[a2] + t3[a3])
        second = (t0[b0] + t1[b1]) + (t2[b2] + t3[b3])
        out[i] += first
        out[i + np.uint64(1)] += second
    if len(out) % 2:
        c0, c1, c2, c3 = cells[s : s + 4, start + len(out) - 1]
        out[-1] += (t0[c0] + t1[c1]) + (t2[c2] + t3[c3])


@kernel
def gather(cells: np.ndarray, start: int, table: np.ndarray, out: np.ndarray) -> None:
    """out[i] += the sum over slices of table[s, cells[s, start + i]]."""
    whole = len(table) - len(table) % 4
    for s in range(0, whole, 4):
        _gather_four(cells, start, table, s, out)
    for s in range(whole, len(table)):
        for i in range(len(out)):
            out[i] += table[s, cells[s, start + i]]


@kernel
def scatter(cells: np.ndarray, mass: np.ndarray, table: np.ndarray) -> None:
    """table[s, cells[s, i]] += mass[i], for every slice and row."""
    whole = len(table) - len(table) % 4
    paired = len(mass) - len(mass) % 2
    for s in range(0, whole, 4):
        t0 = table[s]
        t1 = table[s + 1]
        t2 = table[s + 2]
        t3 = table[s + 3]
        for pair in range(paired // 2):
            i = np.uint64(2 * pair)
            first = mass[i]
            second = mass[i + np.uint64(1)]
            a0, b0 = load_pair(cells, (s, i))
            a1, b1 = load_pair(cells, (s + 1, i))
            a2, b2 = load_pair(cells, (s + 2, i))
            a3, b3 = load_pair(cells, (s + 3, i))
            t0[a0] += first
            t1[a1] += first
            t2[a2] += first
            t3[a3] += first
            t0[b0] += second
            t1[b1] += second
            t2[b2] += second
            t3[b3] += second
    for s in range(len(table)):
        line = table[s]
        found = cells[s]
        for row in range(paired if s < whole else 0, len(mass)):
            line[found[row]] += mass[row]


@kernel
def sweep_up(table: np.ndarray, parents: np.ndarray | None) -> None:
    """Turn the mass in each cell into the mass below its edge, in place.

    A cell's parent comes after it. Without `parents` each slice is a path, and the parent is the next cell.
    """
    for s in range(len(table)):
        line = table[s]
        below = 0.0
        for cell in range(len(line) - 1):
            if parents is None:
                below += line[cell]
                line[cell] = below
            else:
                line[parents[s, cell]] += line[cell]
        if parents is None:
            line[-1] += below


@kernel
def sweep_down(table: np.ndarray, parents: np.ndarray | None) -> None:
    """Turn a value on each edge into each cell's sum over the edges above it, in place."""
    for s in range(len(table)):
        line = table[s]
        above = line[-1]
        for cell in range(len(line) - 2, -1, -1):
            if parents is None:
                above += line[cell]
                line[cell] = above
            else:
                line[cell] += line[parents[s, cell]]


@summing
def absolute_dot(lengths: np.ndarray, flows: np.ndarray) -> float:
    total = 0.0
    for i in range(len(lengths)):
        total += lengths[i] * abs(flows[i])
    return total


@kernel
def add_sparse(
    places: np.ndarray, mass: np.ndarray, other_places: np.ndarray, other_mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two tables that are each given as sorted places and their mass."""
    most = len(places) + len(other_places)
    sum_places = np.empty(most, places.dtype)
    sum_mass = np.empty(most)
    i = j = count = 0
    while i < len(places) or j < len(other_places):
        takes_own = j == len(other_places) or (i < len(places) and places[i] <= other_places[j])
        takes_other = i == len(places) or (j < len(other_places) and other_places[j] <= places[i])
        sum_places[count] = places[i] if takes_own else other_places[j]
        sum_mass[count] = (mass[i] if takes_own else 0.0) + (other_mass[j] if takes_other else 0.0)
        i += takes_own
        j += takes_other
        count += 1
    return sum_places[:count], sum_mass[:count]
