"""Clusters of equal size among a table's rows, as users call it."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import as_names, number, one_of, whole
from ..errors import InputError
from ..execution.executor import Executor
from ..execution.outputs import check_output, within
from ..files.location import PathOrUrl
from ..jobs.reading import read_options, read_table, used_columns
from ..jobs.row_outputs import by_table_row
from ..jobs.run import running
from ..rows.row_array import RowArray
from ..tables.names import listed
from ..tables.readers.read_options import Purpose
from ..tables.surveys import FeatureChoice, Survey, survey_table
from ..tables.table import Table
from .kmeans import ASSIGNMENTS, MAX_CLUSTERS, sinkhorn_kmeans
from .result import Clustering
from .table_clusters import TableClusters
from .traits import average_clusters

if TYPE_CHECKING:
    from distributed import Client

LABELS = "labels.zarr"


def cluster_table(
    table: Any,
    *,
    clusters: int,
    assign: str = "balanced",
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    own_units: bool = False,
    epsilon: float | None = None,
    starts: int = 1,
    tolerance: float = 1e-4,
    max_steps: int = 300,
    seed: int = 0,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    **reading: Any,
) -> TableClusters:
    """Split a table's rows into clusters of equal size, and say what sets each apart, as `otdist cluster` does.

    The table is encoded, with each number scaled by its spread, and `sinkhorn_kmeans` then clusters its points.

    Args:
        table: Paths, URLs, globs or a store, or a pandas, Polars, Arrow or Dask frame.
        clusters: How many: at most the rows, and at most 2,048.
        assign: "balanced" for equal sizes, "sinkhorn" for nearly equal ones, or "softmax" for the nearest centroid.
        features: The columns that distances are measured on; by default all that are fit for it.
        exclude: Columns to leave out of the features.
        where: Conditions on the rows, such as "age >= 25".
        own_units: Do not scale numbers, as for coordinates.
        epsilon, starts, tolerance, max_steps, seed, client, device: As for `sinkhorn_kmeans`.
        out: A folder in which the workers write the labels, as labels.zarr.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `labels` of the table's rows, and each cluster's `sizes`, `centroids` and `traits`.

    Examples:
        >>> shops = {"rent": [10.5, 12.0, 95.0, 99.5], "town": ["Ayr", "Ayr", "Bath", "Bath"]}
        >>> sorted(cluster_table(shops, clusters=2).centroids["rent"].to_pylist())
        [11.25, 97.25]
    """
    clusters = whole("`clusters`", clusters, most=MAX_CLUSTERS)
    options = {
        "assign": one_of("`assign`", assign, ASSIGNMENTS),
        "epsilon": None if epsilon is None else number("`epsilon`", epsilon, strictly=True),
        "starts": whole("`starts`", starts),
        "tolerance": number("`tolerance`", tolerance, strictly=True),
        "max_steps": whole("`max_steps`", max_steps),
        "seed": whole("`seed`", seed, 0),
        "device": device,
    }
    features, exclude, where = map(as_names, (features, exclude, where))
    check_names = partial(used_columns, {"features": features, "exclude": exclude}, where)
    check_output(url := within(out, LABELS))
    with running(client, device) as run:
        opened = run.stage(
            read_table,
            table,
            read_options(reading),
            run,
            check_names,
            purpose=Purpose(reads_unused=False),
            many_passes=True,
        )
        choice = FeatureChoice(features or None, exclude, own_units=own_units)
        survey = run.stage(survey_rows, opened, choice, where, clusters, run.executor)
        fit = run.stage(fit_clusters, survey, clusters, options | {"client": run.client})
        labels = run.stage(write_labels, fit, survey, run.executor, url)
        means = run.stage(
            average_clusters, labels.source, clusters, survey.selection, survey.encoding, run.executor
        )
        if empty := list(map(str, np.flatnonzero(means.sizes == 0))):
            run.warn(f"These clusters have no rows: {listed(empty)}. Use fewer, or `assign=balanced`.")
        figures = fit.inertia, fit.converged, fit.epsilon, fit.steps
        return TableClusters(labels, *figures, table, survey, means, own_units, warnings=run.warnings)


def survey_rows(
    table: Table, choice: FeatureChoice, where: Sequence[str], clusters: int, executor: Executor
) -> Survey:
    survey = survey_table(table, executor, choice, where)
    if clusters > survey.selection.rows:
        raise InputError(f"`clusters={clusters}` is more than the {survey.selection.rows:,} rows")
    return survey


def fit_clusters(survey: Survey, clusters: int, options: dict[str, Any]) -> Clustering:
    return sinkhorn_kmeans(survey.points, clusters, **options)


def write_labels(fit: Clustering, survey: Survey, executor: Executor, url: str | None) -> RowArray:
    # A frame's fingerprint costs a pass, so it is taken only for an array that is written.
    label = url and {
        "format_version": 1,
        "clusters": len(fit.sizes),
        "converged": fit.converged,
        "fingerprint": survey.selection.table.fingerprint,
    }
    labels = fit.labels.source
    return by_table_row(
        "write labels", labels, survey.selection, executor, url, [survey.points], otdist=label
    )
