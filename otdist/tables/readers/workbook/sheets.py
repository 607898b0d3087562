"""A workbook's sheet as text, so that its titles, its header and its numbers kept as words are read as in CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from functools import lru_cache
from itertools import accumulate
from typing import IO, Any

from ....errors import InputError
from ....files.location import Location, reading
from ....files.versions import write_stamp
from ...conversions import TODAY, Conversions
from ...names import listed, resolve
from ..csv.cell_statistics import missing_markers
from ..csv.file import CsvFile, Span
from ..csv.header import NoRowsError
from ..inputs import Input
from ..read_options import ReadOptions
from .formulas import DAMAGE, Formula, address, formulas_in
from .merged_cells import Grid, Merge, merges_in_ods, unmerge


@dataclass
class _Sheet:
    text: bytes = b""
    first_column: int = 0
    lines: list[int] = field(default_factory=list)
    """For each row, the lines of the text up to its end."""
    valueless: list[tuple[int, int, str | None]] = field(default_factory=list)
    """Row, column and error of each cell that lacks a value. A formula that was never calculated has no error."""
    left_out: dict[str, list[int]] = field(default_factory=dict)
    """Rows that are not data, by what they are."""
    has_merges: bool = False


class SheetFile(CsvFile):
    can_be_cut = False

    def __init__(self, location: Location, options: ReadOptions, conversions: Conversions = TODAY) -> None:
        self._conversions = conversions
        super().__init__(location, replace(options, delimiter=",", encoding="utf-8"))

    @property
    def _sheet(self) -> _Sheet:
        return _load(
            self.location, self.options, self._conversions.resolves_cells, write_stamp(self.location)
        )

    def _bytes(self, span: Span) -> IO[bytes]:
        return io.BytesIO(self._sheet.text)

    def faults(self) -> dict[int, str]:
        sheet = self._sheet
        found: dict[int, str] = {}
        for row, column, error in sheet.valueless:
            if sheet.lines[row] < self.header.lines or column in found:
                continue
            cell = f"cell {address(row, sheet.first_column + column)} of {self.location}"
            found[column] = (
                f"the error {error} in {cell}. Mend it or, if it means a missing value, pass `na={error!r}`"
                if error
                else f"formulas without saved values, as in {cell}. Open the workbook in a spreadsheet, have it "
                "recalculate, and save it"
            )
        return found

    def cautions(self) -> list[str]:
        if (note := self._conversions.mismatch_note) and self._sheet.has_merges:
            return [f"The merged cells of {self.location} are blank but for the first of each. {note}"]
        return [
            f"Left out {what} in {self.location}: row {rows[0] + 1:,}"
            + (f" and {len(rows) - 1:,} more." if len(rows) > 1 else ".")
            for what, rows in self._sheet.left_out.items()
            if rows
        ]


def text_files(
    inputs: Sequence[Input], options: ReadOptions, conversions: Conversions = TODAY
) -> list[tuple[int, CsvFile]]:
    """Those that have at least a header, each after its place among `inputs`."""
    files: list[tuple[int, CsvFile]] = []
    for number, item in enumerate(inputs):
        try:
            if item.format == "workbook":
                files.append((number, SheetFile(item.location, options, conversions)))
            else:
                files.append((number, CsvFile(item.location, options)))
        except NoRowsError:
            if not files and item is inputs[-1]:
                raise
    return files


@lru_cache(maxsize=2)
def _load(location: Location, options: ReadOptions, resolves_cells: bool, stamp: str) -> _Sheet:
    try:
        import python_calamine as calamine
    except ImportError:
        raise InputError(
            f"{location} is a workbook. Install otdist with its `excel` extra, or save it as CSV."
        ) from None
    with reading(location, calamine.CalamineError, *DAMAGE):
        content = location.fs.cat_file(location.path)
        book = calamine.load_workbook(io.BytesIO(content))
        shown = [
            each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = [resolve(options.sheet, book.sheet_names, "`sheet`", "sheet")] if options.sheet else shown
        sheets = [
            (sheet, merges)
            for sheet, merges in (_with_merges(book, each, content) for each in names)
            if sheet.height
        ]
        if len(sheets) > 1:
            raise InputError(
                f"{location} has the sheets {listed([each.name for each, _ in sheets])}. Choose one with `sheet`."
            )
        if not sheets:
            return _Sheet()
        ((cells, merges),) = sheets
        sheet = _Sheet(first_column=cells.start[1], has_merges=bool(merges))
        grid = list(cells.iter_rows(preserve_errors=resolves_cells))
        formulas = formulas_in(content, cells.name) if resolves_cells else []
    if resolves_cells:
        _check_formulas(sheet, grid, formulas, options)
        _check_errors(sheet, grid, calamine.CellError, options)
        if within := list(_within(grid, merges, sheet.first_column)):
            headings = unmerge(grid, within, options.skip_rows or 0, has_header=not options.names)
            sheet.left_out["headings that are merged across the table"] = headings
    text = io.StringIO()
    csv.writer(text).writerows([_spelt(cell, options.decimal) for cell in row] for row in grid)
    sheet.text = text.getvalue().encode()
    if sheet.valueless:
        sheet.lines = list(accumulate(1 + sum(str(cell).count("\n") for cell in row) for row in grid))
    return sheet


def _with_merges(book: Any, name: str, content: bytes) -> tuple[Any, list]:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), list(merges_in_ods(content, name))
    return sheet, sheet.merged_cell_ranges


def _within(grid: Grid, ranges: list, first_column: int) -> Iterator[Merge]:
    for (top, left), (bottom, right) in ranges:
        rows = range(top, min(bottom + 1, len(grid)))
        columns = range(left - first_column, min(right + 1 - first_column, len(grid[0])))
        if rows and columns and left >= first_column:
            yield Merge(rows, columns)


def _check_formulas(sheet: _Sheet, grid: Grid, formulas: Sequence[Formula], options: ReadOptions) -> None:
    """Blank the rows whose formulas show them to be totals, and note the other formulas that have no value."""
    by_row = defaultdict(list)
    for formula in formulas:
        # Beside the cells that have values, a formula has no name above it, and so is in no column of the table.
        if 0 <= formula.column - sheet.first_column < len(grid[0]):
            by_row[formula.row].append(formula._replace(column=formula.column - sheet.first_column))
    grid += ([""] * len(grid[0]) for _ in range(len(grid), max(by_row, default=0) + 1))
    totals = sheet.left_out["rows of totals"] = []
    for row, own in by_row.items():
        computed = {each.column for each in own}
        typed = [cell for column, cell in enumerate(grid[row]) if column not in computed]
        is_total = any(each.sums_its_column for each in own) and all(isinstance(cell, str) for cell in typed)
        if is_total and options.totals != "keep":
            totals.append(row)
            grid[row] = [""] * len(grid[row])
            continue
        for formula in (each for each in own if not each.is_calculated):
            sheet.valueless.append((row, formula.column, None))
            grid[row][formula.column] = ""


def _check_errors(sheet: _Sheet, grid: Grid, error_type: Any, options: ReadOptions) -> None:
    markers = missing_markers(options, forced=False)
    for row, cells in enumerate(grid):
        if error_type not in map(type, cells):
            continue
        for column, cell in enumerate(cells):
            if isinstance(cell, error_type):
                cells[column] = ""
                if cell.value not in markers:
                    sheet.valueless.append((row, column, cell.value))


def _spelt(cell: Any, decimal: str | None) -> Any:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**53:
            return int(cell)
        return repr(cell).replace(".", decimal or ".")
    if isinstance(cell, timedelta):
        return f"{cell.days} days {(datetime.min + cell % timedelta(days=1)).time()}"
    return cell.isoformat() if isinstance(cell, datetime | time) else cell
