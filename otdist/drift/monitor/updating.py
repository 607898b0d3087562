"""Bring a watched table's history up to date, reading only the parts that are new or have changed."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...errors import InputError, InputWarning
from ...execution.executor import Executor
from ...tables.earlier_readings import StoredReading
from ...tables.names import listed, resolve, simplified
from ...tables.values import DAY
from ...tables.where import parse
from .history import Head, History
from .migration import migrate
from .parts import FRAME, OpenPart, Part, Watch
from .periods import Calendar
from .pieces import Piece, by_period, departed_times, rows_of
from .reconciling import Changes, reconciled
from .staging import stage

_MEANINGS: dict[str, Any] = {
    "time": lambda names: list(map(simplified, names)),
    "every": Calendar.of,
    "timezone": str,
    "where": lambda conditions: {"".join(each.split()) for each in conditions},
    "seed": int,
}
"""The settings that decide which rows a period has, and how they are measured. A history has one choice of them."""


class Updated(NamedTuple):
    watch: Watch
    parts: dict[str, Part]
    """The table's, by their keys in the history."""
    parts_read: int


def sketch_periods(
    watch: Watch, parts: list[Part], history: History, executor: Executor, overwrite: bool
) -> Updated:
    """With `overwrite`, a table under another name continues the history even if it has other rows."""
    head = _head_for(watch, parts, history)
    has_moved = head.settings["table"] != watch.name
    watch = replace(watch, reading=StoredReading(**head.reading), first_zone=head.zone)
    known = _parts_that_stay(watch, parts, history)
    if unread := [part for part in parts if part.version not in known]:
        _check_names(watch, [part for part in parts if part.inputs], head, executor.local())
        staying = {known[part.version] for part in parts if part.version in known}
        known |= stage(
            replace(watch, departed=departed_times(head.pieces, staying)), unread, history, executor
        )
    keys = {
        known[part.version]: replace(part, words=tuple(head.parts[known[part.version]].words))
        for part in parts
    }
    pieces = [each for each in head.pieces if each.state != "staged" or each.part in keys]
    if not pieces or (has_moved and not parts):
        raise _no_rows(watch, bool(parts))
    if has_moved and not overwrite:
        _check_same_table(watch, pieces, history)
    changes = _changes(head, set(keys), has_moved, is_window=not watch.paths)
    if changes.gone or any(each.state == "staged" for each in head.pieces):
        history.keep(reconciled(pieces, changes, history.sketches))
    head.parts = {key: head.parts[key] for key in keys}
    head.settings["table"] = watch.name
    history.save()
    for caution in dict.fromkeys(caution for each in head.parts.values() for caution in each.cautions):
        warnings.warn(caution, InputWarning, stacklevel=2)
    if timeless := sum(each.timeless for each in head.parts.values()):
        warnings.warn(f"{timeless:,} rows have no time, and are left out.", InputWarning, stacklevel=2)
    return Updated(replace(watch, first_zone=head.zone), keys, len(unread))


def _head_for(watch: Watch, parts: Sequence[Part], history: History) -> Head:
    """In today's format, if the history can be continued with these settings."""
    history.remove_drafts()
    stored = (
        history.head.settings if history.earlier_head is None else history.earlier_head.get("settings", {})
    )
    own = {name: getattr(watch, name) for name in _MEANINGS}
    changed = [
        name
        for name, meaning in _MEANINGS.items()
        if meaning(stored.get(name, own[name])) != meaning(own[name])
    ]
    if changed and (history.earlier_head or any(each.state != "staged" for each in history.head.pieces)):
        name, was = changed[0], stored[changed[0]]
        made = (
            f"with `{name}` {', '.join(was) if isinstance(was, list) else was}"
            if was or was == 0
            else f"without `{name}`"
        )
        raise InputError(
            f"The history in `out` was made {made}. Choose another `out`, or use `forget` to delete it"
        )
    if changed:
        # No run has finished here, so nothing is lost.
        history.keep([])
        history.head.parts = {}
    if history.earlier_head is not None:
        migrate(history, parts)
    history.head.settings = own | {"table": stored.get("table", watch.name)}
    return history.head


def _parts_that_stay(watch: Watch, parts: Sequence[Part], history: History) -> dict[str, str]:
    """The keys of the parts that need no reading, by their versions. A new rule is tried on the newest period."""
    head = history.head
    versions = {part.version for part in parts}
    if lacking := history.check_sketches(
        {key for key, each in head.parts.items() if each.version in versions}
    ):
        history.keep([each for each in head.pieces if each.part not in lacking])
        head.parts = {key: each for key, each in head.parts.items() if key not in lacking}
    newest = max((each.period for each in head.pieces if each.state == "live"), default=None)
    choice = watch.choice
    return {
        each.version: key
        for key, each in head.parts.items()
        if each.choice == choice and (newest not in each.span[1:] or set(watch.rules) <= set(each.rules))
    }


def _check_names(watch: Watch, parts: list[Part], head: Head, executor: Executor) -> None:
    """Before much is read. A name may be that of a column which the table has lost, or has only gained of late."""
    untried = set(watch.rules).difference(*(each.breaches for each in head.pieces))
    ends = parts[:1] + parts[1:][-1:] if watch.features or watch.exclude or untried else []
    if not (tables := [opened.table for part in ends if (opened := OpenPart.of(watch, part, executor))]):
        return
    names = sorted({*head.spellings.values(), *(name for table in tables for name in table.names)})
    for role in "features", "exclude":
        for name in getattr(watch, role):
            resolve(name, names, f"`{role}`")
    for rule in untried:
        try:
            parse([rule], tables[-1], values_may_lack=True)
        except InputError as error:
            raise InputError(str(error).replace("`where`", f"`rules`, in {rule!r}", 1)) from None


def _changes(head: Head, keys: set[str], has_moved: bool, is_window: bool) -> Changes:
    def identity(key: str) -> tuple:
        part = head.parts[key]
        # Every frame has one name, so only the very same frame is a rewrite.
        name = (
            part.version if part.name == FRAME else posixpath.basename(part.name) if has_moved else part.name
        )
        return name, *part.span

    gone = {each.part for each in head.pieces if each.state == "live"} - keys
    come = {identity(each.part) for each in head.pieces if each.state == "staged" and each.part in keys}
    rewritten = {key for key in gone & head.parts.keys() if identity(key) in come}
    week = 7 * max(1, DAY // (head.calendar.length or DAY))
    return Changes(gone, rewritten, is_window, week)


def _check_same_table(watch: Watch, pieces: Sequence[Piece], history: History) -> None:
    """A table that has been moved has the columns that it had, and as many rows in most periods."""
    new = by_period(each for each in pieces if each.state == "staged")
    if not (new and (old := by_period(each for each in pieces if each.state != "staged"))):
        return
    alike = [rows_of(new[period]) == rows_of(old[period]) for period in new.keys() & old.keys()]
    now, before = ({key.name for key in history.sketches(each[max(each)])[0].columns} for each in (new, old))
    if 2 * len(now & before) < len(now | before) or (len(alike) > 2 and 2 * sum(alike) < len(alike)):
        raise InputError(
            f"The history in `out` is of {history.head.settings['table']}, and {watch.name} seems to be another "
            "table. Choose another `out`; or, if it is the same table, use `overwrite` once"
        )


def _no_rows(watch: Watch, has_parts: bool) -> InputError:
    if not has_parts:
        return InputError(f"There are no rows in {watch.name}")
    return InputError(
        f"No row of {watch.name} has a time in {listed(watch.time)}{' and meets `where`' * bool(watch.where)}. "
        "Numbers are neither dates nor times unless they spell one, as 20240131 does, or count seconds since 1970"
    )
