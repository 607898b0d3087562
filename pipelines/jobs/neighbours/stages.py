"""The neighbours command: call `neighbours`, and write its tables."""

from functools import partial

import otdist
from otdist.jobs import Summary

from ...output.folder import OutputFolder
from ...output.spreadsheet import write_parquet_and_csv
from ...runtime.run import HostedRun
from .report import neighbours_report
from .settings import NeighboursSettings

NEIGHBOURS = "neighbours.parquet", "neighbours.csv"
PREDICTIONS = "predictions.parquet", "predictions.csv"


def neighbours(settings: NeighboursSettings, run: HostedRun) -> Summary:
    folder = run.output([*NEIGHBOURS, *(PREDICTIONS if settings.label else ())])
    result = otdist.neighbours(settings.tables, **settings.arguments(otdist.neighbours))
    run.stage(write_neighbours, result, folder)
    if settings.label:
        run.stage(write_predictions, result, folder)
    return run.finish(result, partial(neighbours_report, result), {"Neighbours": NEIGHBOURS[1]})


def write_neighbours(result: otdist.TableNeighbours, folder: OutputFolder) -> None:
    write_parquet_and_csv(result.neighbours, folder, *NEIGHBOURS)


def write_predictions(result: otdist.TableNeighbours, folder: OutputFolder) -> None:
    write_parquet_and_csv(result.predictions, folder, *PREDICTIONS)
