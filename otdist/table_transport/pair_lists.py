"""List a matching's pairs under the row numbers and ids of their tables.

The pairs lie in bins, by their row of A. Each bin's partners are spread all over B, so B's ids are first shuffled into
the same bins, and B is read only once.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import run_each
from ..tables.names import resolve
from ..tables.selection.rows import Selection, rows_at
from ..transport.matching.result import Matching
from ..transport.matching.scratch import BinnedFiles
from .matching import Group

_CHUNKS_A_RANGE = 16


@dataclass(frozen=True)
class PairList:
    """The pairs of one group, whose masses add up to `share`."""

    matching: Matching
    group: Group
    share: float
    ids: Sequence[str]
    partners: BinnedFiles | None = None
    """For each bin of pairs, as Arrow streams, the names of its distinct rows of B in their order."""

    @property
    def bins(self) -> list[int]:
        return self.matching._filled_bins

    def shuffled(self, executor: Executor) -> "PairList":
        selection = self.group.tables[1].selection
        if len(self.bins) < 2 or not self._must_read(selection):
            return self
        starts = np.unique([*selection.offsets[::_CHUNKS_A_RANGE], selection.rows])
        name = uuid.uuid4().hex
        wanted = BinnedFiles(self.matching._files.folder, f"wanted-{name}", np.dtype(np.int64))
        found = BinnedFiles(wanted.folder, f"found-{name}", np.dtype(np.uint8))
        over = partial(run_each, executor, resumable=False)
        lines = over("listing partners", partial(self._ask, wanted, starts), range(len(self.bins)))
        wanted = replace(wanted, index=np.array(lines))
        lines = over("naming partners", partial(self._answer, wanted, found), range(len(starts) - 1))
        wanted.remove()
        return replace(self, partners=replace(found, index=np.array(lines)))

    def table(self, number: int) -> pa.Table:
        """The pairs in one of the `bins`, by its place among them."""
        entries = self.matching._entries_of(self.bins[number])
        (rows_a, *ids_a), (rows_b, *ids_b) = (self._named(side, entries[side], number) for side in range(2))
        columns = {
            "a_row": rows_a,
            "b_row": rows_b,
            "mass": entries.mass * self.share,
            "distance": entries.distance,
        }
        columns |= {} if self.group.name is None else {"group": pa.repeat(self.group.name, len(rows_a))}
        labels = [*columns, *(f"{side}.{name}" for side in "ab" for name in self.ids)]
        return pa.table([*columns.values(), *ids_a, *ids_b], labels)

    def _must_read(self, selection: Selection) -> bool:
        return bool(self.ids) or selection.rows < selection.table.rows

    def _named(self, side: int, positions: np.ndarray, number: int) -> list:
        if not self._must_read(self.group.tables[side].selection):
            return [positions]
        wanted, order = np.unique(positions, return_inverse=True)
        if side == 0 or self.partners is None:
            return self._names(side, wanted).take(order).columns
        streams = np.split(self.partners.read(number, number + 1), self.partners.counts[:, number].cumsum())
        tables = [pa.ipc.open_stream(pa.py_buffer(each)).read_all() for each in streams if len(each)]
        return pa.concat_tables(tables).take(order).columns

    def _names(self, side: int, positions: np.ndarray) -> pa.Table:
        """The row numbers and then the ids, at sorted positions."""
        selection = self.group.tables[side].selection
        rows, numbers = rows_at(
            selection, positions, [resolve(name, selection.table.names, "`id`") for name in self.ids]
        )
        return pa.table([numbers, *rows.columns], ["", *rows.column_names])

    def _ask(self, wanted: BinnedFiles, starts: np.ndarray, number: int) -> np.ndarray:
        positions = np.unique(self.matching._entries_of(self.bins[number]).partners).astype(np.int64)
        return wanted.write(number, positions, np.diff(np.searchsorted(positions, starts)))

    def _answer(self, wanted: BinnedFiles, found: BinnedFiles, part: int) -> np.ndarray:
        positions, order = np.unique(wanted.read(part, part + 1), return_inverse=True)
        names = self._names(1, positions) if len(positions) else None
        sink = pa.BufferOutputStream()
        ends = [0]
        for first, last in pairwise([0, *wanted.counts[:, part].cumsum()]):
            if names is not None and first < last:
                with pa.ipc.new_stream(sink, names.schema) as writer:
                    writer.write_table(names.take(order[first:last]))
            ends.append(sink.tell())
        return found.write(part, np.frombuffer(sink.getvalue(), np.uint8), np.diff(ends))
