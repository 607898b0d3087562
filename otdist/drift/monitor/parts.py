"""The parts of a table that is watched: each is opened alone, since its columns may differ from the others'."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...files.location import Location
from ...jobs.reading import paths_of
from ...tables.earlier_readings import StoredReading
from ...tables.names import listed, resolve, simplified
from ...tables.opening import column_names, open_files
from ...tables.readers.csv.header import NoRowsError
from ...tables.readers.inputs import Input, find_inputs
from ...tables.readers.option_scope import check_options_apply
from ...tables.readers.partitions import Partitions
from ...tables.readers.read_options import Purpose, ReadOptions
from ...tables.schema import index_columns
from ...tables.selection.rows import Selection
from ...tables.sketch.table import FOR_EVERY_PERIOD, Sketcher, TableSketch
from ...tables.table import Table
from ...tables.where import Condition, parse
from .periods import MAX_PERIODS, UNKNOWN, Calendar, too_many_periods

FRAME = "the frame"


@dataclass(frozen=True)
class Watch:
    """The settings that shape a sketch."""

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
    rules: tuple[str, ...] = ()
    reading: StoredReading = StoredReading()  # noqa: RUF009  # it is a tuple
    """How the parts that were sketched before were read. New parts are read alike."""
    first_zone: str | None = None
    """Where those parts were cut into periods. Text is cut there too, even once its offset has changed."""
    departed: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By period, the earliest and the latest time of the rows that the history has from parts that are gone."""

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar.of(self.every, self.timezone)

    @property
    def paths(self) -> list[str]:
        """Empty for a frame."""
        return paths_of(self.table)

    @property
    def name(self) -> str:
        """The table, as messages and the history name it."""
        return ", ".join(str(Location.of(path)) for path in self.paths) or FRAME

    @property
    def choice(self) -> str:
        """A digest of the settings for which a part must be read again."""
        chosen = [sorted(map(simplified, each)) for each in (self.features, self.exclude)]
        return xxhash.xxh3_64_hexdigest(ascii((chosen, self.options)).encode())

    def ignores(self, name: str) -> bool:
        is_named = simplified(name) in map(simplified, self.features or [name])
        return simplified(name) in map(simplified, self.exclude) or not is_named


@dataclass(frozen=True)
class Part:
    """A partition's files, or else one file."""

    name: str
    inputs: tuple[Input, ...]
    """Empty for a period that a database was not asked for again."""
    version: str
    """It changes when the part does."""
    period: int | None = None
    """Where its folder tells."""
    words: tuple[str, ...] = ()
    """Columns of codes, which are read as words even if these all look like numbers."""


def find_parts(watch: Watch, inputs: Sequence[Input] | None = None) -> list[Part]:
    """In the order of their periods, or else of their names. `inputs` are the table's, if they have been found."""
    if isinstance(frame := watch.table, Table):
        version = xxhash.xxh3_128_hexdigest(frame.fingerprint.encode())
        return [Part(FRAME, (Input(Location("memory://"), "stored", frame),), version)] if frame.rows else []
    if not (inputs := find_inputs(watch.paths) if inputs is None else inputs):
        return []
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
            (file.location.path, file.table.fingerprint if file.table else file.stamp) for file in files
        ]
        first = files[0].location
        name = str(first.at(posixpath.dirname(first.path)) if files[0].partition else first)
        parts.append(Part(name, files, xxhash.xxh3_128_hexdigest(ascii(stamps).encode()), group[0][1]))
    return sorted(parts, key=lambda each: (each.period == UNKNOWN, each.period or 0, _naturally(each.name)))


def _naturally(name: str) -> list:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d{1,18})", name))]


class Stretch(NamedTuple):
    """Some rows of one period."""

    sketch: TableSketch
    breaches: Counter
    """By rule."""
    earliest: int
    latest: int

    def plus(self, other: "Stretch") -> "Stretch":
        return Stretch(
            self.sketch + other.sketch,
            self.breaches + other.breaches,
            min(self.earliest, other.earliest),
            max(self.latest, other.latest),
        )


class Sketched(NamedTuple):
    """Some rows of a part."""

    stretches: dict[tuple[int, bool], Stretch]
    """By period, and by whether they come after its rows in `Watch.departed`."""
    timeless: int = 0

    def plus(self, other: "Sketched") -> "Sketched":
        first, second = self.stretches, other.stretches
        both = {at: first[at].plus(second[at]) for at in first.keys() & second.keys()}
        return Sketched(first | second | both, self.timeless + other.timeless)


@dataclass(frozen=True, eq=False)
class OpenPart:
    calendar: Calendar
    table: Table
    time: list[str]
    condition: Condition | None
    rules: dict[str, Condition]
    """Those that its columns allow it to be checked against."""
    sketcher: Sketcher
    departed: Mapping[int, Sequence[int]]

    @classmethod
    def of(cls, watch: Watch, part: Part, executor: Executor, also: Sequence[str] = ()) -> "OpenPart | None":
        """None if it has no rows. The columns in `also` are read even if they are not watched."""
        try:
            table = part.inputs[0].table or cls._opened(watch, part, executor, also)
        except NoRowsError:
            return None
        if not table.rows:
            return None
        time = [resolve(name, table.names, f"`time`, in {part.name}") for name in watch.time]
        condition = parse(watch.where, table, values_may_lack=True) if watch.where else None
        rules = {}
        for rule in watch.rules:
            # A column that is absent, empty or of another type is a finding of its own.
            with suppress(InputError):
                rules[rule] = parse([rule], table, values_may_lack=True)
        offset = table.offsets.get(time[0])
        is_written = offset or (part.inputs[0].is_text and getattr(table.types[time[0]], "tz", None))
        zone = (watch.first_zone or offset) if is_written else None
        indexes = index_columns(table.columns)
        columns = [each for each in table.columns if each.name not in indexes]
        skipped = [each.name for each in columns if watch.ignores(each.name)]
        return cls(
            replace(watch.calendar, zone=watch.timezone or zone),
            table,
            time,
            condition,
            rules,
            Sketcher(columns, skipped, FOR_EVERY_PERIOD, watch.seed, time),
            watch.departed,
        )

    @staticmethod
    def _opened(watch: Watch, part: Part, executor: Executor, also: Sequence[str]) -> Table:
        purpose = Purpose(words=part.words).matching(watch.reading)
        text = (*watch.options.text, *part.words * part.inputs[0].is_text)
        if not (watch.features or watch.exclude or text):
            return open_files(part.inputs, watch.options, purpose, executor)
        names = column_names(part.inputs, replace(watch.options, text=()), most=None)
        needed = simplified(" ".join([*watch.time, *watch.where, *watch.rules, *also]))
        unused = tuple(name for name in names if watch.ignores(name) and simplified(name) not in needed)
        present = set(map(simplified, names))
        options = replace(watch.options, text=tuple(name for name in text if simplified(name) in present))
        return open_files(part.inputs, options, replace(purpose, unused=unused, reads_unused=False), executor)

    @property
    def zone(self) -> str | None:
        own = getattr(self.table.types[self.time[0]], "tz", None)
        return own and (self.calendar.zone or own)

    @property
    def selecting_names(self) -> list[str]:
        """The columns that tell each row's period, and whether it counts."""
        return [*self.time, *(self.condition.names if self.condition else ())]

    def periods(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Each row's, and whether the row is selected."""
        moments, kept = self.moments(batch)
        return self.calendar.periods_of(moments), kept

    def moments(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        kept = self.condition.mask(batch) if self.condition else np.ones(len(batch), bool)
        return self.calendar.moments([batch[name] for name in self.time], listed(self.time)), kept

    def on_its_clock(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With every time that has a zone in the zone of the periods."""
        for at, each in enumerate(batch.schema):
            if getattr(each.type, "tz", None) and (zone := self.calendar.zone or self.zone):
                batch = batch.set_column(at, each.name, batch[at].cast(pa.timestamp(each.type.unit, zone)))
        return batch

    def sketch(self, part: Part, executor: Executor, resumable: bool) -> Sketched:
        whole = Selection.whole(self.table)
        if part.period is None and self.table.rows > MAX_PERIODS:
            fold = Fold("listing periods", self._periods_in, np.union1d, resumable=resumable)
            if (
                len(periods := run(Rows(executor, whole.columns(self.selecting_names)), fold)[0])
                > MAX_PERIODS
            ):
                raise too_many_periods(self.calendar, periods[0], periods[-1])
        names = [
            *self.sketcher.names,
            *self.selecting_names,
            *(name for each in self.rules.values() for name in each.names),
        ]
        fold = Fold("sketching periods", partial(_sketch, self), Sketched.plus, resumable=resumable)
        return run(Rows(executor, whole.columns(names)), fold)[0]

    def _periods_in(self, start: int, batch: pa.RecordBatch) -> np.ndarray:
        periods, kept = self.periods(batch)
        return np.unique(periods[kept & (periods != UNKNOWN)])


def _sketch(part: OpenPart, start: int, batch: pa.RecordBatch) -> Sketched:
    moments, kept = part.moments(batch)
    timeless = int(np.count_nonzero(kept & (moments == UNKNOWN)))
    kept &= moments != UNKNOWN
    periods = part.calendar.periods_of(moments)
    failing = {rule: condition.fails(batch) for rule, condition in part.rules.items()}
    if not (kept.all() and np.all(periods[1:] >= periods[:-1])):
        order = np.flatnonzero(kept)
        order = order[np.argsort(periods[order], kind="stable")]
        batch, periods, moments = batch.take(order), periods[order], moments[order]
        failing = {rule: fails[order] for rule, fails in failing.items()}
    batch = part.on_its_clock(batch)

    def stretch(rows: slice | np.ndarray) -> Stretch:
        sketch = part.sketcher(batch[rows] if isinstance(rows, slice) else batch.take(rows))
        breaches = Counter({rule: int(np.count_nonzero(fails[rows])) for rule, fails in failing.items()})
        return Stretch(sketch, breaches, int(moments[rows].min()), int(moments[rows].max()))

    stretches = {}
    spans = pairwise([0, *(np.flatnonzero(np.diff(periods)) + 1).tolist(), len(periods)])
    for first, last in spans if len(periods) else ():
        period = int(periods[first])
        are_later = moments[first:last] > part.departed.get(period, (0, -UNKNOWN))[1]
        if are_later.all() or not are_later.any():
            stretches[period, bool(are_later[0])] = stretch(slice(first, last))
        else:
            for is_later in False, True:
                stretches[period, is_later] = stretch(first + np.flatnonzero(are_later == is_later))
    return Sketched(stretches, timeless)
