"""Turn a monitor's summaries of format 1 into sketches. The old files are left as they are."""

import json
from collections.abc import Sequence
from typing import Any

from ...execution.packing import unpack_arrays
from ...files.checksums import checksum
from ...tables.earlier_readings import StoredReading
from ...tables.names import simplified
from ...tables.sketch.table import FOR_EVERY_PERIOD, TableSketch
from ..earlier_sums import sketch_from_sums
from .history import HEAD, Head, History
from .parts import Part
from .periods import UNKNOWN
from .pieces import Piece

_OLD_HEAD = "watch-1.json"
_DAMAGE = LookupError, TypeError, ValueError


def migrate(history: History, parts: Sequence[Part]) -> None:
    """The parts that the table still has are left out, since reading them again gives far more."""
    assert history.earlier_head is not None
    old = dict(history.earlier_head)
    try:
        # The first releases wrote no checksum.
        if old.pop("checksum", None) not in (None, _checksum_of(old)):
            raise ValueError
        names = {
            name for name in history.names() if name.startswith(old["identity"]) and name.endswith(".npz")
        }
        head = Head(old["settings"], StoredReading.of_monitor(old).to_json())
        # Format 1 cut times with an offset at midnight in UTC.
        head.zone = "UTC"
        ends = old.get("ends") or dict.fromkeys(names, 0)
    except _DAMAGE:
        raise history.damage(HEAD) from None
    live = {f"{old['identity']}-{part.version}.npz" for part in parts}
    new = [
        each
        for name in sorted(ends.keys() - live)
        if ends[name] is not None
        for each in _pieces(history, name, old)
    ]
    head.spellings = {simplified(key.name): key.name for _, sketch in new for key in sketch.columns}
    if (reported := old.get("reported")) is not None and (known := [end for end in ends.values() if end]):
        head.reported_through = max(known) - (head.calendar.label(max(known)) not in reported)
    history.write(_OLD_HEAD, history.read(HEAD))
    history.head = head
    history.add(new)
    history.earlier_head = None
    history.save()


def _pieces(history: History, name: str, old: dict[str, Any]) -> list[tuple[Piece, TableSketch]]:
    """They start as live pieces of a part that has just gone, so that rows which have only been moved count once."""
    try:
        about, arrays = unpack_arrays(name, history.read(name), may_lack_seal=True)
        sketches = {
            period: sketch_from_sums(old["gauges"], plain, arrays, f"{period}.", FOR_EVERY_PERIOD)
            for period, plain in about["periods"]
            if period != UNKNOWN
        }
    except _DAMAGE:
        raise history.damage(name) from None
    return [(Piece(0, period, each.rows, name, "", "live", {}), each) for period, each in sketches.items()]


def _checksum_of(head: dict[str, Any]) -> str:
    covered = head | {"format_version": 1, "settings": head["settings"] | {"table": None}}
    return f"{checksum(json.dumps(covered, sort_keys=True).encode()):016x}"
