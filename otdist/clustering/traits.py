"""Each cluster's means in the table's own units, and the columns that set it apart."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..rows.source import Source, block_rows
from ..tables.encoding.features import MAX_ONE_HOT_LEVELS, Coded, Feature, OneHot, Scaled, Vector
from ..tables.encoding.points import Encoding
from ..tables.profile import Profile, sample_positions
from ..tables.selection.rows import ROW, Selection, take_rows
from ..tables.values import column_of, numbers
from ..tables.vocabulary import Vocabulary

_TRAITS = 5
_LEAST_DEVIATIONS = 0.2


def _values(encoding: Encoding, batch: pa.RecordBatch) -> np.ndarray:
    """The encoding's dimensions, but with each number as its unscaled offset from the centre, or NaN."""
    values = encoding.encode(batch).astype(np.float64)
    for place, feature in _numbers(encoding):
        values[:, place] = numbers(column_of(batch, feature.name, feature.kind))
        values[:, place] -= feature.centre
    for span, vector in _vectors(encoding):
        values[:, span] = vector.prepare(batch[vector.name]) - vector.centre
    return values


def _numbers(encoding: Encoding) -> list[tuple[int, Scaled]]:
    """For each column of numbers or times: the dimension that holds its value, and its feature."""
    places = np.cumsum([0, *(len(feature.dimensions) for feature in encoding.features)]).tolist()
    return [
        (at, each) for at, each in zip(places, encoding.features, strict=False) if isinstance(each, Scaled)
    ]


def _vectors(encoding: Encoding) -> list[tuple[slice, Vector]]:
    pairs = zip(encoding.spans, encoding.features, strict=True)
    return [
        (slice(span.start, span.start + each.width), each) for span, each in pairs if isinstance(each, Vector)
    ]


@dataclass(frozen=True, eq=False)
class ClusterMeans:
    """For each dimension of the encoding: a number's mean where it is present, or a level's share."""

    encoding: Encoding
    sizes: np.ndarray
    clusters: np.ndarray
    overall: np.ndarray

    def table(self) -> pa.Table:
        """A row for each cluster. The columns `cluster` and `rows` gain underscores if a feature has their name."""
        times = [at for at, feature in _numbers(self.encoding) if feature.kind == "time"]
        names = list(self.encoding.names)
        columns = [np.arange(len(self.sizes)), self.sizes]
        for own in ("rows", "cluster"):
            while own in names:
                own += "_"
            names.insert(0, own)
        for at, line in enumerate(self.clusters.T):
            columns.append(pa.array(_times(line) if at in times else line, from_pandas=True))
        return pa.table(columns, names)


def _times(microseconds: Any) -> Any:
    return np.round(microseconds).astype("datetime64[us]")


def average_clusters(
    labels: Source, k: int, selection: Selection, encoding: Encoding, executor: Executor
) -> ClusterMeans:
    """`labels` has an entry for each row of the table, selected or not."""
    encoding = _with_named_levels(encoding, labels, k, selection, executor)
    step = partial(_add_rows, encoding, k, labels)
    fold = Fold("average clusters", step, block=block_rows(encoding.points(selection)))
    ((sizes, sums, gaps),) = run(Rows(executor, selection.columns([*encoding.columns, ROW])), fold)
    centres = np.zeros(len(encoding.names))
    for place, feature in _numbers(encoding):
        centres[place] = feature.centre
    for span, vector in _vectors(encoding):
        centres[span] = vector.centre
    counts = sizes[:, None] - gaps
    with np.errstate(invalid="ignore"):
        return ClusterMeans(
            encoding, sizes, centres + sums / counts, centres + sums.sum(axis=0) / counts.sum(axis=0)
        )


def _with_named_levels(
    encoding: Encoding, labels: Source, k: int, selection: Selection, executor: Executor
) -> Encoding:
    """Replace short codes, whose means say nothing, by one-hot flags for each cluster's commonest levels."""
    coded = [each.name for each in encoding.features if isinstance(each, Coded)]
    if not coded:
        return encoding
    values, rows = take_rows(selection, sample_positions(selection.rows), executor, coded)
    pieces = np.split(rows, np.flatnonzero(np.diff(rows // selection.table.chunk_rows)) + 1)
    clusters = np.concatenate([_labels_of(labels, each) for each in pieces])

    def named(feature: Feature) -> Feature:
        if not isinstance(feature, Coded):
            return feature
        column = values[feature.name].combine_chunks()
        by_cluster = (Vocabulary.of(column.filter(clusters == each)).counts for each in range(k))
        in_turn = chain(*zip_longest(*(counts.most_common(MAX_ONE_HOT_LEVELS) for counts in by_cluster)))
        levels = dict.fromkeys(level for level, _ in filter(None, in_turn))
        kept = islice(levels, max(k, MAX_ONE_HOT_LEVELS))
        return OneHot(feature.name, feature.kind, tuple(sorted(kept)), marks_missing=True)

    return replace(encoding, features=tuple(map(named, encoding.features)))


def _labels_of(labels: Source, rows: np.ndarray) -> np.ndarray:
    """`rows` rise, and lie close together."""
    return labels.read(rows[0], rows[-1] + 1)[rows - rows[0]]


def _add_rows(encoding: Encoding, k: int, labels: Source, start: int, batch: pa.RecordBatch) -> tuple:
    own = _labels_of(labels, batch[ROW].to_numpy())
    members = csr_array((np.ones(len(own)), own, np.arange(len(own) + 1)), (len(own), k)).T
    values = _values(encoding, batch)
    missing = np.isnan(values)
    return np.bincount(own, minlength=k), members @ np.where(missing, 0, values), members @ missing


class Trait(NamedTuple):
    name: str
    kind: str
    """A column's kind, or "share" for a level."""
    mean: float | str
    """A time is spelt out."""
    overall: float | str
    deviations: float


def cluster_traits(means: ClusterMeans, profile: Profile) -> list[list[Trait]]:
    """A cluster's traits are the dimensions whose means lie furthest from the table's, in standard deviations."""
    encoding = means.encoding
    kinds = ["share"] * len(means.overall)
    spreads = np.sqrt(np.abs(means.overall.clip(0, 1) * (1 - means.overall.clip(0, 1))))
    for place, feature in _numbers(encoding):
        kinds[place] = feature.kind
        spreads[place] = profile[feature.name].std
    for span, vector in _vectors(encoding):
        kinds[span] = ["number"] * vector.width
        spreads[span] = vector.scale / np.sqrt(vector.width)
    deviations = np.nan_to_num((means.clusters - means.overall) / np.where(spreads > 0, spreads, np.inf))

    def trait(cluster: int, at: int) -> Trait:
        mean, overall = (
            str(_times(value)) if kinds[at] == "time" else float(value)
            for value in (means.clusters[cluster, at], means.overall[at])
        )
        return Trait(encoding.names[at], kinds[at], mean, overall, float(deviations[cluster, at]))

    return [
        [trait(cluster, at) for at in _leading(line, encoding)] for cluster, line in enumerate(deviations)
    ]


def _leading(deviations: np.ndarray, encoding: Encoding) -> list[int]:
    """The dimensions that deviate most, with at most one for each column.

    A category is represented by its level that is most in excess, since an excess says more than a lack.
    """
    values = {place for place, _ in _numbers(encoding)}
    best = dict[str, tuple[float, int]]()
    for at, (column, deviation) in enumerate(zip(encoding.origins, deviations.tolist(), strict=True)):
        best[column] = max(best.get(column, (0.0, at)), (abs(deviation) if at in values else deviation, at))
    return [at for size, at in sorted(best.values(), reverse=True)[:_TRAITS] if size >= _LEAST_DEVIATIONS]
