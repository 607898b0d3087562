"""How to read a delimited text file."""

import io
from dataclasses import dataclass

from ...errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself."""

    delimiter: str | None = None
    """One character; by default a comma, semicolon, tab or bar, whichever the first rows use."""
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int | None = None
    """Lines above the header; by default, those that look like a title."""
    names: tuple[str, ...] | None = None
    """Column names for a file without a header."""
    na: tuple[str, ...] = ()
    """Markers of a missing value, besides the usual ones."""
    text: tuple[str, ...] = ()
    """Columns to read as words, whatever they look like."""

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if (mark := self.delimiter) is not None and (
            len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'
        ):
            raise InputError(f"`delimiter` must be one ASCII character, such as ';', or 'tab', not {mark!r}.")
        if self.decimal not in (".", ","):
            raise InputError(f"`decimal` must be '.' or ',', not {self.decimal!r}.")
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
