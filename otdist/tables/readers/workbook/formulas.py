"""The formulas of an `.xlsx` sheet, of which calamine gives only the saved values."""

import io
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

DAMAGE = ElementTree.ParseError, zipfile.BadZipFile, KeyError

_BOOK = "xl/workbook.xml"
_ANY_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_ADDRESS = re.compile(r"([A-Z]+)(\d+)")
_SUM_OF_A_RANGE = re.compile(r"(?:SUM\(|SUBTOTAL\((?:9|109),) ?([A-Z]+)(\d+):\1(?!\2\))\d+\)")
_SUBTOTAL_OF_A_TABLE = re.compile(r"SUBTOTAL\(\d+,\w*\[[^@#\[]+\]\)")


class Formula(NamedTuple):
    row: int
    column: int
    is_calculated: bool
    sums_its_column: bool


def formulas_in(content: bytes, sheet: str) -> list[Formula]:
    """Rows and columns count from 0. Other formats than `.xlsx` come from spreadsheets, which save every value."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return []
    archive = zipfile.ZipFile(io.BytesIO(content))
    if _BOOK not in archive.namelist():
        return []
    book = ElementTree.fromstring(archive.read(_BOOK))
    cells = archive.read(_path_of(sheet, book, archive))
    if not _ANY_FORMULA.search(cells):
        return []
    found = list(_formula_cells(cells))
    # XlsxWriter saves 0 for every formula, and asks the spreadsheet to calculate them on opening.
    is_provisional = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    saved = defaultdict(list)
    for formula, value in found:
        saved[formula.column].append(value)
    zeros = {column for column, values in saved.items() if {"0", ""}.issuperset(values)}
    # Beside values that its writer did give, a lone 0 is likely to be one too.
    placeholders = {column for column in zeros if len(zeros) == len(saved) or len(saved[column]) > 1}
    return [
        formula._replace(is_calculated=False)
        if is_provisional and formula.column in placeholders
        else formula
        for formula, _ in found
    ]


def address(row: int, column: int) -> str:
    """Such as B7."""
    letters = ""
    while column >= 0:
        column, letter = divmod(column, 26)
        letters = chr(ord("A") + letter) + letters
        column -= 1
    return f"{letters}{row + 1}"


def _path_of(sheet: str, book: ElementTree.Element, archive: zipfile.ZipFile) -> str:
    entries = {each.get("name"): each.attrib for each in book.iterfind("{*}sheets/{*}sheet")}
    link = {key.rpartition("}")[2]: value for key, value in entries[sheet].items()}["id"]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.attrib for each in links}[link]["Target"]
    return posixpath.normpath(posixpath.join("xl", target)).lstrip("/")


def _formula_cells(xml: bytes) -> Iterator[tuple[Formula, str]]:
    """Each with its saved value. A row or a cell that does not give its place follows the one before."""
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        namespace, _, tag = element.tag.rpartition("}")
        if tag != "row":
            continue
        row = int(element.get("r", row + 2)) - 1
        prefix = f"{namespace}}}" if namespace else ""
        for place, cell in enumerate(element):
            if (formula := cell.find(f"{prefix}f")) is None:
                continue
            given = _ADDRESS.fullmatch(cell.get("r", ""))
            column = _column_number(given[1]) if given else place
            value = cell.findtext(f"{prefix}v") or cell.findtext(f"{prefix}is/{prefix}t") or ""
            text = (formula.text or "").replace("$", "").upper()
            summed = _SUM_OF_A_RANGE.fullmatch(text)
            is_total = _column_number(summed[1]) == column if summed else _SUBTOTAL_OF_A_TABLE.fullmatch(text)
            # A formula may well give empty text.
            is_calculated = bool(value) or (cell.get("t") == "str" and cell.find(f"{prefix}v") is not None)
            yield Formula(row, column, is_calculated, bool(is_total)), value
        element.clear()


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
