"""What a sheet shows and does not store: merged cells, formulas and errors."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from otdist.errors import InputError, InputWarning
from otdist.execution import Executor
from otdist.tables import Purpose, ReadOptions, find_inputs, load_rows, open_files, warn_about


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.xlsx"


def read(path, purpose=Purpose(), **options):  # noqa: B008
    table = open_files(find_inputs([path]), ReadOptions(**options), purpose, Executor())
    warn_about(table)
    return load_rows(table).to_pydict()


def sheet(path, rows, *merges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for each in merges:
        book.active.merge_cells(each)
    book.save(path)
    return path


@pytest.mark.parametrize("offset", [0, 3])
def test_a_grouped_frame_has_its_keys_in_every_row(path, offset):
    frame = pd.DataFrame(
        {"region": list("nnnsss"), "year": [1, 1, 2, 1, 2, 2], "k": list("ababab"), "v": 7.5}
    )
    frame.set_index(["region", "year", "k"]).to_excel(path, startrow=offset, startcol=offset)
    assert read(path) == frame.to_dict("list")
    assert read(path, Purpose(earlier_rules=True))["region"] == ["n", None, None, "s", None, None]


@pytest.mark.parametrize("index", [None, "id"])
@pytest.mark.parametrize("inner", [["min", "max"], [2023, 2024]])
def test_a_frames_levels_of_columns_are_joined(path, index, inner):
    values = np.arange(12).reshape(3, 4) ** 2
    columns = pd.MultiIndex.from_product([["sales", "costs"], inner])
    pd.DataFrame(values, pd.Index(list("abc"), name=index), columns).to_excel(path)
    expected = {f"{a} {b}": list(line) for (a, b), line in zip(columns, values.T, strict=True)}
    assert read(path) == {index or "column_1": list("abc"), **expected}


def test_several_summaries_of_one_column(path):
    frame = pd.DataFrame({"a": list("ppqq"), "b": list("xyxy"), "v": [5, 3, 9, 2]})
    frame.groupby(["a", "b"]).agg({"v": ["min", "max"]}).to_excel(path)
    assert read(path) == {"a": list("ppqq"), "b": list("xyxy"), "min": [5, 3, 9, 2], "max": [5, 3, 9, 2]}


@pytest.mark.parametrize(
    ("rows", "merges", "expected"),
    [
        (
            [["Report"], ["id", "sales"], [None, "Q1", "Q2"], ["a", 1, 2], ["b", 5, 4]],
            ["A1:C1", "A2:A3", "B2:C2"],
            {"id": ["a", "b"], "sales Q1": [1, 5], "sales Q2": [2, 4]},
        ),
        (
            [["who", None, "pay"], ["name", "age", "base", "bonus"], ["a", 30, 1, 2]],
            ["A1:B1", "C1:D1"],
            {"name": ["a"], "age": [30], "base": [1], "bonus": [2]},
        ),
        (
            [["name", None, "age"], ["Ann", "Lee", 30], ["Bo", "Ek", 41]],
            ["A1:B1"],
            {"name": ["Ann", "Bo"], "name.1": ["Lee", "Ek"], "age": [30, 41]},
        ),
        (
            [["name", None, "age"], ["Ann", None, 30], ["Bo", None, 41]],
            ["A1:B1", "A2:B2", "A3:B3"],
            {"name": ["Ann", "Bo"], "age": [30, 41]},
        ),
        (
            [["k", "u", "v"], ["a", 1], ["b"], ["c", 7, 9]],
            ["B2:C3"],
            {"k": list("abc"), "u": [1, 1, 7], "v": [1, 1, 9]},
        ),
        ([["k", "v"], ["a", 1], [], ["b", 5]], ["A2:A3", "B2:B3"], {"k": ["a", "b"], "v": [1, 5]}),
    ],
)
def test_merged_cells(path, rows, merges, expected):
    assert read(sheet(path, rows, *merges)) == expected


def test_merged_cells_of_an_open_document(tmp_path):
    def word(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    rows = [
        word("k") + word("j"),
        word("a", 'table:number-rows-spanned="2"') + word("x"),
        "<table:covered-table-cell/>" + word("y"),
    ]
    spaces = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"'
        for each in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read(tmp_path / "t.ods") == {"k": ["a", "a"], "j": ["x", "y"]}


def test_a_heading_across_the_table_is_no_row(path):
    rows = [["k", "j", "v"], ["a", "x", 11], ["South"], ["b", "y", 52], ["Total", None, 63]]
    with pytest.warns(InputWarning, match="headings.*row 3.*a row of totals"):
        assert read(sheet(path, rows, "A3:C3", "A5:B5"))["v"] == [11, 52]


def by_xlsxwriter(path, rows, value=0):
    with xlsxwriter.Workbook(path) as book:
        cells = book.add_worksheet()
        for at, row in enumerate(rows):
            cells.write_row(at, 0, row)
            for column in (column for column, cell in enumerate(row) if str(cell).startswith("=")):
                cells.write_formula(at, column, row[column], None, value and at - 1)
    return path


FORMULAS = [["v", "double"], *([row, f"=A{row}*2"] for row in range(2, 6))]


@pytest.mark.parametrize("write", [sheet, by_xlsxwriter])
def test_formulas_without_values_are_refused_if_they_are_used(path, write):
    with pytest.raises(InputError, match=r"'double' has formulas without saved values, as in cell B2"):
        read(write(path, FORMULAS))
    assert read(path, Purpose(unused=("double",)))["v"] == [2, 3, 4, 5]


def test_rows_of_nothing_but_formulas_are_noticed(path):
    with pytest.raises(InputError, match="cell A3"):
        read(sheet(path, [["u", "v"], [1, 2], ["=A2+1", "=B2+1"]]))


def test_saved_values_count_even_if_some_are_zero(path):
    assert read(by_xlsxwriter(path, FORMULAS, value=True))["double"] == [0, 1, 2, 3]


@pytest.mark.parametrize("write", [sheet, by_xlsxwriter])
def test_a_formula_proves_a_total_and_may_be_a_title(path, write):
    rows = [["As of", "=TODAY()"], ["k", "j", "u", "v"], ["a", "x", 1, 2], ["b", "y", 4, 3]]
    with pytest.warns(InputWarning, match="rows of totals.*row 5"):
        assert read(write(path, [*rows, [None, None, "=SUM(C3:C4)", "=SUM($D$3:$D$4)"]]))["v"] == [2, 3]


@pytest.mark.parametrize("value", [1, "word"])
def test_an_error_is_no_value(path, value):
    sheet(path, [["k", "v"], ["a", value], ["b", "#N/A"], ["c", "#DIV/0!"]])
    with pytest.raises(InputError, match=r"'v' has the error #DIV/0! in cell B4.*`na="):
        read(path)
    assert read(path, na=("#DIV/0!",))["v"] == [value, None, None]
