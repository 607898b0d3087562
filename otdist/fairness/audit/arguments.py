"""Whether an audit's arguments go with the table that the auditor holds."""

from collections.abc import Mapping
from typing import Any, Literal

from ...errors import InputError

Role = Literal["population", "reference", "counts", "alone"]
"""What the baseline is. With "alone" there is none: the sample takes its place, and no test compares the two."""

_HELD: tuple[Role, ...] = "population", "reference", "counts"


def check_held(arguments: Mapping[str, Any], wants_stress: bool) -> Role:
    """The role of the baseline among these `arguments` of `audit`."""
    role, *others = [role for role in _HELD if arguments[role] is not None] or ["alone"]
    if others:
        raise InputError("Say what you hold with at most one of `population`, `reference` and `counts`")
    if role in ("counts", "alone") and (arguments["features"] is not None or wants_stress):
        raise InputError(
            "`features` and `stress` need rows to compare with: give `population` or `reference`, or leave out "
            f"`{'stress' if wants_stress else 'features'}`"
        )
    if len(arguments["stress_sizes"]) and not wants_stress:
        raise InputError("`stress_sizes` needs `stress`")
    return role
