"""A job's tables and columns, as result.json describes them."""

from collections.abc import Sequence
from typing import Any

from ..files.location import Location
from ..tables.encoding.features import MAX_ONE_HOT_LEVELS, Feature
from ..tables.encoding.points import Encoding
from ..tables.names import listed
from ..tables.selection.rows import Selection
from .reading import paths_of


def describe_input(given: Any, selection: Selection) -> dict[str, Any]:
    return {
        "tables": [str(Location(path)) for path in paths_of(given)],
        "fingerprint": selection.table.fingerprint,
        "rows": selection.table.rows,
        "selected_rows": selection.rows,
        "incomplete_rows": selection.incomplete,
    }


def in_segments(by: str | list[str] | None, names: Sequence[str]) -> str:
    """Words for the rows of some segments. With several columns, each segment's name already has them all."""
    return f"whose {by!r} is {listed(names)}" if isinstance(by, str) else f"with {listed(names)}"


def why_left_out(encoding: Encoding, name: str) -> str | None:
    return encoding.left_out.get(name)


def _described(feature: Feature) -> dict[str, Any]:
    fields = vars(feature).copy()
    if "levels" in fields:
        fields["levels"] = fields["levels"][:MAX_ONE_HOT_LEVELS]
    return fields


def describe_columns(encoding: Encoding) -> dict[str, Any]:
    return {
        "used": list(map(_described, encoding.features)),
        "left_out": [{"name": name, "reason": why_left_out(encoding, name)} for name in encoding.left_out],
        "dimensions": len(encoding.names),
    }
