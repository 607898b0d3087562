"""A workbook's sheet as text, so that its titles, its header and its numbers kept as words are read as in CSV."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import IO, Any

from ...errors import InputError
from ...files.location import Location, reading
from ...files.versions import write_stamp
from ..names import listed, resolve
from .csv_file import CsvFile, Span
from .csv_header import NoRowsError
from .inputs import Input
from .read_options import ReadOptions


class SheetFile(CsvFile):
    can_be_cut = False

    def __init__(self, location: Location, options: ReadOptions) -> None:
        super().__init__(location, replace(options, delimiter=",", encoding="utf-8"))

    def _bytes(self, span: Span) -> IO[bytes]:
        options = self.options
        return io.BytesIO(_as_csv(self.location, options.sheet, options.decimal, write_stamp(self.location)))


def text_files(inputs: Sequence[Input], options: ReadOptions) -> list[tuple[int, CsvFile]]:
    """Those that have at least a header, each after its place among `inputs`."""
    files = []
    for number, item in enumerate(inputs):
        try:
            files.append(
                (number, (SheetFile if item.format == "workbook" else CsvFile)(item.location, options))
            )
        except NoRowsError:
            if not files and item is inputs[-1]:
                raise
    return files


@lru_cache(maxsize=2)
def _as_csv(location: Location, name: str | None, decimal: str | None, stamp: str) -> bytes:
    try:
        import python_calamine as calamine
    except ImportError:
        raise InputError(
            f"{location} is a workbook. Install otdist with its `excel` extra, or save it as CSV."
        ) from None
    with reading(location, calamine.CalamineError):
        book = calamine.load_workbook(io.BytesIO(location.fs.cat_file(location.path)))
        shown = [
            each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = [resolve(name, book.sheet_names, "`sheet`", "sheet")] if name else shown
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        if len(sheets) > 1:
            raise InputError(
                f"{location} has the sheets {listed([each.name for each in sheets])}. Choose one with `sheet`."
            )
        text = io.StringIO()
        for sheet in sheets:
            csv.writer(text).writerows([_spelt(cell, decimal) for cell in row] for row in sheet.iter_rows())
    return text.getvalue().encode()


def _spelt(cell: Any, decimal: str | None) -> Any:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**53:
            return int(cell)
        return repr(cell).replace(".", decimal or ".")
    if isinstance(cell, timedelta):
        return f"{cell.days} days {(datetime.min + cell % timedelta(days=1)).time()}"
    return cell.isoformat() if isinstance(cell, datetime | time) else cell
