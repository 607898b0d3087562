"""The files that hold the sample and its inclusion probabilities, labelled with how they were made."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from otdist.execution import Executor, deliver, label_array
from otdist.rows import RowArray
from otdist.tables import InTableRows, Selection, distinct_names

from ...output.folder import REPORT, OutputFolder
from ...output.spreadsheet import spreadsheet_csv

PARQUET = "sample.parquet"
CSV = "sample.csv"
INCLUSION = "inclusion.zarr"
FILES = (PARQUET, CSV, INCLUSION, REPORT)
_FORMAT = {"format_version": 1}

NOTICE = (
    "This is a deliberately biased sample. Its rows were chosen to meet quotas, not at random, "
    "so it is no evidence of how the population was treated."
)


def row_column(columns: list[str]) -> str:
    """The name for the row numbers, which a sample of a sample already has a column for."""
    return distinct_names([*columns, "otdist_row"])[-1]


def notice_column(columns: list[str]) -> str:
    return distinct_names([*columns, "otdist_notice"])[-1]


def numbered(rows: pa.Table, numbers: np.ndarray) -> pa.Table:
    return rows.add_column(0, row_column(rows.column_names), pa.array(numbers, pa.int64()))


def _label(selection: Selection) -> dict:
    table = selection.table
    return {
        **_FORMAT,
        "biased": True,
        "notice": NOTICE,
        "fingerprint": table.fingerprint,
        "literal": table.is_literal,
    }


def write_rows(rows: pa.Table, numbers: np.ndarray, selection: Selection, output: OutputFolder) -> None:
    write_sample_files(numbered(rows, numbers), "deliberately biased sample", _label(selection), output)


def write_sample_files(rows: pa.Table, notice: str, label: dict[str, Any], output: OutputFolder) -> None:
    # A column, because CSV has no metadata and most readers of Parquet drop it.
    labelled = rows.add_column(1, notice_column(rows.column_names), pa.repeat(notice, len(rows)))
    with output.open(PARQUET) as file:
        pq.write_table(labelled.replace_schema_metadata({"otdist": json.dumps(_FORMAT | label)}), file)
    with output.open(CSV) as file:
        file.write(spreadsheet_csv(labelled))


def solver_url(selection: Selection, output: OutputFolder) -> str:
    """Where the solver is to write its probabilities, of which there is one for each kept row."""
    return output.url(INCLUSION) if _is_whole(selection) else output.scratch(INCLUSION)


def finish_inclusion(
    written: RowArray, selection: Selection, output: OutputFolder, executor: Executor
) -> None:
    """Label the probabilities, and give them one entry for each row of the table."""
    url = output.url(INCLUSION)
    if not _is_whole(selection):
        deliver("place probabilities", InTableRows(written.source, selection, absent=0.0), executor, url)
    label_array(url, otdist=_label(selection))


def _is_whole(selection: Selection) -> bool:
    return selection.rows == selection.table.rows
