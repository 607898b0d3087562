"""The cluster job's stages, and their order."""

from functools import partial
from typing import Any

import pyarrow.parquet as pq

import otdist
from otdist.clustering import Clustering, ClusterMeans, average_clusters, cluster_traits
from otdist.errors import InputError
from otdist.execution import Executor, deliver
from otdist.jobs import Summary, describe_columns, describe_input, read_table, used_columns
from otdist.rows import ZarrSource
from otdist.tables import (
    Encoding,
    FeatureChoice,
    InTableRows,
    Profile,
    Purpose,
    Selection,
    Survey,
    Table,
    listed,
    spreadsheet_csv,
    survey_table,
)

from ...output.folder import REPORT, OutputFolder
from ...report.page import render
from ...runtime.run import HostedRun
from .settings import ClusterSettings

LABELS = "labels.zarr"
PARQUET = "centroids.parquet"
CSV = "centroids.csv"


def cluster(settings: ClusterSettings, run: HostedRun) -> Summary:
    named = {"features": settings.features or (), "exclude": settings.exclude}

    output = run.output([LABELS, PARQUET, CSV])
    table = run.stage(
        read_table,
        settings.tables,
        settings.read_options(),
        run,
        partial(used_columns, named, settings.where),
        purpose=Purpose(reads_unused=False),
    )
    survey = run.stage(survey_rows, table, settings, run.executor)
    selection = survey.selection
    encoding = survey.encoding
    found = run.stage(fit_clusters, selection, encoding, settings, run.executor)
    run.stage(write_labels, found, selection, output, run.executor)
    means = run.stage(
        average_clusters, ZarrSource(output.url(LABELS)), settings.clusters, selection, encoding, run.executor
    )
    run.stage(write_centroids, means, output)

    result: dict[str, Any] = {
        "inertia": found.inertia,
        "converged": found.converged,
        "epsilon": found.epsilon,
        "steps": found.steps,
        "clusters": _describe_clusters(means, survey.profile),
        "input": describe_input(settings.tables, selection),
        "encoding": describe_columns(encoding) | {"scaled": not settings.own_units},
    }
    if empty := [str(each["cluster"]) for each in result["clusters"] if not each["rows"]]:
        run.warn(f"These clusters have no rows: {listed(empty)}. Use fewer, or --assign balanced.")
    run.stage(write_report, run.record(result), output)
    run.stage(output.publish, run.record(result))
    return _summarise(run.record(result), output)


def survey_rows(table: Table, settings: ClusterSettings, executor: Executor) -> Survey:
    choice = FeatureChoice(settings.features, settings.exclude, own_units=settings.own_units)
    survey = survey_table(table, executor, choice, settings.where)
    if settings.clusters > survey.selection.rows:
        raise InputError(f"--clusters {settings.clusters} is more than the {survey.selection.rows:,} rows")
    return survey


def fit_clusters(
    selection: Selection, encoding: Encoding, settings: ClusterSettings, executor: Executor
) -> Clustering:
    points = encoding.points(selection)
    return otdist.sinkhorn_kmeans(
        points, settings.clusters, client=executor.client, **settings.solver_options()
    )


def write_labels(found: Clustering, selection: Selection, output: OutputFolder, executor: Executor) -> None:
    label = {
        "format_version": 1,
        "clusters": len(found.sizes),
        "converged": found.converged,
        "fingerprint": selection.table.fingerprint,
    }
    deliver(
        "write labels",
        InTableRows(found.labels.source, selection),
        executor,
        output.url(LABELS),
        otdist=label,
    )


def write_centroids(means: ClusterMeans, output: OutputFolder) -> None:
    table = means.table()
    with output.open(PARQUET) as file:
        pq.write_table(table, file)
    with output.open(CSV) as file:
        file.write(spreadsheet_csv(table))


def write_report(result: dict[str, Any], output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(render("cluster/report.html", result=result, headline=_headline(result)))


def _describe_clusters(means: ClusterMeans, profile: Profile) -> list[dict[str, Any]]:
    return [
        {"cluster": cluster, "rows": int(means.sizes[cluster]), "traits": [each._asdict() for each in traits]}
        for cluster, traits in enumerate(cluster_traits(means, profile))
    ]


def _headline(result: dict[str, Any]) -> str:
    sizes = [each["rows"] for each in result["clusters"]]
    extremes = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    return f"{len(sizes):,} cluster{'s' * (len(sizes) > 1)} of {extremes} row{'s' * (max(sizes) > 1)}"


def _summarise(result: dict[str, Any], output: OutputFolder) -> Summary:
    encoding = result["encoding"]
    units = "scaled by their spread (see --own-units)" if encoding["scaled"] else "in their own units"
    facts = {
        "Inertia": f"{result['inertia']:.6g} after {result['steps']:,} steps",
        "Columns": f"{len(encoding['used']):,}, with numbers {units}",
    }
    if unasked := [each["name"] for each in encoding["left_out"] if "named in" not in each["reason"]]:
        facts["Left out"] = f"{listed(unasked)} (the report says why)"
    facts |= {"Labels": output.show(LABELS), "Centroids": output.show(CSV), "Report": output.show(REPORT)}
    return Summary(_headline(result), facts, tuple(result["warnings"]))
