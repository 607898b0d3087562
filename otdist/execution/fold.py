"""One pass over rows: tasks scan runs of blocks, and their partial results merge in row order.

Runs, blocks and the order of merging follow from the data alone, so no result depends on the cluster.
"""

from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ..rows.arrays import DaskSource
from ..rows.source import MemorySource, Source, block_rows
from .checkpoints import digest
from .devices import on_gpu
from .executor import Executor
from .gpu_cache import accelerated, block_length, device_blocks, gains_from_gpu, token_of
from .passes import run_pass

Blocks = Iterator[tuple[Any, ...]]
"""What a task scans: for each block, the number of its first row and then one array a source."""

_RUN_VALUES = 2**24
_RUNS_OF_A_SMALL_TABLE = 8
_RUNS_AT_ONCE_ON_A_GPU = 16


class _Shared(NamedTuple):
    task: Callable[[Any, Blocks], Any]
    state: Any
    sources: list[Source | None]
    """None for one whose rows come with each task."""
    block: int
    token: str | None
    """Names the first source's rows on a GPU; None if the task cannot use one."""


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
        self._sent: dict[tuple[int, int, int], Any] = {}

    def fold(
        self,
        stage: str,
        task: Callable[[Any, Blocks], Any],
        state: Any = None,
        merge: Callable[[Any, Any], Any] = add,
        total: Any = None,
        gpu: bool = False,
    ) -> Any:
        """Merge `task(state, blocks)` over all runs, in order, into `total` or else into the first of them.

        `gpu` says that the task can use one. If it is given one, its blocks are long, and points that are the
        first source come as `DeviceBlock`s.
        """
        self.passes += 1
        length = self._gpu_run if gpu and self.executor.device == "cuda" else self.run
        runs = [(start, min(start + length, self.count)) for start in range(0, self.count, length)]
        # Sources that workers read for themselves travel once, with the state.
        readable = [None if self._is_sent(source) else source for source in self.sources]
        token = token_of(self.sources[0]) if gpu and self.executor.device != "cpu" else None
        shared, placed = (
            _Shared(task, state, readable, self.block, token),
            gpu or any(map(gains_from_gpu, readable)),
        )

        def results(first: int) -> Generator[Any, None, None]:
            parts = range(len(readable))
            arguments = ((*run, *(self._part(stage, k, *run) for k in parts)) for run in runs[first:])
            return self.executor.map(stage, _scan_run, shared, arguments, len(runs) == 1, placed)

        rows = [stop - start for start, stop in runs]
        return run_pass(stage, results, rows, merge, lambda: (task, state, self._digest), total)

    @property
    def _gpu_run(self) -> int:
        """A GPU needs long runs to be kept busy, but a cluster still needs several."""
        most = (
            self.count // (_RUNS_OF_A_SMALL_TABLE * self.run)
            if self.executor.client
            else _RUNS_AT_ONCE_ON_A_GPU
        )
        return self.run * max(1, min(most, _RUNS_AT_ONCE_ON_A_GPU))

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
        if (index, start, stop) not in self._sent:
            self._sent[index, start, stop] = self.executor.share(stage, source.read(start, stop))
        return self._sent[index, start, stop]


def _scan_run(shared: _Shared, start: int, stop: int, *parts: Any) -> Any:
    # Each source, with the number of its first row.
    held = [
        (source, 0) if source is not None else (MemorySource(part), start)
        for source, part in zip(shared.sources, parts, strict=True)
    ]
    size, streams = shared.block, list[Iterator]()
    if on_gpu():
        held = [(accelerated(source), first) for source, first in held]
        points, first = held[0]
        if shared.token:
            size = block_length(points)
            if len(points.shape) == 2:
                streams, held = [device_blocks(points, start, stop, size, shared.token, first)], held[1:]
    streams += [source.blocks(start - first, stop - first, size) for source, first in held]
    return shared.task(shared.state, zip(range(start, stop, size), *streams, strict=True))


def _power_of_two_within(limit: int) -> int:
    return 1 << (max(1, limit).bit_length() - 1)
