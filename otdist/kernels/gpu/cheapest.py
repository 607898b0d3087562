"""Each row's few cheapest columns. Arguments are those of the CPU's kernel, but no tile is ruled out."""

import numpy as np

from ..cpu.cheapest import Points
from .runtime import kernels, upload

_AT_ONCE = 16


def cheapest_columns(
    kind: int, rows: Points, homes: np.ndarray, columns: Points, count: int, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    n, width = rows.points.shape
    padding = -len(columns.points) % _AT_ONCE
    groups = np.pad(columns.points, ((0, padding), (0, 0))).reshape(-1, _AT_ONCE, width)
    calipers = rows.ranges.shape[1]
    values = upload(np.full((count, n), ceiling), np.float64)
    partners = upload(np.full((count, n), -1), np.int32)
    kernels("cheapest", KIND=kind).each(
        "cheapest_columns",
        n,
        upload(rows.points.T, np.float64),
        n,
        width,
        upload(groups.transpose(0, 2, 1), np.float64),
        upload(np.pad(columns.prices, (0, padding), constant_values=np.inf), np.float64),
        len(columns.points),
        *(upload(each.ranges, np.float32) if calipers else None for each in (rows, columns)),
        calipers,
        count,
        values,
        partners,
    )
    return values.get().T, np.ascontiguousarray(partners.get().T)
