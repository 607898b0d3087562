"""Checks of scalar arguments, which name the argument, the rule and the value."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from .errors import InputError


def whole(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= (most or math.inf)
    ):
        limit = f" to {most:,}" if most else ""
        raise InputError(f"{name} must be a whole number from {least}{limit}, not {value!r}")
    return int(value)


def number(name: str, value: Any, least: float = 0.0, *, strictly: bool = False) -> float:
    if not isinstance(value, Real) or not least <= float(value) < math.inf or (strictly and value == least):
        raise InputError(
            f"{name} must be a finite number {'above' if strictly else 'from'} {least:g}, not {value!r}"
        )
    return float(value)


def refuse_unused(reason: str, **is_given: bool) -> None:
    """Refuse the arguments that were given, but would have no effect for this `reason`."""
    if names := [name for name, given in is_given.items() if given]:
        raise InputError(f"{reason}: leave out {' and '.join(names)}")


def require_eager(frame: Any, role: str) -> None:
    """Refuse a lazy frame, since only its owner knows whether its rows fit in memory."""
    for method in "collect", "compute":
        if callable(getattr(type(frame), method, None)):
            raise InputError(
                f"{role} is a lazy frame: call .{method}() on it if it fits in memory, or else write it as Parquet "
                "and give the path"
            )


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def as_names(given: Any) -> tuple[str, ...]:
    """From None, one name or several."""
    if given is None:
        return ()
    return (
        tuple(map(str, given))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else (str(given),)
    )


def paths_of(table: Any) -> list[str]:
    """The paths or URLs that a table is given as. The list is empty for a frame or an open store."""
    several = table if isinstance(table, list | tuple) else [table]
    are_paths = all(isinstance(each, str | os.PathLike) for each in several)
    return [os.fspath(each) for each in several] if are_paths else []


def recorded_by(names: Sequence[str]) -> str | list[str] | None:
    """The columns of `by`, as result.json has them: null, one name, or a list of several."""
    return list(names) if len(names) > 1 else next(iter(names), None)
