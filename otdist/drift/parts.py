"""The parts of a table that is watched: each is opened alone, since its columns may differ from the others'."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..files.location import Location
from ..files.versions import write_stamp
from ..jobs.reading import paths_of
from ..tables.earlier_readings import StoredReading
from ..tables.names import listed, resolve, simplified
from ..tables.opening import column_names, open_files
from ..tables.readers.csv.header import NoRowsError
from ..tables.readers.inputs import Input, find_inputs
from ..tables.readers.option_scope import check_options_apply
from ..tables.readers.partitions import Partitions
from ..tables.readers.read_options import Purpose, ReadOptions
from ..tables.schema import Column
from ..tables.selection.rows import Selection, glimpsed_positions, take_rows
from ..tables.table import Table
from ..tables.values import holds
from ..tables.where import Condition, parse
from .gauges import Gauges, sample_rows
from .periods import UNKNOWN, Calendar
from .sums import Reader, Sums

ByPeriod = dict[int, Sums]
_FRAME = "the frame"
_LONGEST_GAP = 60
_STRAY_SHARE = 0.01


@dataclass(frozen=True)
class Watch:
    """The settings that shape a summary."""

    table: str | tuple[str, ...] | Table
    """One path or several, or a frame that has been opened."""
    time: tuple[str, ...]
    every: str = "1d"
    timezone: str | None = None
    features: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    options: ReadOptions = ReadOptions()  # noqa: RUF009  # it is frozen
    seed: int = 0
    reading: StoredReading = StoredReading()  # noqa: RUF009  # it is a tuple
    """How the parts that were summarised before were read. New parts are read alike."""

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar.of(self.every, self.timezone)

    @property
    def paths(self) -> list[str]:
        """Empty for a frame."""
        return paths_of(self.table)

    @property
    def name(self) -> str:
        """The table, as messages and the summaries name it."""
        return ", ".join(str(Location.of(path)) for path in self.paths) or _FRAME

    def ignores(self, name: str) -> bool:
        is_named = simplified(name) in map(simplified, self.features or [name])
        return simplified(name) in map(simplified, self.exclude) or not is_named


@dataclass(frozen=True)
class Part:
    """A partition's files, or else one file."""

    name: str
    inputs: tuple[Input, ...]
    version: str
    """It changes when the part does."""
    period: int | None = None
    """Where its folder tells."""


def find_parts(watch: Watch) -> list[Part]:
    """In the order of their periods, or else of their names."""
    if isinstance(frame := watch.table, Table):
        version = xxhash.xxh3_128_hexdigest(frame.fingerprint.encode())
        return [Part(_FRAME, (Input(Location("memory://"), "stored", frame),), version)]
    inputs = find_inputs(watch.paths)
    check_options_apply(watch.options, inputs)
    partitions = Partitions(inputs, watch.options, Purpose(where=watch.where))
    keys = {simplified(name): name for name in partitions.values.schema.names}
    periods: list[int | None] = [None] * len(partitions.files)
    if all(simplified(name) in keys for name in watch.time):
        columns = [partitions.values[keys[simplified(name)]] for name in watch.time]
        periods = watch.calendar.numbers(columns, listed(watch.time)).tolist()
    groups: dict[str, list[tuple[Input, int | None]]] = {}
    for file, period in zip(partitions.files, periods, strict=True):
        path = file.location.path
        groups.setdefault(
            posixpath.dirname(path) + f"/{file.partition}" if file.partition else path, []
        ).append((file, period))
    parts = []
    for group in groups.values():
        files = tuple(file for file, _ in group)
        stamps = [
            (file.location.path, file.table.fingerprint if file.table else write_stamp(file.location))
            for file in files
        ]
        first = files[0].location
        name = str(first.at(posixpath.dirname(first.path)) if files[0].partition else first)
        parts.append(Part(name, files, xxhash.xxh3_128_hexdigest(ascii(stamps).encode()), group[0][1]))
    return sorted(parts, key=lambda each: (each.period == UNKNOWN, each.period or 0, _naturally(each.name)))


def _naturally(name: str) -> list:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d{1,18})", name))]


@dataclass(frozen=True, eq=False)
class OpenPart:
    calendar: Calendar
    table: Table
    time: list[str]
    condition: Condition | None
    ignored: list[str]

    @classmethod
    def of(
        cls,
        watch: Watch,
        part: Part,
        executor: Executor,
        also: Sequence[str] = (),
        gauges: Gauges | None = None,
    ) -> "OpenPart | None":
        """None if it has no rows. The columns in `also` are read even if they are not watched."""
        words = tuple(name for name, content in gauges.seen if content == holds("text")) if gauges else ()
        purpose = Purpose(words=words).matching(watch.reading)
        try:
            table = part.inputs[0].table or cls._opened(watch, part, executor, also, purpose)
        except NoRowsError:
            return None
        time = [resolve(name, table.names, f"`time`, in {part.name}") for name in watch.time]
        condition = parse(watch.where, table, values_may_lack=True) if watch.where else None
        return cls(
            watch.calendar, table, time, condition, [name for name in table.names if watch.ignores(name)]
        )

    @staticmethod
    def _opened(watch: Watch, part: Part, executor: Executor, also: Sequence[str], purpose: Purpose) -> Table:
        if not (watch.features or watch.exclude or watch.options.text):
            return open_files(part.inputs, watch.options, purpose, executor)
        names = column_names(part.inputs, replace(watch.options, text=()), most=None)
        needed = simplified(" ".join([*watch.time, *watch.where, *also]))
        unused = tuple(name for name in names if watch.ignores(name) and simplified(name) not in needed)
        present = set(map(simplified, names))
        options = replace(
            watch.options, text=tuple(name for name in watch.options.text if simplified(name) in present)
        )
        return open_files(part.inputs, options, replace(purpose, unused=unused, reads_unused=False), executor)

    @property
    def columns(self) -> list[Column]:
        return [each for each in self.table.columns if each.name not in self.ignored]

    def periods(self, batch: pa.RecordBatch | pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's, and whether the row is selected."""
        columns = [
            each.combine_chunks() if isinstance(each, pa.ChunkedArray) else each
            for each in map(batch.column, self.time)
        ]
        kept = self.condition.mask(batch) if self.condition else np.ones(len(batch), bool)
        return self.calendar.numbers(columns, listed(self.time)), kept

    def reader(self, gauges: Gauges) -> Reader:
        return Reader(gauges, self.table.columns, self.ignored)

    def sample(self, executor: Executor) -> tuple[pa.Table, np.ndarray]:
        """Some rows, and their periods."""
        whole = Selection.whole(self.table)
        rows, _ = take_rows(
            whole, glimpsed_positions(whole, sample_rows(self.table), 8), executor, self.table.names
        )
        batch = rows.combine_chunks().to_batches()[0]
        periods, kept = self.periods(batch)
        kept &= periods != UNKNOWN
        return rows.filter(kept), periods[kept]

    def summarise(self, gauges: Gauges, executor: Executor, resumable: bool) -> ByPeriod:
        reader = self.reader(gauges)
        names = [*reader.names, *self.time, *(self.condition.names if self.condition else ())]
        step = partial(_summarise, self, reader)
        fold = Fold("summarising periods", step, add_periods, resumable=resumable)
        (found,) = run(Rows(executor, Selection.whole(self.table).columns(names)), fold)
        return {period: sums.compact() for period, sums in sorted(found.items())}


def _summarise(part: OpenPart, reader: Reader, start: int, batch: pa.RecordBatch) -> ByPeriod:
    periods, kept = part.periods(batch)
    if not (kept.all() and np.all(periods[1:] >= periods[:-1])):
        order = np.flatnonzero(kept)
        order = order[np.argsort(periods[order], kind="stable")]
        batch = batch.take(order)
        periods = periods[order]
    starts = [0, *(np.flatnonzero(np.diff(periods)) + 1).tolist(), len(periods)]
    return {
        int(periods[first]): reader.sums(batch[first:last])
        for first, last in pairwise(starts)
        if first < last
    }


def add_periods(first: ByPeriod, second: ByPeriod) -> ByPeriod:
    return first | second | {period: first[period] + second[period] for period in first if period in second}


def main_stretch(sums: ByPeriod) -> tuple[int, int]:
    """A date such as 1970 or 9999 for "unknown" must not stretch the timeline."""
    numbers = np.array(sorted(sums))
    stretches = np.split(numbers, np.flatnonzero(np.diff(numbers) > max(_LONGEST_GAP, len(numbers))) + 1)
    rows = np.array([sum(sums[number].rows for number in each) for each in stretches])
    longest = max(map(len, stretches))
    real = [
        each
        for each, own in zip(stretches, rows, strict=True)
        if own >= _STRAY_SHARE * rows.sum() and (len(each) > 1 or longest == 1)
    ]
    real = real or stretches
    return int(real[0][0]), int(real[-1][-1])
