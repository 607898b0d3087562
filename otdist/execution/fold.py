"""One pass over rows: tasks scan runs of blocks, and their partial results merge in row order.

Runs, blocks and the order of merging follow from the data alone, so no result depends on the cluster.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..data.points import DaskSource
from ..data.source import MemorySource, Source, block_rows
from .checkpoints import digest
from .passes import run_pass
from .tasks import Executor

Blocks = Iterator[tuple[Any, ...]]
"""What a task scans: for each block, the number of its first row and then one array a source."""

_RUN_VALUES = 2**24
_RUNS_OF_A_SMALL_TABLE = 8


def add(total: Any, partial: Any) -> Any:
    """Add numbers or arrays, join lists, and do the same field by field in a named tuple."""
    if isinstance(total, tuple):
        fields = map(add, total, partial)
        return total._make(fields) if hasattr(total, "_make") else tuple(fields)
    return total + partial


class Rows:
    """Sources of equal length, folded together as often as needed."""

    def __init__(
        self, executor: Executor, *sources: Source, block: int | None = None, largest_run: int | None = None
    ) -> None:
        self.executor, self.sources, self.passes = executor, sources, 0
        self.count, most = len(sources[0]), block_rows(*sources)
        widest = max(1, *(source.width for source in sources))
        self.block = _power_of_two_within(min(most, block or most, largest_run or most))
        unit = self.block * -(-max(source.chunk_rows for source in sources) // self.block)
        longest = min(_RUN_VALUES // widest, largest_run or _RUN_VALUES) // unit
        self.run = unit * max(1, min(longest, round(self.count / (_RUNS_OF_A_SMALL_TABLE * unit))))
        self._sent: dict[tuple[int, int], Any] = {}

    def fold(
        self,
        stage: str,
        task: Callable[[Any, Blocks], Any],
        state: Any = None,
        merge: Callable[[Any, Any], Any] = add,
        total: Any = None,
    ) -> Any:
        """Merge `task(state, blocks)` over all runs, in order, into `total` or else into the first of them."""
        self.passes += 1
        runs = [(start, min(start + self.run, self.count)) for start in range(0, self.count, self.run)]
        # Sources that workers read for themselves travel once, with the state.
        readable = [None if self._is_sent(source) else source for source in self.sources]

        def results(first: int) -> Generator[Any, None, None]:
            parts = range(len(readable))
            arguments = ((*run, *(self._part(stage, k, *run) for k in parts)) for run in runs[first:])
            shared = task, state, readable, self.block
            return self.executor.map(stage, _scan_run, shared, arguments, alone=len(runs) == 1)

        rows = [stop - start for start, stop in runs]
        return run_pass(stage, results, rows, merge, lambda: (task, state, self._digest), total)

    @cached_property
    def _digest(self) -> str:
        return digest((self.sources, self.block))

    def _is_sent(self, source: Source) -> bool:
        return source.on_driver and self.executor.client is not None

    def _part(self, stage: str, index: int, start: int, stop: int) -> Any:
        source, client = self.sources[index], self.executor.client
        if client is None or not source.on_driver:
            return None
        if isinstance(source, DaskSource):
            return client.compute(source.array[start:stop])
        if not isinstance(source, MemorySource):
            return self.executor.share(stage, source.read(start, stop))
        if (index, start) not in self._sent:
            self._sent[index, start] = self.executor.share(stage, source.read(start, stop))
        return self._sent[index, start]


def _scan_run(shared: tuple, start: int, stop: int, *parts: np.ndarray | None) -> Any:
    task, state, sources, size = shared
    streams: Sequence[Iterator[np.ndarray]] = [
        source.blocks(start, stop, size) if part is None else MemorySource(part).blocks(0, stop - start, size)
        for source, part in zip(sources, parts, strict=True)
    ]
    return task(state, zip(range(start, stop, size), *streams, strict=True))


def _power_of_two_within(limit: int) -> int:
    return 1 << (max(1, limit).bit_length() - 1)
