"""Read new parts into the history. Their pieces are *staged*: kept, but not counted until all have been read."""

import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ... import progress
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...kernels.cpu.sketching import SHAPES
from ...tables.names import simplified
from ...tables.sketch.columns import NUMBERS, WORDS
from ...tables.sketch.table import TableSketch
from ..findings.statistics import RECENT
from .history import History, PartRecord
from .parts import OpenPart, Part, Sketched, Stretch, Watch
from .periods import MAX_PERIODS, UNKNOWN, too_many_periods
from .pieces import Piece

_PARTS_A_THREAD = 4
_SECONDS_BETWEEN_SAVES = 10

_Read = tuple[PartRecord, str | None, list[tuple[Piece, TableSketch]]]
"""A part's record, the zone of its times, and its pieces."""


def stage(watch: Watch, parts: Sequence[Part], history: History, executor: Executor) -> dict[str, str]:
    """It saves now and then, so that a run that is stopped loses little. Returns the parts' keys by their versions."""
    head = history.head
    records: dict[str, PartRecord] = {}
    waiting: list[tuple[Piece, TableSketch]] = []
    codes = {name for each in head.parts.values() for name in each.codes}
    periods = {part.period for part in parts if part.period not in (None, UNKNOWN)}

    def check_periods() -> None:
        if len(periods) > MAX_PERIODS:
            waiting.clear()
            raise too_many_periods(watch.calendar, min(filter(None, periods)), max(filter(None, periods)))

    def save() -> None:
        history.add(waiting)
        head.parts |= records
        history.save()
        waiting.clear()

    check_periods()
    saved = time.monotonic()
    try:
        for part, (record, zone, pieces) in zip(parts, _read_all(watch, parts, executor), strict=True):
            if words := _codes_among(
                _whole_numbers(part, pieces) & codes, record, chain(head.parts.values(), records.values())
            ):
                record, zone, pieces = _read(watch, replace(part, words=words), executor)
            if zone and head.zone not in (None, zone) and not watch.timezone and part.inputs[0].is_text:
                # A change of offset, as in summer, must not make two periods overlap.
                pinned = replace(watch, first_zone=head.zone)
                record, zone, pieces = _read(pinned, replace(part, words=words), executor)
            codes.update(record.codes)
            periods.update(piece.period for piece, _ in pieces)
            check_periods()
            records[key := uuid.uuid4().hex[:12]] = record
            head.zone = zone or head.zone
            waiting += [
                (piece._replace(part=key), _as_first_spelt(each, head.spellings)) for piece, each in pieces
            ]
            if time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                save()
                saved = time.monotonic()
    finally:
        if waiting:
            save()
    head.parts |= records
    return {record.version: key for key, record in records.items()}


def _has_no_types(part: Part) -> bool:
    return any(each.is_text or each.format == "json" for each in part.inputs)


def _whole_numbers(part: Part, pieces: list[tuple[Piece, TableSketch]]) -> set[str]:
    """The columns that may be codes, none of which happens to have a letter or a leading zero."""
    columns = (each for _, sketch in pieces * _has_no_types(part) for each in sketch.columns.items())
    return {key.name for key, own in columns if key.content == NUMBERS and own.numbers.whole == own.present}


def _codes_among(names: set[str], part: PartRecord, others: Iterable[PartRecord]) -> tuple[str, ...]:
    """Those that hold codes in most of the parts just before, and not only in a few with garbled numbers."""
    if not names:
        return ()
    earlier = sorted(
        (each for each in others if each.span and each.span[0] < part.span[0]), key=lambda each: each.span[0]
    )
    counts = Counter(name for each in earlier[-RECENT:] for name in each.codes)
    return tuple(name for name in sorted(names) if 2 * counts[name] > len(earlier[-RECENT:]))


def _as_first_spelt(sketch: TableSketch, spellings: dict[str, str]) -> TableSketch:
    names = {key.name for key in sketch.columns}
    counts = Counter(map(simplified, names))
    # Two columns of one file that are spelt almost alike stay apart.
    own = {
        name: spellings.setdefault(simplified(name) if counts[simplified(name)] == 1 else f" {name}", name)
        for name in names
    }
    return sketch.renamed(own) if any(name != first for name, first in own.items()) else sketch


def _read_all(watch: Watch, parts: Sequence[Part], executor: Executor) -> Iterator[_Read]:
    """Many parts are each a task, and a few are each cut into tasks."""
    step = _PARTS_A_THREAD * executor.threads
    with progress.stage("Sketching parts", len(parts)) as advance:
        for start in range(0, len(parts), step):
            some = parts[start : start + step]
            if len(some) < executor.threads or len(parts) == 1:
                found = [_read(watch, part, executor) for part in some]
            else:
                with progress.listening(progress.silent):
                    found = run_each(
                        executor, "sketching parts", partial(_read, watch), some, resumable=False
                    )
            yield from found
            advance(len(some))


def _read(watch: Watch, part: Part, executor: Executor | None = None) -> _Read:
    record = PartRecord(part.name, part.version, watch.choice, watch.rules)
    if (opened := OpenPart.of(watch, part, executor or Executor())) is None:
        return record, None, []
    sketched = opened.sketch(part, executor or Executor(), resumable=executor is not None)
    pieces = []
    for period, own in _stretches(sketched, watch):
        breaches = {rule: own.breaches[rule] for rule in opened.rules}
        times = own.earliest, own.latest
        pieces.append((Piece(0, period, own.sketch.rows, "", "", "staged", breaches, times), own.sketch))
    codes = {
        key.name
        for _, each in pieces
        for key, own in each.columns.items()
        if key.content == WORDS and own.present and 2 * own.tallies[SHAPES.index("digits")] > own.present
    }
    record = record._replace(
        span=[piece.period for piece, _ in pieces[:1] + pieces[-1:]],
        timeless=sketched.timeless,
        cautions=[text for name, text in opened.table.cautions.items() if not (name and watch.ignores(name))],
        codes=sorted(codes.difference(part.words)) if _has_no_types(part) else [],
        words=part.words,
    )
    return record, opened.zone, pieces


def _stretches(sketched: Sketched, watch: Watch) -> Iterator[tuple[int, Stretch]]:
    """One for each period; but two where a sliding window has lost the period's first rows and gained later ones.

    Sketches cannot be subtracted, so only in that way can the later rows join those that the history has.
    """
    for period in sorted({period for period, _ in sketched.stretches}):
        own = [each for is_later in (False, True) if (each := sketched.stretches.get((period, is_later)))]
        if len(own) == 2 and own[0].earliest <= watch.departed[period][0]:
            own = [own[0].plus(own[1])]
        yield from ((period, each) for each in own)
