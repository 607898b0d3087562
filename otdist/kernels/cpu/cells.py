"""Move between rows and tables that hold one value a slice and cell.

`cells[s, i]` is row i's cell on slice s. Slices go four at a time: their lines of the table stay in the
first-level cache, and a run of tied rows does not wait on a single counter.
"""

import numpy as np

from .compiled import kernel


@kernel
def gather(cells: np.ndarray, start: int, table: np.ndarray, out: np.ndarray) -> None:
    """out[i] += the sum over slices of table[s, cells[s, start + i]]."""
    whole = len(table) - len(table) % 4
    for s in range(0, whole, 4):
        c0, c1, c2, c3 = cells[s][start:], cells[s + 1][start:], cells[s + 2][start:], cells[s + 3][start:]
        t0, t1, t2, t3 = table[s], table[s + 1], table[s + 2], table[s + 3]
        for i in range(len(out)):
            out[i] += (t0[c0[i]] + t1[c1[i]]) + (t2[c2[i]] + t3[c3[i]])
    for s in range(whole, len(table)):
        for i in range(len(out)):
            out[i] += table[s, cells[s, start + i]]


@kernel
def scatter(cells: np.ndarray, mass: np.ndarray, table: np.ndarray) -> None:
    """table[s, cells[s, i]] += mass[i], for every slice and row."""
    whole = len(table) - len(table) % 4
    for s in range(0, whole, 4):
        c0, c1, c2, c3 = cells[s], cells[s + 1], cells[s + 2], cells[s + 3]
        t0, t1, t2, t3 = table[s], table[s + 1], table[s + 2], table[s + 3]
        for i in range(len(mass)):
            m, j0, j1, j2, j3 = mass[i], c0[i], c1[i], c2[i], c3[i]
            t0[j0] += m
            t1[j1] += m
            t2[j2] += m
            t3[j3] += m
    for s in range(whole, len(table)):
        for i in range(len(mass)):
            table[s, cells[s, i]] += mass[i]


@kernel
def sweep_up(table: np.ndarray, parents: np.ndarray | None) -> None:
    """Turn the mass in each cell into the mass below its edge, in place.

    A cell's parent comes after it. Without `parents` each slice is a path, and the parent is the next cell.
    """
    for s in range(len(table)):
        line, below = table[s], 0.0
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
