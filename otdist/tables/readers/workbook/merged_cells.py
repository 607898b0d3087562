"""A sheet's merged cells as plain ones. A workbook keeps each one's value in its first cell alone."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

Grid = list[list[Any]]

_ROWS_EXAMINED = 200
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Merge(NamedTuple):
    rows: range
    columns: range


def merges_in_ods(content: bytes, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and last cell of each, as calamine gives them for the other formats."""
    xml = zipfile.ZipFile(io.BytesIO(content)).read("content.xml")
    if b"-spanned=" not in xml:
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    is_wanted = False
    top = 0
    for event, element in ElementTree.iterparse(io.BytesIO(xml), ("start", "end")):
        if (event, element.tag) == ("start", f"{_ODS}table"):
            is_wanted = element.get(f"{_ODS}name") == sheet
        elif (event, element.tag) == ("end", f"{_ODS}table-row"):
            left = 0
            for cell in element if is_wanted else ():
                height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if height * width > 1:
                    yield (top, left), (top + height - 1, left + width - 1)
                left += count(cell, "columns-repeated")
            top += count(element, "rows-repeated") * is_wanted
            element.clear()


def unmerge(grid: Grid, merges: Sequence[Merge], skip_rows: int, has_header: bool) -> list[int]:
    """Give every cell its value, and make a header of several rows one. Returns the headings that it blanked.

    No row is removed, so that each keeps its number.
    """
    width = len(grid[0])
    # A column without any value of its own only widens the one before it.
    real = [column for column in range(width) if any(row[column] != "" for row in grid)]
    merges = [each for each in merges if grid[each.rows[0]][each.columns[0]] != ""]
    # Titles, which have one value a row, stay as they are.
    top = next(
        (at for at in range(skip_rows, len(grid)) if len(_filled(grid[at])) >= min(2, len(real))), None
    )
    if top is None:
        return []
    # But one that starts further right may name a group of columns.
    while top > skip_rows and any(
        each.rows[-1] == top - 1 and each.columns[0] > real[0] and len(each.columns) > 1 for each in merges
    ):
        top = min(each.rows[0] for each in merges if each.rows[-1] == top - 1)
    body = (
        _join_header(grid, [each for each in merges if each.rows[0] >= top], top, real) if has_header else top
    )
    numeric = _columns_of_values(grid[body:])
    headings = []
    for rows, columns in (each for each in merges if each.rows[0] >= body):
        value = grid[rows[0]][columns[0]]
        covered = [column for column in columns if column in real]
        if isinstance(value, str) and len(covered) > 1 and numeric.intersection(covered):
            # Words that run across numbers are a heading or a note, or else the label of a total.
            if len(_filled(grid[rows[0]])) == 1:
                headings.append(rows[0])
                grid[rows[0]][columns[0]] = ""
                continue
            covered = [column for column in covered if column == columns[0] or column not in numeric]
        # Rows that have nothing of their own only make the first one taller.
        for row in (row for row in rows if _filled(grid[row])):
            for column in covered:
                grid[row][column] = value
    return headings


def _filled(row: Sequence[Any]) -> list[int]:
    return [column for column, cell in enumerate(row) if cell != ""]


def _columns_of_values(rows: Grid) -> set[int]:
    """Those that mostly hold numbers or dates, and not words."""
    found = set()
    for column, cells in enumerate(zip(*rows[:_ROWS_EXAMINED], strict=True)):
        if 2 * sum(not isinstance(cell, str) for cell in cells) > len(_filled(cells)):
            found.add(column)
    return found


def _join_header(grid: Grid, merges: Sequence[Merge], top: int, real: Sequence[int]) -> int:
    """Write the names into the header's last row, and return the number of the row after it."""
    stop = top + 1
    while stop < len(grid) - 1 and _continues_header(grid, merges, top, stop, real):
        stop += 1
    header = [list(row) for row in grid[top:stop]]
    own = [each for each in merges if each.rows[0] < stop]
    for rows, columns in own:
        for column in set(columns).intersection(real):
            header[rows[0] - top][column] = grid[rows[0]][columns[0]]
    # pandas puts the names of a frame's index in a row of their own, left of the grouped columns.
    grouped = min((each.columns[0] for each in own if len(each.columns) > 1), default=0)
    if len(header) > 1 and (index := _filled(grid[stop])) and max(index) < grouped:
        header = [[""] * grouped + row[grouped:] for row in header]
        header[-1][:grouped] = grid[stop][:grouped]
        stop += 1
    last = [header[-1][column] for column in real]
    if "" not in last and len(set(last)) == len(last):
        header = header[-1:]
    grid[top:stop] = [[""] * len(grid[top]) for _ in range(top, stop)]
    grid[stop - 1] = [_name(parts) for parts in zip(*header, strict=True)]
    return stop


def _name(parts: Sequence[Any]) -> Any:
    given = [
        int(part) if isinstance(part, float) and part.is_integer() else part for part in parts if part != ""
    ]
    return given[0] if len(given) == 1 else " ".join(map(str, given))


def _continues_header(grid: Grid, merges: Sequence[Merge], top: int, at: int, real: Sequence[int]) -> bool:
    row = grid[at]
    if any(each.rows[0] < at <= each.rows[-1] for each in merges):
        return True
    spans = [
        [column for column in each.columns if column in real] for each in merges if each.rows[-1] == at - 1
    ]
    groups = [span for span in spans if len(span) > 1]
    if not groups or any(row[span[0]] == "" for span in groups):
        return False
    values = _columns_of_values(grid[at + 1 :])
    names = [tuple(row[column] for column in span) for span in groups]
    return (
        any(isinstance(row[column], str) and row[column] != "" for column in values)
        or (len(set(names)) < len(names) and all(len(set(each)) == len(each) for each in names))
        # A column that is still without a name needs another row.
        or any(
            column < groups[0][0] and all(above[column] == "" for above in grid[top:at]) for column in real
        )
    )
