"""What a team has told the monitor: its file of rules, and the alarms that it has accepted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...arguments import number
from ...errors import InputError
from ...files.location import Location, PathOrUrl, reading
from ...tables.names import resolve
from .periods import MAX_PERIODS, Calendar

_KEYS = "holidays", "mute", "least_change", "rules"


class Acceptance(NamedTuple):
    period: int
    columns: tuple[str, ...]
    """Empty for all."""
    is_lasting: bool


@dataclass(frozen=True)
class Expectations:
    holidays: frozenset[int] = frozenset()
    muted: tuple[str, ...] = ()
    least_changes: Mapping[str, float] = field(default_factory=dict)
    """By column; under "" for the others, and for the table's size."""
    rules: tuple[str, ...] = ()
    """Conditions that no row may fail."""

    @classmethod
    def of(cls, given: PathOrUrl | Mapping[str, Any] | None, calendar: Calendar) -> "Expectations":
        settings = given if given is None or isinstance(given, Mapping) else _read(Location.of(given))
        if not isinstance(settings := settings or {}, Mapping):
            raise InputError(f"`rules` must have some of the keys {', '.join(_KEYS)}")
        own = {resolve(str(key), _KEYS, "`rules`", "key"): value for key, value in settings.items()}
        least = own.get("least_change") or {}
        by_column = least if isinstance(least, Mapping) else {"": least}
        return cls(
            frozenset(period for each in _texts(own, "holidays") for period in _periods(each, calendar)),
            _texts(own, "mute"),
            {"" if name == "default" else str(name): _share(each) for name, each in by_column.items()},
            _texts(own, "rules"),
        )


def _read(file: Location) -> Any:
    import yaml

    with reading(file, yaml.YAMLError, IsADirectoryError, RecursionError):
        # Values stay text, since YAML's own typing reads a column called `no` as false.
        settings = yaml.load(content := file.fs.cat_file(file.path), yaml.BaseLoader)
    root = yaml.compose(content, yaml.BaseLoader)
    if isinstance(root, yaml.MappingNode) and len(settings) < len(root.value):
        raise InputError(f"`rules`: {file} has a key twice, so the first would not count. Join the two")
    return settings


def _texts(settings: Mapping[str, Any], key: str) -> tuple[str, ...]:
    values = settings.get(key) or ()
    values = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(each, Mapping | list) for each in values):
        raise InputError(
            f"`rules`: {key} must be a list of plain values. Put any that holds a colon in quotes"
        )
    return tuple(map(str, values))


def _periods(text: str, calendar: Calendar) -> range:
    first, _, last = text.partition(" to ")
    ends = [calendar.named(each.strip(), "`rules`: holidays") for each in (first, last or first)]
    if not 0 < len(span := range(ends[0].start, ends[1].stop)) <= MAX_PERIODS:
        raise InputError(
            f"`rules`: the holidays {text!r} must run forward, over at most {MAX_PERIODS:,} periods"
        )
    return span


def _share(given: Any) -> float:
    text = str(given).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"`rules`: a least_change is a share such as 0.1 or 10%, not {text!r}") from None
    if share > 1 and not text.endswith("%"):
        raise InputError(
            f"`rules`: a least_change is a share, so write {text}% or {100 * share:g}%, not {text}"
        )
    return number("`rules`: a least_change", share)
