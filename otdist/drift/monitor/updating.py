"""Bring a watched table's history up to date, reading only the parts that are new or have changed."""

import posixpath
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ... import progress
from ...errors import InputError, InputWarning
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...tables.earlier_readings import StoredReading
from ...tables.names import listed, resolve, simplified
from ...tables.sketch.columns import WORDS
from ...tables.sketch.table import TableSketch
from ...tables.where import parse
from .history import History
from .migration import migrate
from .parts import FRAME, OpenPart, Part, Sketched, Watch
from .periods import MAX_PERIODS, UNKNOWN, Calendar, too_many_periods
from .pieces import Changes, Piece, by_period, reconciled, rows_of

_PARTS_A_THREAD = 4
_SECONDS_BETWEEN_SAVES = 10
_LARGEST_COST_OF_SAVING = 0.05


class Updated(NamedTuple):
    watch: Watch
    parts: dict[str, Part]
    """The table's, by their keys in the history."""
    parts_read: int


def sketch_periods(
    watch: Watch, parts: list[Part], history: History, executor: Executor, overwrite: bool
) -> Updated:
    """With `overwrite`, a table under another name continues the history even if it has other rows."""
    history.remove_drafts()
    if history.earlier_head is not None:
        _check_settings(history.earlier_head.get("settings", {}), watch)
        migrate(history, parts)
    head = history.head
    if all(each.state == "staged" for each in head.pieces) and _changed_setting(head.settings, watch):
        # No run has finished here, so nothing is lost.
        history.keep([])
        head.parts, head.settings = {}, {}
    _check_settings(head.settings, watch)
    has_moved = head.settings.get("table", watch.name) != watch.name
    head.settings = _settings(watch) | {"table": head.settings.get("table", watch.name)}
    words = {name for each in head.parts.values() for name in each.get("words", ())}
    watch = replace(watch, reading=StoredReading(**head.reading), words=tuple(sorted(words)))
    known = _parts_that_stay(watch, parts, history)
    unread = [part for part in parts if part.version not in known]
    _check_names(watch, parts, unread, history, executor.local())
    known |= _read(watch, unread, history, executor)
    keys = {known[part.version]: part for part in parts}
    pieces = [each for each in head.pieces if each.state != "staged" or each.part in keys]
    if not pieces or (has_moved and not parts):
        raise _no_rows(watch, bool(parts))
    if has_moved and not overwrite:
        _check_same_table(watch, pieces, history)
    changes = _changes(history, set(keys), has_moved, is_window=not watch.paths)
    if changes.gone or len(pieces) < len(head.pieces) or any(each.state == "staged" for each in pieces):
        history.keep(reconciled(pieces, changes, history.sketches))
    head.parts = {key: head.parts[key] | {"is_staged": False} for key in keys}
    head.settings["table"] = watch.name
    history.save()
    for caution in dict.fromkeys(
        caution for each in head.parts.values() for caution in each.get("cautions", ())
    ):
        warnings.warn(caution, InputWarning, stacklevel=2)
    if timeless := sum(each.get("timeless", 0) for each in head.parts.values()):
        warnings.warn(f"{timeless:,} rows have no time, and are left out.", InputWarning, stacklevel=2)
    return Updated(watch, keys, len(unread))


def _settings(watch: Watch) -> dict[str, Any]:
    return {name: getattr(watch, name) for name in ("time", "every", "timezone", "where", "seed")}


def _changed_setting(stored: dict[str, Any], watch: Watch) -> str | None:
    def meaning(name: str, value: Any) -> Any:
        if name in ("time", "where"):
            return (
                list(map(simplified, value)) if name == "time" else {"".join(each.split()) for each in value}
            )
        return Calendar.of(value) if name == "every" else value

    settings = _settings(watch).items()
    return next(
        (name for name, value in settings if meaning(name, stored.get(name, value)) != meaning(name, value)),
        None,
    )


def _check_settings(stored: dict[str, Any], watch: Watch) -> None:
    """Periods that were cut or filled in another way cannot be set beside the new ones."""
    if name := _changed_setting(stored, watch):
        was = ", ".join(stored[name]) if isinstance(stored[name], list | tuple) else stored[name]
        made = f"without `{name}`" if was in ("", None) else f"with `{name}` {was}"
        raise InputError(
            f"The history in `out` was made {made}. Choose another `out`, or use `forget` to delete that history"
        )


def _parts_that_stay(watch: Watch, parts: Sequence[Part], history: History) -> dict[str, str]:
    """The keys of the parts that need no reading, by their versions. A new rule is tried on the newest period."""
    head = history.head
    lacking = history.check_sketches()
    versions = {part.version for part in parts}
    for key in lacking:
        if head.parts[key]["version"] not in versions and not head.parts[key]["is_staged"]:
            raise history.damage(
                next(each.file for each in head.pieces if each.part == key and not history.read(each.file))
            )
    newest = max((each.period for each in head.pieces if each.state == "live"), default=None)
    unchecked = {
        each.part
        for each in head.pieces
        if each.period == newest
        and each.part in head.parts
        and set(watch.rules) - set(head.parts[each.part].get("rules", ()))
    }
    choice = watch.choice
    if lacking:
        history.keep([each for each in head.pieces if each.part not in lacking])
        head.parts = {key: each for key, each in head.parts.items() if key not in lacking}
    return {
        each["version"]: key
        for key, each in head.parts.items()
        if each["choice"] == choice and key not in unchecked
    }


def _check_names(
    watch: Watch, parts: list[Part], unread: Sequence[Part], history: History, executor: Executor
) -> None:
    """Before much is read. A name may be that of a column which the table has lost, or has only gained of late."""
    if not (unread and (watch.features or watch.exclude or watch.rules)):
        return
    ends = (OpenPart.of(watch, part, executor) for part in (parts[:1] + parts[1:][-1:]))
    tables = [each.table for each in ends if each]
    names = {*history.head.spellings.values(), *(name for table in tables for name in table.names)}
    for role in ("features", "exclude") if tables else ():
        for name in getattr(watch, role):
            resolve(name, sorted(names), f"`{role}`")
    checked = {rule for each in history.head.pieces for rule in each.breaches}
    for rule in set(watch.rules) - checked if tables else ():
        try:
            parse([rule], tables[-1], values_may_lack=True)
        except InputError as error:
            raise InputError(str(error).replace("`where`", f"`rules`, in {rule!r}", 1)) from None


def _read(watch: Watch, parts: Sequence[Part], history: History, executor: Executor) -> dict[str, str]:
    """Stage the parts' pieces, saving now and then, so that a run that is stopped loses little. Returns their keys."""
    head = history.head
    keys: dict[str, str] = {}
    waiting: list[tuple[Piece, TableSketch]] = []
    entries: dict[str, dict[str, Any]] = {}
    periods = {part.period for part in parts} - {None, UNKNOWN}

    def save() -> float:
        """Returns when the next save is due."""
        started = time.monotonic()
        history.add(waiting)
        head.parts |= entries
        history.save()
        waiting.clear()
        return time.monotonic() + max(
            _SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / _LARGEST_COST_OF_SAVING
        )

    due = time.monotonic() + _SECONDS_BETWEEN_SAVES
    try:
        for part, (entry, sketched) in (
            _sketched(watch, parts, executor) if len(periods) <= MAX_PERIODS else ()
        ):
            key = keys[part.version] = uuid.uuid4().hex[:12]
            head.zone = entry.pop("zone", None) or head.zone
            checked = entry.pop("checked", ())
            for period, sketch in sorted(sketched.periods.items()):
                breaches = {rule: sketched.breaches[period, rule] for rule in checked}
                waiting.append(
                    (
                        Piece(0, period, sketch.rows, key, "", "staged", breaches),
                        _as_first_spelt(sketch, head.spellings),
                    )
                )
            own = sorted(sketched.periods)
            entry |= {
                "name": part.name,
                "version": part.version,
                "choice": watch.choice,
                "span": own[:1] + own[-1:],
            }
            entries[key] = {name: value for name, value in entry.items() if value} | {"is_staged": True}
            if len(periods := periods | {*own}) > MAX_PERIODS:
                break
            due = save() if time.monotonic() > due else due
        if len(periods) > MAX_PERIODS:
            waiting.clear()
            entries.clear()
            raise too_many_periods(watch.calendar, min(periods), max(periods))  # type: ignore[type-var, arg-type]
    finally:
        if waiting or (entries and head.pieces):
            save()
    head.parts |= entries
    return keys


def _as_first_spelt(sketch: TableSketch, spellings: dict[str, str]) -> TableSketch:
    names = {key.name for key in sketch.columns}
    counts = Counter(map(simplified, names))
    own = {
        name: spellings.setdefault(simplified(name), name) for name in names if counts[simplified(name)] == 1
    }
    return sketch.renamed(own) if any(name != first for name, first in own.items()) else sketch


def _sketched(
    watch: Watch, parts: Sequence[Part], executor: Executor
) -> Iterator[tuple[Part, tuple[dict[str, Any], Sketched]]]:
    """Many parts are each a task, and a few are each cut into tasks."""
    step = _PARTS_A_THREAD * executor.threads
    with progress.stage("Sketching parts", len(parts)) as advance:
        for start in range(0, len(parts), step):
            some = parts[start : start + step]
            if len(some) < executor.threads or len(parts) == 1:
                found = [_sketch(watch, part, executor) for part in some]
            else:
                with progress.listening(progress.silent):
                    found = run_each(
                        executor, "sketching parts", partial(_sketch, watch), some, resumable=False
                    )
            yield from zip(some, found, strict=True)
            advance(len(some))


def _sketch(watch: Watch, part: Part, executor: Executor | None = None) -> tuple[dict[str, Any], Sketched]:
    if (opened := OpenPart.of(watch, part, executor or Executor())) is None:
        return {}, Sketched({}, Counter())
    sketched = opened.sketch(part, executor or Executor(), resumable=executor is not None)
    is_json = any(each.format == "json" for each in part.inputs)
    entry = {
        "cautions": [
            text for name, text in opened.table.cautions.items() if not (name and watch.ignores(name))
        ],
        "words": sorted(
            {
                key.name
                for each in sketched.periods.values()
                for key in each.columns
                if key.content == WORDS and is_json
            }
        ),
        "timeless": sketched.timeless,
        "zone": opened.zone,
        "rules": watch.rules,
        "checked": list(opened.rules),
    }
    return entry, sketched


def _changes(history: History, keys: set[str], has_moved: bool, is_window: bool) -> Changes:
    parts = history.head.parts

    def identity(key: str) -> tuple:
        name = parts[key]["name"]
        return posixpath.basename(name) if has_moved else name, *parts[key].get("span", ())

    gone = {each.part for each in history.head.pieces if each.state == "live"} - keys
    come = {identity(key) for key in keys if parts[key]["is_staged"]}
    # Every frame has one name, so only the very same frame is a rewrite.
    versions = {parts[key]["version"] for key in keys}
    rewritten = {
        key
        for key in gone & parts.keys()
        if identity(key) in come and (parts[key]["name"] != FRAME or parts[key]["version"] in versions)
    }
    return Changes(gone, rewritten, is_window)


def _check_same_table(watch: Watch, pieces: Sequence[Piece], history: History) -> None:
    """A table that has been moved has the columns that it had, and as many rows in most periods."""
    new, old = (
        by_period(each for each in pieces if (each.state == "staged") == is_new) for is_new in (True, False)
    )
    if not (new and old):
        return
    alike = [rows_of(new[period]) == rows_of(old[period]) for period in new.keys() & old.keys()]
    now, before = ({key.name for key in history.sketches(each[max(each)])[0].columns} for each in (new, old))
    if 2 * len(now & before) < len(now | before) or (len(alike) > 2 and 2 * sum(alike) < len(alike)):
        raise InputError(
            f"The history in `out` is of {history.head.settings['table']}, and {watch.name} seems to be another table. "
            "Choose another `out`; or, if it is the same table, use `overwrite` once"
        )


def _no_rows(watch: Watch, has_parts: bool) -> InputError:
    if not has_parts:
        return InputError(f"{watch.name} has no rows")
    return InputError(
        f"No row of {watch.name} has a time in {listed(watch.time)}{' and meets `where`' * bool(watch.where)}. "
        "Numbers are neither dates nor times unless they spell one, as 20240131 does, or count seconds since 1970"
    )
