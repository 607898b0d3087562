"""Finding where the table in a text file starts, and what its columns are called."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

from ....errors import EmptyTableError, InputError
from ....files.location import Location
from ...schema import check_column_count, distinct_names
from ..read_options import ReadOptions

DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200
_VALUE = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|\d{4}-\d\d-\d\d([T ][\d:.Z+-]+)?")


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: tuple[str, ...]
    lines: int
    """Lines above the first row of data."""
    unnamed: frozenset[str] = frozenset()
    """The names made up for columns that had none."""


class NoRowsError(EmptyTableError):
    """A file holds a header at most."""


class Record(NamedTuple):
    first_line: int
    next_line: int
    cells: list[str]


def records(text: str, delimiter: str) -> Iterator[Record]:
    """The rows that are not blank, with lines counted from 0."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ")
    line = 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield Record(line, reader.line_num, cells)
        line = reader.line_num


def find_header(head: str, options: ReadOptions, location: Location) -> Header:
    """Read the layout from the first lines after `skip_rows`."""
    if "\0" in head:
        raise InputError(
            f"{location} holds NUL bytes, so it is not {options.encoding} text. If it is a spreadsheet, "
            "save it as CSV; if it is text, name its encoding with `encoding` (such as utf-16)."
        )
    delimiter = options.delimiter or max(DELIMITERS, key=lambda mark: _fit(head, mark, options.decimal))
    rows = _sample(head, delimiter)
    if not rows:
        raise NoRowsError(f"{location} has no rows{' after `skip_rows`' if options.skip_rows else ''}.")
    width = _usual_width(rows)
    check_column_count(width, location)
    if width == 1:
        _check_single_column(rows, options, location)
    if options.skip_rows is None:
        rows = _without_titles(rows, width, options)
    if options.names:
        return _given_header(rows[0], width, delimiter, options, location)
    _check_has_header(rows, options, location)
    cells = [" ".join(cell.split()) for cell in rows[0].cells]
    check_column_count(len(cells), location)
    names = distinct_names([cell or f"column_{index + 1}" for index, cell in enumerate(cells)])
    unnamed = frozenset(name for name, cell in zip(names, cells, strict=True) if not cell)
    return Header(delimiter, names, (options.skip_rows or 0) + rows[0].next_line, unnamed)


def _sample(head: str, delimiter: str) -> list[Record]:
    return list(islice(records(head, delimiter), _SAMPLE_ROWS))


def _usual_width(rows: list[Record]) -> int:
    """The commonest number of cells, the earliest on a tie; a lone cell above wider rows is a title."""
    widths = [len(row.cells) for row in rows]
    start = next((index for index, width in enumerate(widths[:20]) if width > 1), 0)
    counts = Counter(widths[start:])
    return counts.most_common(1)[0][0] if len(widths) - start > 1 else widths[0]


def _fit(head: str, delimiter: str, decimal: str | None) -> tuple[bool, int]:
    """Whether a delimiter cuts the first row like most others, and how many it cuts alike.

    `csv.Sniffer` cannot do this: it gives up on a title or a ragged row, and splits at decimal commas.
    """
    rows = _sample(head, delimiter)
    width = _usual_width(rows) if rows else 1
    if width == 1 or (delimiter == decimal and width == 2 and len(rows[0].cells) == 1):
        return False, 0
    alike = [len(row.cells) == width for row in rows]
    return alike[0] and 2 * sum(alike) > len(rows), sum(alike)


def _without_titles(rows: list[Record], width: int, options: ReadOptions) -> list[Record]:
    fullest = max(sum(map(bool, row.cells)) for row in rows)

    def is_title(row: Record) -> bool:
        cells = row.cells
        if fullest == 1 or _VALUE.fullmatch(cells[0]):
            return False
        if options.names:
            return len(cells) == 1
        sparse = not any(cells[1:]) or 2 * sum(map(bool, cells)) < fullest
        return sparse or (cells[0].startswith("#") and len(cells) != width)

    return list(dropwhile(is_title, rows)) or rows


def _check_single_column(rows: list[Record], options: ReadOptions, location: Location) -> None:
    words = [row.cells[0].split() for row in rows[-5:]]
    numbers = all(len(row) > 1 and sum(bool(_VALUE.fullmatch(w)) for w in row) > 1 for row in words[1:])
    if not options.delimiter and len(words) > 1 and numbers:
        raise InputError(f"The columns of {location} seem to be separated by spaces. Pass `delimiter=' '`.")


def _given_header(
    first: Record, width: int, delimiter: str, options: ReadOptions, location: Location
) -> Header:
    names = [name.strip() for name in options.names or ()]
    if len(names) != width:
        raise InputError(f"`names` gives {len(names)} names, but {location} has {width} columns.")
    repeats_names = [cell.casefold() for cell in first.cells] == [name.casefold() for name in names]
    lines = (options.skip_rows or 0) + (first.next_line if repeats_names else first.first_line)
    return Header(delimiter, distinct_names(names), lines)


def _check_has_header(rows: list[Record], options: ReadOptions, location: Location) -> None:
    header = rows[0].cells
    body = [row.cells for row in rows[1:] if len(row.cells) == len(header) and row.cells != header]
    columns = list(zip(header, zip(*body, strict=True), strict=False))
    values = [name for name, cells in columns if _VALUE.fullmatch(name) and any(map(_VALUE.fullmatch, cells))]
    recurring = [name for name, cells in columns if name and name in cells and not _VALUE.fullmatch(name)]
    line = (options.skip_rows or 0) + rows[0].first_line
    problem = f"{location} seems to have no header: line {line + 1} holds"
    if 2 * len(recurring) > len(header) or (values and recurring):
        raise InputError(f"{problem} the value {recurring[0]!r}. Name the columns with `names`.")
    if values and options.skip_rows is None:
        raise InputError(
            f"{problem} the value {values[0]!r}. Name the columns with `names` or, if that line is the "
            f"header, confirm it with `skip_rows={line}`."
        )
