"""Improve a matching within blocks of pairs. Arguments are those of the CPU's kernel, whose choices may differ."""

import numpy as np

from .runtime import cupy, kernels, upload

_SCRATCH_VALUES = 2**27


def improve_blocks(x: np.ndarray, y: np.ndarray, partners: np.ndarray, order: np.ndarray, size: int) -> None:
    at_once = size * max(1, _SCRATCH_VALUES // (size * max(size, 4 * x.shape[1])))
    for start in range(0, len(order), at_once):
        members = order[start : start + at_once]
        blocks = -(-len(members) // size)
        sides = (upload(each.take(members, axis=0), np.float64) for each in (x, y))
        scratch = cupy().empty(blocks * size * size, np.float32)
        sources = cupy().empty(len(members), np.int32)
        kernels("auction", PAIRS=size).launch(
            "improve_blocks", (blocks,), size, *sides, len(members), x.shape[1], scratch, sources
        )
        taken = members[sources.get()]
        y[members] = y[taken]
        partners[members] = partners[taken]
