"""A uniform sample that is fixed by the population's fingerprint and an auditor's seed."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from ...arguments import whole
from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...tables.fingerprint import BLOCK_ROWS, block_digests, combine_digests
from ...tables.selection.rows import Selection

RULE = 1
"""The version of the fingerprint and of the draw. Samples must verify for ever, so neither may change."""


def population_fingerprint(selection: Selection, executor: Executor) -> str:
    """The SHA-256, in hex, of the column names and of the kept rows in their order."""
    names = selection.table.names
    block = max(BLOCK_ROWS, selection.table.chunk_rows)
    fold = Fold(
        "fingerprinting rows",
        partial(block_digests, names),
        finish=partial(combine_digests, selection),
        block=block,
    )
    return run(Rows(executor, selection.columns(names)), fold)[0]


def honest_rows(fingerprint: str, seed: str, rows: int, size: int) -> np.ndarray:
    """A uniform sample without replacement, which anyone can draw again from a fingerprint and a seed.

    It is a partial Fisher-Yates shuffle (Durstenfeld, 1964) that depends on SHA-256 alone, and takes time and memory
    in proportion to `size`.

    Args:
        fingerprint: What `otdist fingerprint` prints for the population.
        seed: Any text, which the auditor names once the fingerprint is known.
        rows: In the population.
        size: Of the sample.

    Returns:
        The sorted positions of the sample's rows, from 0.

    Examples:
        >>> honest_rows("0" * 64, "example", rows=1000, size=5).tolist()
        [26, 191, 554, 693, 754]
    """
    if not isinstance(fingerprint, str) or not re.fullmatch("[0-9a-fA-F]{64}", fingerprint):
        raise InputError(f"fingerprint must be 64 hexadecimal digits, not {fingerprint!r}")
    if not isinstance(seed, str) or not seed.strip():
        raise InputError(f"seed must be text that is not blank, not {seed!r}")
    rows = whole("rows", rows, most=2**63)
    size = whole("size", size, most=rows)
    key = hashlib.sha256(f"otdist honest {RULE}\n{fingerprint.lower()}\n{seed}".encode()).digest()
    stream = (int.from_bytes(hashlib.sha256(key + n.to_bytes(8, "big")).digest(), "big") for n in count())
    # Fisher and Yates's shuffle, stopped early, which holds only the entries that it has moved.
    moved: dict[int, int] = {}
    chosen = np.empty(size, np.int64)
    for place in range(size):
        other = place + _below(rows - place, stream)
        chosen[place] = moved.get(other, other)
        moved[other] = moved.pop(place, place)
    return np.sort(chosen)


def _below(limit: int, stream: Iterator[int]) -> int:
    """Exactly uniform, which a remainder would not be."""
    mask = (1 << (limit - 1).bit_length()) - 1
    while (number := next(stream) & mask) >= limit:
        pass
    return number
