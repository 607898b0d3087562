"""The cluster command: call `cluster_table`, which writes the labels, and write its centroids."""

from functools import partial
from typing import Any

import otdist
from otdist.clustering import LABELS
from otdist.jobs import Summary

from ...output.folder import OutputFolder
from ...output.spreadsheet import write_parquet_and_csv
from ...report.page import render
from ...runtime.run import HostedRun
from .settings import ClusterSettings

CENTROIDS = "centroids.parquet", "centroids.csv"


def cluster(settings: ClusterSettings, run: HostedRun) -> Summary:
    folder = run.output([LABELS, *CENTROIDS])
    arguments = settings.arguments(otdist.cluster_table)
    arguments["out"] = folder.url_of_all([LABELS])
    result = otdist.cluster_table(settings.tables, **arguments)
    run.stage(write_centroids, result, folder)
    return run.finish(result, partial(_report, result), {"Labels": LABELS, "Centroids": CENTROIDS[1]})


def write_centroids(result: otdist.TableClusters, folder: OutputFolder) -> None:
    write_parquet_and_csv(result.centroids, folder, *CENTROIDS)


def _report(found: otdist.TableClusters, result: dict[str, Any]) -> bytes:
    return render("cluster/report.html", result=result, headline=found.headline)
