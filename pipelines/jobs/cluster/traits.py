"""Each cluster's means in the table's own units, and the columns that set it apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from otdist.execution import Blocks, Executor, Rows
from otdist.rows import ZarrSource
from otdist.tables import Encoding, Profile, Scaled, Selection, SelectionSource, column_of, numbers

_TRAITS = 5
_LEAST_DEVIATIONS = 0.2
_PIECE_VALUES = 2**21


class _Values(SelectionSource):
    """The encoding's dimensions, but with each number as its unscaled offset from the centre, or NaN."""

    def __init__(self, encoding: Encoding, selection: Selection) -> None:
        super().__init__(selection, np.float64, len(encoding.names))
        self.encoding = encoding

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        size = _PIECE_VALUES // self.width
        for batch in self.selection.batches(start, stop, self.encoding.columns):
            for piece in (batch.slice(first, size) for first in range(0, len(batch), size)):
                values = self.encoding.encode(piece).astype(np.float64)
                for place, feature in _numbers(self.encoding):
                    values[:, place] = numbers(column_of(piece, feature.name, feature.kind))
                    values[:, place] -= feature.centre
                yield values


class _WrittenLabels(SelectionSource):
    def __init__(self, url: str, selection: Selection) -> None:
        super().__init__(selection, np.int32)
        self.labels = ZarrSource(url)

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for chunk, first, last in self.selection.spans(start, stop):
            labels = self.labels.read(chunk * self.chunk_rows, (chunk + 1) * self.chunk_rows)
            yield labels[labels >= 0][first:last]


def _numbers(encoding: Encoding) -> list[tuple[int, Scaled]]:
    """Each number or time, after the place of its value among the dimensions."""
    places = np.cumsum([0, *(len(feature.dimensions) for feature in encoding.features)]).tolist()
    return [
        (at, each) for at, each in zip(places, encoding.features, strict=False) if isinstance(each, Scaled)
    ]


@dataclass(frozen=True, eq=False)
class Means:
    """For each dimension of the encoding: a number's mean where it is present, or a level's share."""

    encoding: Encoding
    sizes: np.ndarray
    clusters: np.ndarray
    overall: np.ndarray

    def table(self) -> pa.Table:
        """A row for each cluster. The first two columns give way to a feature that has their name."""
        times = [at for at, feature in _numbers(self.encoding) if feature.kind == "time"]
        names, columns = list(self.encoding.names), [np.arange(len(self.sizes)), self.sizes]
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
    labels: str, k: int, selection: Selection, encoding: Encoding, executor: Executor
) -> Means:
    rows = Rows(executor, _Values(encoding, selection), _WrittenLabels(labels, selection))
    sizes, sums, gaps = rows.fold("average clusters", _add_rows, k)
    centres = np.zeros(len(encoding.names))
    for place, feature in _numbers(encoding):
        centres[place] = feature.centre
    counts = sizes[:, None] - gaps
    with np.errstate(invalid="ignore"):
        return Means(
            encoding, sizes, centres + sums / counts, centres + sums.sum(axis=0) / counts.sum(axis=0)
        )


def _add_rows(k: int, blocks: Blocks) -> tuple[np.ndarray, Any, Any]:
    sizes, sums, gaps = np.zeros(k, np.int64), 0.0, 0.0
    for _, values, labels in blocks:
        members = csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (len(labels), k)).T
        sizes += np.bincount(labels, minlength=k)
        if (missing := np.isnan(values)).any():
            values, gaps = np.where(missing, 0, values), gaps + members @ missing
        sums = sums + members @ values
    return sizes, sums, gaps + np.zeros_like(sums)


def describe_clusters(means: Means, profile: Profile) -> list[dict[str, Any]]:
    """A cluster's traits are the dimensions whose means lie furthest from the table's, in standard deviations."""
    encoding, kinds = means.encoding, ["share"] * len(means.overall)
    spreads = np.sqrt(np.abs(means.overall.clip(0, 1) * (1 - means.overall.clip(0, 1))))
    for place, feature in _numbers(encoding):
        kinds[place], spreads[place] = feature.kind, profile[feature.name].std
    deviations = np.nan_to_num((means.clusters - means.overall) / np.where(spreads > 0, spreads, np.inf))

    def trait(cluster: int, at: int) -> dict[str, Any]:
        shown = (lambda value: str(_times(value))) if kinds[at] == "time" else float
        return {
            "name": encoding.names[at],
            "kind": kinds[at],
            "mean": shown(means.clusters[cluster, at]),
            "overall": shown(means.overall[at]),
            "deviations": float(deviations[cluster, at]),
        }

    return [
        {
            "cluster": cluster,
            "rows": int(size),
            "traits": [trait(cluster, at) for at in _leading(line, encoding)],
        }
        for cluster, (size, line) in enumerate(zip(means.sizes, deviations, strict=True))
    ]


def _leading(deviations: np.ndarray, encoding: Encoding) -> list[int]:
    """One dimension a column. Of a category it is the level that is most in excess, which says more than a lack."""
    values, best = {place for place, _ in _numbers(encoding)}, dict[str, tuple[float, int]]()
    for at, (column, deviation) in enumerate(zip(encoding.origins, deviations.tolist(), strict=True)):
        best[column] = max(best.get(column, (0.0, at)), (abs(deviation) if at in values else deviation, at))
    return [at for size, at in sorted(best.values(), reverse=True)[:_TRAITS] if size >= _LEAST_DEVIATIONS]
