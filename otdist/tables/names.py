"""Match a name that a person typed to the one that a table has."""

import difflib
import re
from collections.abc import Iterable, Sequence

from ..errors import InputError

_LISTED = 12
_INDEX = re.compile(r"column_1|Unnamed: \d+")
# A hyphen between letters is spacing; elsewhere it may be a minus sign.
_SPACING = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")


def simplified(name: str) -> str:
    """`name` without its case, spacing and underscores."""
    return _SPACING.sub("", name).casefold()


def listed(names: Sequence[str]) -> str:
    """The first few of `names`, quoted, for a message."""
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, names[:_LISTED])) + more


def resolve(name: str, available: Iterable[str], flag: str, what: str = "column") -> str:
    """The one of `available` that `name` means. An error starts with `flag`, and calls the name a `what`."""
    names = list(available)
    if name in names:
        return name
    wanted = simplified(name)
    simple = {each: simplified(each) for each in names}
    matches = [each for each in names if simple[each] == wanted]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{flag}: {name!r} could mean any of {listed(matches)}; spell it exactly")
    close = difflib.get_close_matches(wanted, set(simple.values()))
    nearest = [each for key in close for each in names if simple[each] == key]
    hint = f"The nearest: {listed(nearest)}" if nearest else f"There are: {listed(names)}"
    raise InputError(f"{flag}: there is no {what} {name!r}. {hint}")


def unnamed_indexes(names: Sequence[str]) -> list[str]:
    """Row numbers that were saved without a heading, and that each table may have counted afresh."""
    return [] if "column_2" in names else [name for name in names if _INDEX.fullmatch(name)]
