"""How to read a table: what its files cannot say, and what the job knows."""

import io
from dataclasses import dataclass
from functools import cached_property

from ...arguments import one_of
from ...errors import InputError
from ..earlier_readings import EarlierRules
from ..names import nfc, simplified

DATE_ORDERS = "dmy", "mdy", "ymd"


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself."""

    delimiter: str | None = None
    """One character; by default a comma, semicolon, tab or bar, whichever the first rows use."""
    decimal: str | None = None
    """A point or a comma; by default, whichever alone can read a column."""
    encoding: str = "utf-8"
    skip_rows: int | None = None
    """Lines above the header; by default, those that look like a title."""
    names: tuple[str, ...] | None = None
    """Column names for a file without a header."""
    na: tuple[str, ...] = ()
    """Markers of a missing value, besides the usual ones."""
    text: tuple[str, ...] = ()
    """Columns to read as words, whatever they look like."""
    date_order: str | None = None
    """"dmy", "mdy" or "ymd", for dates such as 01/02/2024; by default, whichever alone can read a column."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    totals: str | None = None
    """"keep" or "drop" the rows that look like totals; by default, those are dropped that the sums prove."""

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if (mark := self.delimiter) is not None and (
            len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'
        ):
            raise InputError(f"`delimiter` must be one ASCII character, such as ';', or 'tab', not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ',', not {self.decimal!r}.")
        if self.date_order is not None:
            one_of("`date_order`", self.date_order, DATE_ORDERS)
        if self.totals is not None:
            one_of("`totals`", self.totals, ("keep", "drop"))
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"`skip_rows` must be 0 or more, not {self.skip_rows}.")
        if self.names is not None and not (self.names and all(name.strip() for name in self.names)):
            raise InputError("`names` must give a name to every column.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(
                f"`encoding` {self.encoding!r} is not a text encoding. Try utf-8, cp1252 or utf-16."
            ) from None


@dataclass(frozen=True)
class Purpose(EarlierRules):
    """What a job wants of a table."""

    unused: tuple[str, ...] = ()
    """Columns that are no reason to refuse it."""
    reads_unused: bool = True
    """If not, their strings are left unread too."""
    where: tuple[str, ...] = ()
    """Files are skipped if their folders' keys fail one of these conditions."""
    words: tuple[str, ...] = ()
    """Columns that hold words in the table that this one is compared with, so that JSON's strings stay words."""
    times: tuple[str, ...] = ()
    """Columns that hold times in that table, so that strings which spell ISO dates become times."""

    @cached_property
    def _unused(self) -> frozenset[str]:
        return frozenset(map(simplified, self.unused))

    def uses(self, name: str) -> bool:
        return simplified(name) not in self._unused

    def reads_spaced_offsets(self, name: str) -> bool:
        """Whether 10:00 -0800 is a time. A commitment or a stored reference may hold such a column as words."""
        return not self.earlier_rules and simplified(name) not in map(simplified, self.words)

    def named(self, name: str) -> str:
        return nfc(name) if self.conversions.composes_names else name


ANY_PURPOSE = Purpose()
