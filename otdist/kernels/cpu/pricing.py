"""Find the pairs of points that a transport plan's duals undercharge."""

import numpy as np

from .compiled import kernel, summing


@summing
def pair_cost(x: np.ndarray, y: np.ndarray, squared: bool) -> float:
    total = 0.0
    for k in range(len(x)):
        total += (x[k] - y[k]) ** 2
    return total if squared else np.sqrt(total)


@kernel
def pair_costs(
    x: np.ndarray, y: np.ndarray, squared: bool, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    costs = np.empty(len(rows))
    for arc in range(len(rows)):
        costs[arc] = pair_cost(x[rows[arc]], y[columns[arc]], squared)
    return costs


@kernel
def cheapest_pairs(
    x: np.ndarray,
    y: np.ndarray,
    squared: bool,
    floors: np.ndarray,
    g: np.ndarray,
    ceilings: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the `count` columns with the least `cost - g` below its ceiling (or -1), and the least value.

    `floors` bounds the costs from below, so that few of them have to be worked out.
    """
    columns = np.full((len(x), count), -1)
    least = np.empty(len(x))
    values = np.empty(count)
    for i in range(len(x)):
        worst = ceilings[i]
        values.fill(worst)
        for j in range(len(y)):
            if floors[i, j] - g[j] >= worst:
                continue
            value = pair_cost(x[i], y[j], squared) - g[j]
            if value < worst:
                place = count - 1
                while place and values[place - 1] > value:
                    values[place], columns[i, place] = values[place - 1], columns[i, place - 1]
                    place -= 1
                values[place], columns[i, place] = value, j
                worst = values[-1]
        least[i] = values[0]
    return columns, least
