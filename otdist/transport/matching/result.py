"""A matching, as users get it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...rows.row_array import RowArray
from ...rows.source import Source
from .epochs import ENTRIES_A_BIN
from .pairs import NOBODY, Kind
from .scratch import BinnedFiles, ScratchFolder


class Entries(NamedTuple):
    rows: np.ndarray
    partners: np.ndarray
    mass: np.ndarray
    """The masses of all the entries add up to 1."""
    distance: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Matching:
    """A valid matching of two sides, and what is known of how good it is."""

    kind: Kind
    """"permutation"; "partners", where only the smaller side is all matched; or "plan", which splits rows."""
    cost: float
    """The mean squared distance."""
    lower_bound: float
    """No matching of this kind costs less."""
    gap: float | None
    """The share of `cost` that the best matching might save, as proved. None if it is unknown, after rounds."""
    rounds: int
    stopped: str
    shape: tuple[int, int]
    trace: tuple[float, ...]
    """The cost at the start, and after each round."""
    mean_move: np.ndarray
    """The mean move from x to y, in each dimension."""
    typical_move: np.ndarray
    """The root mean square of the moves, in each dimension."""
    _files: BinnedFiles
    _scales: tuple[float, float]
    """The factors that turn the stored masses and distances into the caller's units."""
    _scratch: ScratchFolder

    def __repr__(self) -> str:
        gap = "unknown" if self.gap is None else f"{self.gap:.2g}"
        figures = f"cost={self.cost:.6g}, lower_bound={self.lower_bound:.6g}, gap={gap}, rounds={self.rounds}"
        return f"Matching(kind={self.kind!r}, {figures}, stopped={self.stopped!r}, shape={self.shape})"

    @cached_property
    def partner(self) -> RowArray:
        """For each row of x its row of y, or -1."""
        if self.kind == "plan":
            raise InputError(
                "a plan splits rows among several partners: use .plan() or .entries(), or pass one_to_one=True"
            )
        return RowArray(_Partners(self._files, self.shape[0], self._scratch))

    def entries(self) -> Iterator[Entries]:
        """All the pairs, some at a time, in the order of x's rows."""
        return map(self._entries_of, self._filled_bins)

    @property
    def _filled_bins(self) -> list[int]:
        return np.flatnonzero(self._files.counts.any(axis=0)).tolist()

    def _entries_of(self, place: int) -> Entries:
        found = self._files.read(place, place + 1)
        found = found[np.lexsort((found["j"], found["i"]))]
        # Tasks that shared two rows may each hold a part of their entry.
        firsts = np.flatnonzero(np.diff(found["i"], prepend=-1) | np.diff(found["j"], prepend=-1))
        mass = np.add.reduceat(found["mass"], firsts) * self._scales[0]
        found = found[firsts]
        return Entries(
            found["i"].copy(), found["j"].copy(), mass, np.sqrt(found["squared"]) * self._scales[1]
        )

    def plan(self) -> Any:
        """As a SciPy sparse array in memory, whose entries add up to 1."""
        from scipy.sparse import csr_array

        rows, partners, mass, _ = map(np.concatenate, zip(*self.entries(), strict=True))
        return csr_array((mass, (rows, partners)), self.shape)


class _Partners(Source):
    on_driver = True
    chunk_rows = ENTRIES_A_BIN

    def __init__(self, files: BinnedFiles, rows: int, scratch: ScratchFolder) -> None:
        self._files = files
        self._scratch = scratch
        self._last: tuple[int, np.ndarray] | None = None
        self.shape = (rows,)
        self.dtype = np.dtype(np.int64)

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for place in range(start // ENTRIES_A_BIN, -(-stop // ENTRIES_A_BIN)):
            first = place * ENTRIES_A_BIN
            if (last := self._last) is None or last[0] != place:
                found = self._files.read(place, place + 1)
                partners = np.full(min(ENTRIES_A_BIN, len(self) - first), NOBODY)
                partners[found["i"] - first] = found["j"]
                self._last = last = place, partners
            yield last[1][max(0, start - first) : stop - first]
