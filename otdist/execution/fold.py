"""Every pass over rows: a `Fold` says what to compute, and `run` computes any number of them in one read.

The rows are cut into runs, a run into stretches, and a stretch into blocks, one for each step. The cuts, and the order
in which partial results merge, follow from the data alone, so no result depends on the cluster. A task takes a run, or
on a cluster with threads to spare, one stretch.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..errors import LocalWorkWarning
from ..rows.arrays import DaskSource
from ..rows.scan import scan, substituted, walk
from ..rows.source import MemorySource, Source, block_rows, in_blocks, power_of_two_up_to
from .checkpoints import Midway, digest
from .devices import on_gpu
from .executor import Executor, stop_if_abandoned, unchanged
from .gpu_cache import accelerated, block_length, device_blocks, gains_from_gpu, token_of
from .preflight import kept_from_workers, secret_in
from .reduction import Reduction, Run

_RUN_VALUES = 2**24
_RUNS_OF_A_SMALL_TABLE = 8
_RUNS_AT_ONCE_ON_A_GPU = 16
_FEWEST_STRETCHES = 32
_VALUES_WORTH_ZEROS = 2**20


def add(total: Any, partial: Any) -> Any:
    """Add numbers or arrays, join lists, and do the same field by field in a tuple. None stays None."""
    if isinstance(total, tuple):
        fields = map(add, total, partial)
        return total._make(fields) if hasattr(total, "_make") else tuple(fields)
    return None if total is None else total + partial


@dataclass(frozen=True, eq=False)
class Fold:
    """A reduction over rows: `finish` of the `merge` of `step(start, *blocks)` over all blocks, in order.

    `start` is the number of the blocks' first row, and there is a block from each source that the fold reads.
    """

    name: str
    step: Callable[..., Any]
    merge: Callable[[Any, Any], Any] = add
    """It must be associative, and leave its arguments as they are."""
    finish: Callable[[Any], Any] = unchanged
    """It runs on the driver."""
    reads: Sequence[Source] = ()
    """By default, the sources of the rows that it is run on."""
    zeros: Callable[[], Any] | None = None
    """For a partial too large to make for every block. A task makes one, and `step(it, start, *blocks)` adds to it."""
    pack: Callable[[Any], Any] = unchanged
    """Makes a task's partial ready for sending and merging."""
    block: int | None = None
    """The rows in each block, a power of two, if the step depends on it."""
    gpu: bool = False
    """Whether the step can use one. Its blocks are then long, and points that it reads first are `DeviceBlock`s."""
    resumable: bool = True
    """False if the same rows may give another result later."""
    splits_chunks: bool = False
    """Whether a step on record batches can take any rows. One that shares a pass with blocks of points must."""


class Rows:
    """Sources of equal length, with the place where passes over them run."""

    def __init__(
        self, executor: Executor, *sources: Source, block: int | None = None, largest_run: int | None = None
    ) -> None:
        self.executor = executor
        self.sources = sources
        self.largest_run = largest_run or _RUN_VALUES
        most = min(block_rows(*sources), block or _RUN_VALUES, self.largest_run)
        self.block = power_of_two_up_to(most)
        self.passes = 0
        self._sent: dict[tuple[Source, int, int], Any] = {}

    def __len__(self) -> int:
        return len(self.sources[0])

    def runs(self, folds: Sequence[Fold]) -> list[Run]:
        """A run starts at a whole block of every fold, and where a read wastes nothing."""
        sources = walk([source for fold in folds for source in fold.reads])
        coarsest = max((source for source in sources if not source.inputs), key=lambda each: each.chunk_rows)
        block = max(fold.block or 1 for fold in folds)
        unit = block * -(-max(source.chunk_rows for source in sources) // block)
        longest = min(_RUN_VALUES // max(1, *(source.width for source in sources)), self.largest_run) // unit
        length = unit * max(1, min(longest, round(coarsest.stored_rows / (_RUNS_OF_A_SMALL_TABLE * unit))))
        if self.executor.device == "cuda" and any(map(_reads_on_a_gpu, folds)):
            # A GPU needs long runs to be kept busy, but a cluster still needs several.
            most = len(self) // (_RUNS_OF_A_SMALL_TABLE * length) if self.executor.client else len(self)
            length *= max(1, min(most, _RUNS_AT_ONCE_ON_A_GPU))
        starts = np.unique(-(-coarsest.cuts(length) // block) * block)
        runs = list(pairwise([*starts[starts < len(self)].tolist(), len(self)]))
        size = self._stretch(folds, sources, block) if len(runs) < _FEWEST_STRETCHES else len(self)
        return [(start, *range(start + size - start % size, stop, size), stop) for start, stop in runs]

    def _stretch(self, folds: Sequence[Fold], sources: Sequence[Source], block: int) -> int:
        """Its rows, for a table of so few runs that they would leave a large cluster idle."""
        is_divisible = any(fold.block for fold in folds) or all(fold.splits_chunks for fold in folds)
        if not is_divisible or self.executor.device == "cuda":
            return len(self)
        width = max(1, *(each.width for each in sources))
        least = _VALUES_WORTH_ZEROS // width if any(fold.zeros for fold in folds) else 1
        wanted = power_of_two_up_to(max(least, len(self) // _FEWEST_STRETCHES))
        return max(wanted, block, self.block)

    @cached_property
    def _digest(self) -> str:
        return digest(self.sources)

    def _part(self, stage: str, source: Source, start: int, stop: int) -> Any:
        """A handle on rows that workers cannot read for themselves."""
        if isinstance(source, DaskSource) and self.executor.client:
            return self.executor.client.compute(source.array[start:stop])
        if not isinstance(source, MemorySource):
            return self.executor.share(stage, source.read(start, stop))
        if (source, start, stop) not in self._sent:
            self._sent[source, start, stop] = self.executor.share(stage, source.read(start, stop))
        return self._sent[source, start, stop]


def run(rows: Rows, *folds: Fold) -> list[Any]:
    """One result for each fold, from one read of the rows."""
    rows.passes += 1
    executor = rows.executor
    stage = folds[0].name
    bound = [_bound(fold, rows) for fold in folds]
    reads = [source for fold in bound for source in fold.reads]
    sent = [each for each in walk(reads) if each.on_driver and not each.inputs] if executor.client else []
    stand_ins = {source: _Sent(place, source) for place, source in enumerate(sent)}
    may_use_gpu = any(fold.gpu for fold in folds) or any(map(gains_from_gpu, walk(reads)))
    steps = [replace(fold, reads=(), finish=unchanged) for fold in bound]
    work = _Work(
        steps,
        substituted(reads, lambda source: stand_ins.get(source, source)),
        [len(fold.reads) for fold in bound],
        [
            token_of(fold.reads[0]) if _reads_on_a_gpu(fold) and executor.device != "cpu" else None
            for fold in bound
        ],
    )
    if executor.client and (secret := secret_in(work)):
        warnings.warn(kept_from_workers(secret), LocalWorkWarning, stacklevel=2)
        return run(
            Rows(executor.local(), *rows.sources, block=rows.block, largest_run=rows.largest_run), *folds
        )
    reduction = Reduction(
        stage,
        partial(_scan_run, work),
        partial(_merge_each, [fold.merge for fold in folds]),
        executor.device if may_use_gpu else "cpu",
        executor.gpu,
        # A file that cannot be cut is one task, however large.
        may_be_long=isinstance(rows.sources[0], _Numbers)
        or not any(fold.block or fold.zeros for fold in bound),
    )

    def describe() -> Any:
        return steps, [fold.reads or rows._digest for fold in folds]

    totals = reduction.over(
        rows.runs(bound),
        executor,
        describe if all(fold.resumable for fold in folds) else None,
        lambda start, stop: [rows._part(stage, source, start, stop) for source in sent],
        is_streamed=not all(isinstance(source, MemorySource | DaskSource) for source in sent),
    )
    return [fold.finish(total) for fold, total in zip(folds, totals, strict=True)]


def _reads_on_a_gpu(fold: Fold) -> bool:
    """Whether the fold takes long blocks of rows on a GPU. One made by `run_each` may use a GPU, but has no rows."""
    return fold.gpu and not isinstance(fold.reads[0], _Numbers)


def _bound(fold: Fold, rows: Rows) -> Fold:
    reads = fold.reads or rows.sources
    # Record batches come as they are stored, since slicing them would only add to each step's overhead.
    is_tabular = all(source.dtype.kind == "V" for source in reads)
    return replace(fold, reads=reads, block=fold.block or (None if is_tabular else rows.block))


def run_each(
    executor: Executor,
    name: str,
    function: Callable[[Any], Any],
    items: Sequence[Any],
    per_task: int = 1,
    **options: Any,
) -> Any:
    """A fold whose rows are pieces of work. It lists `function(item)` for each, unless it is given a `merge`."""
    rows = Rows(executor, _Numbers(len(items)), block=1, largest_run=per_task)
    step = partial(_apply, function, items, "merge" not in options)
    return run(rows, Fold(name, step, **options))[0]


def _apply(function: Callable, items: Sequence[Any], listed: bool, number: int, _: np.ndarray) -> Any:
    result = function(items[number])
    return [result] if listed else result


class _Numbers(Source):
    def __init__(self, count: int) -> None:
        self.shape = (count,)
        self.dtype = np.dtype(np.int64)

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        yield np.arange(start, stop)


class _Sent(Source):
    """Stands for a source whose rows come with each task."""

    def __init__(self, place: int, source: Any, rows: Any = None, first: int = 0) -> None:
        self.place = place
        self.shape = source.shape
        self.dtype = source.dtype
        self.rows = rows
        self.first = first

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        yield self.rows[start - self.first : stop - self.first]


class _Work(NamedTuple):
    folds: list[Fold]
    reads: list[Source]
    """The sources of all the folds, one fold after another."""
    counts: list[int]
    """How many sources each fold reads."""
    tokens: list[str | None]
    """What each fold's first source is called on a GPU; None if the fold cannot use one."""


def _scan_run(work: _Work, cuts: Run, midway: Midway | None, *parts: Any) -> list[Any]:
    """With `midway`, a run goes on from the row that an earlier try had reached."""
    reached, merged, totals = (midway and midway.recall()) or (cuts[0], [], [])
    streams = _streams(work, cuts[0], (reached, *(each for each in cuts if each > reached)), parts)
    for start, stop in pairwise(cuts):
        if stop <= reached:
            continue
        totals = totals or [fold.zeros() if fold.zeros else None for fold in work.folds]
        for row in _take_steps(work.folds, streams, totals, start, max(start, reached), stop):
            if midway:
                midway.note((row, merged, totals))
        packed = [fold.pack(total) for fold, total in zip(work.folds, totals, strict=True)]
        merged = _merge_each([fold.merge for fold in work.folds], merged, packed) if merged else packed
        totals = []
        if midway and stop < cuts[-1]:
            midway.note((stop, merged, totals))
    return merged


def _take_steps(
    folds: list[Fold],
    streams: list[tuple[int, Iterator[tuple]]],
    totals: list[Any],
    start: int,
    reached: int,
    stop: int,
) -> Iterator[int]:
    """Add the rest of a stretch to its `totals`. Yields each row within it that all the folds have reached together."""
    # The fold whose next block ends first goes next, so that shared pieces do not pile up.
    turns = [(reached + size, index, reached) for index, (size, _) in enumerate(streams)]
    while turns:
        stop_if_abandoned()
        _, index, first = turns.pop(turns.index(min(turns)))
        fold = folds[index]
        size, stream = streams[index]
        if first >= stop or (blocks := next(stream, None)) is None:
            continue
        if fold.zeros:
            fold.step(totals[index], first, *blocks)
        else:
            found = fold.step(first, *blocks)
            totals[index] = found if first == start else fold.merge(totals[index], found)
        first += len(blocks[0])
        turns.append((first + size, index, first))
        if first < stop and all(turn[2] == first for turn in turns):
            yield first


def _streams(work: _Work, first: int, cuts: Run, parts: Sequence[Any]) -> list[tuple[int, Iterator[tuple]]]:
    """For each fold, about how long its blocks are, and the blocks. The `parts` were sent from row `first` on."""
    start, stop = cuts[0], cuts[-1]

    def as_read_here(source: Source) -> Source:
        if isinstance(source, _Sent):
            return _Sent(source.place, source, parts[source.place], first)
        return accelerated(source) if on_gpu() else source

    remaining = iter(substituted(work.reads, as_read_here))
    reads = [[next(remaining) for _ in range(count)] for count in work.counts]
    tokens = [token if on_gpu() else None for token in work.tokens]
    on_device = [bool(token) and len(own[0].shape) == 2 for token, own in zip(tokens, reads, strict=True)]
    on_host = [own[skipped:] for own, skipped in zip(reads, on_device, strict=True)]
    pieces = iter(scan([source for own in on_host for source in own], start, stop))
    streams: list[tuple[int, Iterator[tuple]]] = []
    for index, fold in enumerate(work.folds):
        points = reads[index][0]
        size = block_length(points) if tokens[index] else fold.block
        blocks = [
            in_blocks(next(pieces), size) if size else _cut_at(cuts, next(pieces)) for _ in on_host[index]
        ]
        if size and on_device[index]:
            blocks.insert(0, device_blocks(points, start, stop, size, tokens[index]))
        streams.append((size or points.chunk_rows, zip(*blocks, strict=True)))
    return streams


def _cut_at(cuts: Run, batches: Iterator[Any]) -> Iterator[Any]:
    """So that a stretch has the same batches whether it is read alone or amid its run."""
    start = cuts[0]
    for batch in batches:
        inner = [each - start for each in cuts if start < each < start + len(batch)]
        yield from (batch[first:last] for first, last in pairwise([0, *inner, len(batch)]))
        start += len(batch)


def _merge_each(merges: Sequence[Callable], totals: list[Any], partials: list[Any]) -> list[Any]:
    return [merge(*pair) for merge, *pair in zip(merges, totals, partials, strict=True)]
