"""Match a name that a person typed to the one that a table has."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..errors import InputError

_LISTED = 12
# What pandas, Polars, Spark, DuckDB, Dask and R call an index, or a first column that they found without a name.
_INDEX = re.compile(r"|column_1|Unnamed: ?\d+(\.\d+)?|_c0|column0+|\.\.\.1|level_\d|row_nr")
# A hyphen between letters is spacing; elsewhere it may be a minus sign.
_SPACING = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")


@lru_cache(maxsize=2**14)
def simplified(name: str) -> str:
    """`name` without its case, spacing and underscores, and with its accents composed."""
    return _SPACING.sub("", nfc(name)).casefold()


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def look_alikes(levels: Iterable[str]) -> list[list[str]]:
    """The sets of levels that differ only in case, spaces or the spelling of accents."""
    alike = defaultdict(list)
    for level in levels:
        alike["".join(nfc(level).casefold().split())].append(level)
    return [spellings for spellings in alike.values() if len(spellings) > 1]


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


def index_like(names: Sequence[str]) -> list[str]:
    """The names that row numbers are saved under. A table without a header has such names for all its columns."""
    is_numbered = any(re.fullmatch(r"column_2|_c1|column0*1", name) for name in names)
    return [] if is_numbered else [name for name in names if _INDEX.fullmatch(name)]
