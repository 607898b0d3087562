"""Bring a watched table's summaries up to date, reading only the parts that are new or have changed."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from .. import progress
from ..errors import InputError, InputWarning, StoreError
from ..execution.executor import Executor
from ..execution.fold import run_each
from ..tables.earlier_readings import StoredReading
from ..tables.names import listed, resolve, simplified
from ..tables.values import is_missing
from .archive import HEAD, Archive
from .gauges import SAMPLE_ROWS, Gauges, choose_gauges, content_of
from .parts import ByPeriod, OpenPart, Part, Watch, add_periods, find_parts, main_stretch
from .periods import UNKNOWN

_FIRST_PERIODS = 7
_MOST_SAMPLED_PARTS = 32
_PERIODS_OF_A_LASTING_COLUMN = 3
_PARTS_A_THREAD = 4
_LEAST_PROTECTED_SHARE = 0.02
_CALENDAR_NAME = re.compile(
    r"year|yr|quarter|month|mnth|mon|week|weekofyear|day|dayofmonth|dayofyear|dayofweek|weekday|dow|season"
)
_CLOCK = "it follows the calendar"


class Summary(NamedTuple):
    """Of one part."""

    file: str
    part: Part | None
    """None if the table no longer has it."""
    gauged: int
    """How many of the gauges' `seen` columns were known when it was made."""
    cautions: list[str]
    periods: ByPeriod


@dataclass(frozen=True, eq=False)
class History:
    watch: Watch
    gauges: Gauges
    summaries: list[Summary]
    parts_read: int

    @property
    def periods(self) -> ByPeriod:
        return reduce(add_periods, (each.periods for each in self.summaries), {})


def summarise_periods(watch: Watch, archive: Archive, executor: Executor, afresh: bool = False) -> History:
    """With `afresh`, summaries that were made with other settings are dropped rather than refused."""
    settings = json.loads(json.dumps(asdict(replace(watch, table=watch.name))))
    if watch.options.totals is None:
        # Summaries that were made before there was this option stay valid.
        del settings["options"]["totals"]
    del settings["reading"]
    head = archive.head()
    if changed := [name for name, value in head.get("settings", {}).items() if settings.get(name) != value]:
        if not afresh:
            what = {"table": "table", "options": "options for reading"}.get(changed[0], f"`{changed[0]}`")
            raise InputError(
                f"The summaries in `out` were made with another {what}. Use `overwrite` to start afresh"
            )
        head = {}
    watch = replace(watch, reading=StoredReading.of_monitor(head))
    parts = find_parts(watch)
    versions = {f"{part.version}.npz" for part in parts}
    summarised = {name.partition("-")[2] for name in archive.names() if name.endswith(".npz")}
    if not (head or afresh) and summarised - versions:
        raise _lost(archive, HEAD)
    if "gauges" not in head or head["is_provisional"]:
        gauges, is_provisional, earliest = _first_gauges(watch, parts, executor.local())
        identity = xxhash.xxh3_64_hexdigest((json.dumps(settings) + gauges.to_json()).encode())
        if not watch.paths and earliest > head.get("earliest", earliest):
            # New gauges would void the summaries of earlier frames, whose rows cannot be read again.
            is_provisional = False
        elif identity != head.get("identity"):
            head |= {"settings": settings, "gauges": gauges.to_json(), "identity": identity, "ends": {}}
            head["earliest"] = earliest
        head |= {"is_provisional": is_provisional, **watch.reading.to_json()}
        archive.write_head(head)
    gauges = Gauges.from_json(head["gauges"])
    files = {f"{head['identity']}-{part.version}.npz": part for part in parts}
    kept = {
        name: _kept(archive, name, files.get(name))
        for name in archive.names()
        if name.startswith(head["identity"]) and name.endswith(".npz")
    }
    summaries = {name: each for name, each in kept.items() if each}
    read: set[str] = set()
    while True:
        stale = {name: part for name, part in files.items() if not _is_current(summaries.get(name), gauges)}
        summaries |= {each.file: each for each in _summarised(watch, gauges, stale, archive, executor)}
        read |= stale.keys()
        if (
            later := _later_gauges(watch, gauges, [summaries[name] for name in files], executor.local())
        ) is None:
            break
        gauges = gauges.extended(later)
        archive.write_head(head := head | {"gauges": gauges.to_json()})
    present = [summaries[name] for name in files]
    if watch.paths:
        first = min((at for each in present for at in each.periods if at > UNKNOWN), default=UNKNOWN)
        ends = dict.fromkeys(kept, UNKNOWN) | head.get("ends", {})
    else:
        (frame,) = present
        first = _first_period(watch, frame)
        earlier = _earlier_frames(head, summaries, frame, first, archive, afresh)
        if not afresh:
            _check_replacement(watch, frame, earlier, first)
        summaries = {each.file: each for each in (*_cut_before(first, earlier, archive), frame)}
        ends = {}
    # A table that drops its oldest partitions keeps their history. Any other part that is gone was rewritten.
    ends |= {name: max(each.periods, default=None) for name, each in summaries.items()}
    retired = [
        name for name, end in sorted(ends.items()) if name not in files and end is not None and end < first
    ]
    if (lost := [name for name in retired if name not in summaries]) and not afresh:
        raise _lost(archive, lost[0])
    retired = [name for name in retired if name in summaries]
    archive.write_head(head | {"ends": {name: ends[name] for name in (*retired, *files)}})
    for caution in dict.fromkeys(caution for each in present for caution in each.cautions):
        warnings.warn(caution, InputWarning, stacklevel=2)
    return History(watch, gauges, [*(summaries[name] for name in retired), *present], len(read))


def _first_period(watch: Watch, frame: Summary) -> int:
    if not (timed := {number: sums for number, sums in frame.periods.items() if number != UNKNOWN}):
        raise _no_rows(watch)
    return main_stretch(timed)[0]


def _earlier_frames(
    head: dict, summaries: dict[str, Summary], frame: Summary, first: int, archive: Archive, afresh: bool
) -> list[Summary]:
    """Those that the head lists. Any other summary is from a call that was refused or stopped."""
    names = [name for name in head["ends"] if name != frame.file]
    if (
        (lost := [name for name in names if name not in summaries])
        and first > head["earliest"]
        and not afresh
    ):
        raise _lost(archive, lost[0])
    return [summaries[name] for name in names if name in summaries]


def _check_replacement(watch: Watch, frame: Summary, earlier: Sequence[Summary], first: int) -> None:
    """A frame replaces the history from its first period on, so a late row or an old frame could wipe periods out."""
    before = {number: sums.rows for each in earlier for number, sums in each.periods.items()}
    largest = max(before.values(), default=0)
    for number, rows in sorted(before.items()):
        now = frame.periods[number].rows if number in frame.periods else 0
        # A few misdated rows make a period that is not worth keeping.
        if number >= first and rows >= _LEAST_PROTECTED_SHARE * largest and now < rows / 2:
            start = watch.calendar.start
            raise InputError(
                f"The frame would replace the history from {start(first)} on, but it has {now:,} rows of "
                f"{start(number)}, where the history has {rows:,}. Give every row from {start(first)} on, leave out "
                "the periods that the frame holds only in part, or use `overwrite` to replace them anyway"
            )


def _cut_before(first: int, earlier: Sequence[Summary], archive: Archive) -> Iterator[Summary]:
    """The summaries of earlier frames, less their periods from `first` on."""
    for each in earlier:
        periods = {number: sums for number, sums in each.periods.items() if UNKNOWN < number < first}
        if len(periods) == len(each.periods):
            yield each
        elif periods:
            # Under a new name, since the old one stands for the whole frame.
            digest = xxhash.xxh3_128_hexdigest(f"{each.file} before {first}".encode())
            name = f"{each.file.partition('-')[0]}-{digest}.npz"
            archive.write_part(name, {"gauged": each.gauged, "cautions": each.cautions}, periods)
            yield each._replace(file=name, periods=periods)


def _kept(archive: Archive, name: str, part: Part | None) -> Summary | None:
    found = archive.read_part(name)
    return found and Summary(name, part, found[0]["gauged"], found[0]["cautions"], found[1])


def _lost(archive: Archive, name: str) -> StoreError:
    return StoreError(
        f"{archive.location(name)} is missing or damaged, and the history of parts that the table no longer has "
        "depends on it. Restore it, or use `overwrite` to go on without that history"
    )


def _is_current(summary: Summary | None, gauges: Gauges) -> bool:
    if summary is None:
        return False
    later = {(simplified(name), content) for name, content in gauges.seen[summary.gauged :]}
    return not later or not any((simplified(name), content) in later for name, content in _contents(summary))


def _contents(summary: Summary) -> Counter:
    """In how many periods each column holds each thing."""
    pairs = (each.contents.items() for each in summary.periods.values())
    return Counter((name, content) for own in pairs for name, contents in own for content in contents)


def _summarised(
    watch: Watch, gauges: Gauges, parts: dict[str, Part], archive: Archive, executor: Executor
) -> Iterator[Summary]:
    """A few parts at a time, each saved as it comes, so that a run that is stopped loses little."""
    items = list(parts.items())
    step = _PARTS_A_THREAD * executor.threads
    with progress.stage("Summarising parts", len(items)) as advance:
        for start in range(0, len(items), step):
            some = [part for _, part in items[start : start + step]]
            if len(some) < executor.threads or len(items) == 1:
                found = [_summarise(watch, gauges, part, executor) for part in some]
            else:
                with progress.listening(progress.silent):
                    each = partial(_summarise, watch, gauges)
                    found = run_each(executor, "summarising parts", each, some, resumable=False)
            for (name, part), (cautions, periods) in zip(items[start:], found, strict=False):
                archive.write_part(name, {"gauged": len(gauges.seen), "cautions": cautions}, periods)
                yield Summary(name, part, len(gauges.seen), cautions, periods)
            advance(len(some))


def _summarise(
    watch: Watch, gauges: Gauges, part: Part, executor: Executor | None = None
) -> tuple[list[str], ByPeriod]:
    if (opened := OpenPart.of(watch, part, executor or Executor(), gauges=gauges)) is None:
        return [], {}
    cautions = [text for name, text in opened.table.cautions.items() if name not in opened.ignored]
    return cautions, opened.summarise(gauges, executor or Executor(), resumable=executor is not None)


def _first_gauges(watch: Watch, parts: Sequence[Part], executor: Executor) -> tuple[Gauges, bool, int]:
    """Choose gauges on the earliest periods.

    Also gives whether those were too few, so that a later run should choose again, and the earliest one's number.
    """
    first: OpenPart | None = None
    samples: list[tuple[pa.Table, np.ndarray]] = []
    is_enough = False
    for number, part in enumerate(parts):
        is_same_period = number > 0 and part.period is not None and part.period == parts[number - 1].period
        if (is_enough and not is_same_period) or len(samples) == _MOST_SAMPLED_PARTS:
            break
        if (opened := OpenPart.of(watch, part, executor)) is None or not len(
            (sample := opened.sample(executor))[1]
        ):
            continue
        first = first or opened
        samples += [sample] * (sample[0].schema.names == first.table.names and _agree(first, opened))
        periods = np.concatenate([each for _, each in samples])
        seen = len(np.unique(periods))
        is_enough = seen >= _FIRST_PERIODS or (seen > 1 and len(periods) >= SAMPLE_ROWS)
    if first is None:
        raise _no_rows(watch)
    rows = pa.concat_tables([each for each, _ in samples], promote_options="permissive")
    latest = max(np.unique(periods)[:_FIRST_PERIODS][-1], np.sort(periods)[:256][-1])
    chosen = np.flatnonzero(periods <= latest)
    chosen = chosen[:: -(-len(chosen) // (2 * SAMPLE_ROWS))]
    rows = rows.take(chosen)
    for name in watch.exclude:
        resolve(name, first.table.names, "`exclude`")
    named = [resolve(name, first.table.names, "`features`") for name in watch.features]
    left_out = {
        name: _CLOCK for name in _following_the_clock(first, rows, periods[chosen]) if name not in named
    }
    left_out |= dict.fromkeys(first.time, "the time")
    is_provisional = not is_enough and len(samples) < _MOST_SAMPLED_PARTS
    return choose_gauges(rows, first.columns, left_out, named, watch.seed), is_provisional, int(periods.min())


def _no_rows(watch: Watch) -> InputError:
    return InputError(
        f"No row of {watch.name} has a time in {listed(watch.time)}"
        + " and meets `where`" * bool(watch.where)
    )


def _agree(first: OpenPart, other: OpenPart) -> bool:
    pairs = zip(first.table.fields, other.table.fields, strict=True)
    return all(
        "empty" in (a.kind, b.kind)
        or a.type == b.type
        or (content_of(a.column) == content_of(b.column) != "dates" and pa.bool_() not in (a.type, b.type))
        for a, b in pairs
    )


def _following_the_clock(part: OpenPart, rows: pa.Table, periods: np.ndarray) -> Iterator[str]:
    """Columns that have one value in each period, and either several in all or a name such as month."""
    _, firsts, places = np.unique(periods, return_index=True, return_inverse=True)
    for column in part.columns:
        array = rows[column.name].combine_chunks()
        if column.kind in ("vector", "empty", "time") or array.null_count == len(array):
            continue
        codes = array.dictionary_encode().indices.fill_null(-1).to_numpy()
        is_level = np.array_equal(codes, codes[firsts][places])
        varies = len(rows) >= 5 * len(firsts) and len(np.unique(codes[~is_missing(array)])) > 1
        if is_level and (varies or _CALENDAR_NAME.fullmatch(simplified(column.name))):
            yield column.name


def _later_gauges(
    watch: Watch, gauges: Gauges, summaries: Sequence[Summary], executor: Executor
) -> Gauges | None:
    """For columns that the first periods lacked, once they have lasted. They are chosen on the first part with any."""
    counts = [_contents(each) for each in summaries]
    totals: Counter = Counter()
    for each in counts:
        totals.update(each)
    lasting = {
        pair
        for pair, count in totals.items()
        if count >= _PERIODS_OF_A_LASTING_COLUMN and gauges.lacks(*pair)
    }
    part = next(
        (each.part for each, own in zip(summaries, counts, strict=True) if lasting & own.keys()), None
    )
    if part is None or (opened := OpenPart.of(watch, part, executor, gauges=gauges)) is None:
        return None
    known = opened.reader(gauges).columns
    columns = {name: each for name, each in known.items() if (name, content_of(each)) in lasting}
    rows = (
        opened.sample(executor)[0]
        .select([each.name for each in columns.values()])
        .rename_columns(list(columns))
    )
    renamed = [replace(each, name=name) for name, each in columns.items()]
    return choose_gauges(rows, renamed, {}, (), watch.seed) if columns else None
