"""The neighbours and the predictions, as Parquet and as CSV for a spreadsheet."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from otdist.tables import spreadsheet_csv
from otdist.text import Neighbours

from ...output.folder import OutputFolder

NEIGHBOURS = "neighbours.parquet", "neighbours.csv"
PREDICTIONS = "predictions.parquet", "predictions.csv"

Labels = Sequence[str | None]


def write_neighbours(found: Neighbours, labels: Labels | None, output: OutputFolder) -> None:
    queries, places = np.nonzero(found.rows >= 0)
    rows = found.rows[queries, places]
    columns = {
        "query": queries,
        "rank": places + 1,
        "document": rows,
        "distance": found.distances[queries, places],
    }
    if labels:
        columns["document_label"] = pa.array(labels, pa.string()).take(rows)
    _write(pa.table(columns), NEIGHBOURS, output)


def write_predictions(votes: Labels, labels: Labels | None, output: OutputFolder) -> None:
    columns = {"query": np.arange(len(votes)), "predicted": pa.array(votes, pa.string())}
    if labels:
        columns["label"] = pa.array(labels, pa.string())
    _write(pa.table(columns), PREDICTIONS, output)


def _write(table: pa.Table, names: tuple[str, str], output: OutputFolder) -> None:
    with output.open(names[0]) as file:
        pq.write_table(table, file)
    with output.open(names[1]) as file:
        file.write(spreadsheet_csv(table))
