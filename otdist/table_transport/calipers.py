"""How far apart two partners may lie in a column, in its own units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..arguments import as_names, number
from ..errors import InputError
from ..tables.values import DAY
from .weighted_tables import WeightedTable

_MOST_RANKS = 2**24


def calipers_of(given: Mapping[str, float] | Sequence[str] | str) -> dict[str, float]:
    """From a mapping, or from texts such as "age=5"."""
    pairs = list(given.items()) if isinstance(given, Mapping) else list(map(_parsed, as_names(given)))
    widths = {str(name): number(f"`caliper`: the width for {name!r}", width) for name, width in pairs}
    if len(widths) < len(pairs):
        raise InputError("`caliper` names a column twice")
    return widths


def _parsed(text: str) -> tuple[str, Any]:
    name, _, width = text.rpartition("=")
    try:
        if name.strip():
            return name.strip(), float(width)
    except ValueError:
        pass
    raise InputError(f"`caliper` takes a column and a width, as in age=5, not {text!r}")


def check_calipers(sides: Sequence[WeightedTable], widths: Mapping[str, float]) -> None:
    for name in widths:
        for label, side in zip("AB", sides, strict=True):
            if not side.column(name).count:
                raise InputError(f"`caliper`: {name!r} is missing in every row of {label}")
        if not all(
            each.column(name).kind in ("number", "time") or each.column(name).column.is_coded
            for each in sides
        ):
            raise InputError(
                f"`caliper`: {name!r} must hold numbers or times. For partners to agree in it, use `by`"
            )


@np.errstate(invalid="ignore")
def ranges_of(sides: Sequence[WeightedTable], widths: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """(rows, calipers, 2) for each table, in ranks among B's values. Those of two possible partners overlap.

    Ranks are exact in float32, which values are not. A missing value overlaps nothing.
    """
    a, b = (np.empty((each.selection.rows, len(widths), 2), np.float32) for each in sides)
    for at, (name, width) in enumerate(widths.items()):
        own, others = (each.numbers(name).read() for each in sides)
        known = np.unique(others[np.isfinite(others)])
        if len(known) > _MOST_RANKS:
            raise InputError(f"`caliper`: {name!r} has over {_MOST_RANKS:,} values")
        width *= DAY if sides[0].column(name).kind == "time" else 1
        # In floats, 1.1 - 0.9 is more than 0.2.
        reach = width + (2.0**-51 * (np.abs(own) + width) if width % 1 or (own % 1 > 0).any() else 0)
        # A float32 lies further from the decimal that it stands for. Two that stand for the same one are equal.
        singles = [each.selection.table.types[each.column(name).name] == pa.float32() for each in sides]
        if any(singles) and (width or not all(singles)):
            reach += sum(singles) * 2.0**-24 * (np.abs(own) + width) * ((own % 1 > 0) | (width % 1 > 0))
        a[:, at, 0], a[:, at, 1] = (
            known.searchsorted(own - reach),
            known.searchsorted(own + reach, "right") - 1,
        )
        b[:, at] = known.searchsorted(others)[:, None]
        a[~np.isfinite(own), at] = b[~np.isfinite(others), at] = np.inf, -np.inf
    return a, b
