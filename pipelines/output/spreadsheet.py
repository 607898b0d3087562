"""A small table of results, written for programs and for people."""

import pyarrow as pa
import pyarrow.parquet as pq

from otdist.tables import spreadsheet_csv

from .folder import OutputFolder


def write_parquet_and_csv(table: pa.Table, folder: OutputFolder, parquet: str, csv: str) -> None:
    """The same rows twice: exactly for programs, and safely for a spreadsheet."""
    with folder.open(parquet) as file:
        pq.write_table(table, file)
    with folder.open(csv) as file:
        file.write(spreadsheet_csv(table))
