import csv
import io

import pyarrow as pa
import pytest

from otdist.tables.spreadsheet import spreadsheet_csv


def read_back(text):
    data = spreadsheet_csv(pa.table({text: pa.array([text, None], pa.large_string()), "n": [-1.5, 2]}))
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    "text", ["=A1", "+A1", "-A1", "@SUM(A1)", " =A1", "\tx", "\n=A1", "-1+1", "\uff1dA1"]
)
def test_formulas_are_escaped_in_cells_and_headers(text):
    assert read_back(text) == [[f"'{text}", "n"], [f"'{text}", "-1.5"], ["", "2"]]


@pytest.mark.parametrize("text", ["-12", "-0.5", "-1e-3", "a=b", 'say "a,b"\nagain', "é"])
def test_other_text_is_untouched(text):
    assert [row[0] for row in read_back(text)] == [text, text, ""]
