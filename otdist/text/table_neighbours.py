"""The result of `neighbours`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ..jobs.result import JobResult, Listing, Summary
from .document_tables import Documents
from .documents import Neighbours

_LISTED = 10
_MANY_UNKNOWN = 0.1
_EXAMPLES = 6
_NEIGHBOURS_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class TableNeighbours(JobResult):
    """Each query's nearest documents, and the label that they vote for. Rows are counted from 0."""

    job: ClassVar[str] = "neighbours"
    search: Neighbours
    """The neighbours' `rows` and `distances`, as arrays with a line for each query."""
    _documents: Documents
    _queries: Documents
    _votes: list[str | None] | None
    _described: dict[str, Any]

    @classmethod
    def of(cls, search: Neighbours, documents: Documents, queries: Documents | None) -> "TableNeighbours":
        """Without `queries`, the documents were their own."""
        asked = queries or documents
        votes = search.vote(documents.labels) if documents.labels else None
        described = _describe_search(search, [documents, *filter(None, [queries])]) | {
            "classification": votes and _describe_votes(asked.labels, votes),
            "input": {"documents": documents.description, "queries": queries and queries.description},
        }
        return cls(search, documents, asked, votes, described)

    def __repr__(self) -> str:
        queries, k = self.search.rows.shape
        error = "" if self.error is None else f", error={self.error:.3g}"
        return f"TableNeighbours(queries={queries}, k={k}{error})"

    @property
    def neighbours(self) -> pa.Table:
        """`query`, `rank`, `document`, `distance` and any `document_label`. A query with no known word has no row."""
        queries, places = np.nonzero(self.search.rows >= 0)
        rows = self.search.rows[queries, places]
        distances = self.search.distances[queries, places]
        columns = {"query": queries, "rank": places + 1, "document": rows, "distance": distances}
        if labels := self._documents.labels:
            columns["document_label"] = pa.array(labels, pa.string()).take(rows)
        return pa.table(columns)

    @property
    def predictions(self) -> pa.Table | None:
        """With `label`: each `query`, the label `predicted` for it, and its own `label` if the queries have any."""
        if self._votes is None:
            return None
        columns = {"query": np.arange(len(self._votes)), "predicted": pa.array(self._votes, pa.string())}
        if labels := self._queries.labels:
            columns["label"] = pa.array(labels, pa.string())
        return pa.table(columns)

    @property
    def error(self) -> float | None:
        """The share of the labelled queries whose prediction is wrong; None if no query has a label."""
        votes = self._described["classification"]
        return votes and votes["error"]

    def examples(self) -> list[dict[str, Any]]:
        """A few queries with their first neighbours, from the query with the nearest to that with the farthest."""
        rows, distances = self.search.rows, self.search.distances
        answered = np.flatnonzero(rows[:, 0] >= 0)
        ranked = answered[np.argsort(distances[answered, 0], kind="stable")]

        def neighbours_of(query: int) -> list[dict[str, Any]]:
            pairs = zip(rows[query, :_NEIGHBOURS_SHOWN], distances[query].tolist(), strict=False)
            return [_shown(self._documents, row) | {"distance": distance} for row, distance in pairs]

        return [
            _shown(self._queries, query) | {"neighbours": neighbours_of(query)}
            for query in ranked[np.unique(np.linspace(0, len(ranked) - 1, _EXAMPLES).astype(int))]
        ]

    def _figures(self) -> dict[str, Any]:
        return self._described

    def _summarise(self) -> Summary:
        figures = self._described
        facts = {
            "Queries": f"{figures['queries']:,}",
            "Pairs solved": f"{figures['solved_pairs']:,} of {figures['pairs']:,}; bounds ruled out the rest",
        }
        if votes := figures["classification"]:
            facts["Error"] = f"{votes['error']:.1%} ({votes['wrong']:,} of {votes['labelled_queries']:,})"
        return Summary(f"Found the {figures['k']:,} nearest of {figures['documents']:,} documents", facts)

    def _listings(self) -> Sequence[Listing]:
        pairs = [(each, each["neighbours"][0]) for each in self.examples()]
        rows = [(query["opening"], first["opening"], f"{first['distance']:.4g}") for query, first in pairs]
        return [(("Query", "Nearest document", "Distance"), rows)]


def _shown(side: Documents, row: int) -> dict[str, Any]:
    return {
        "row": int(row),
        "opening": side.openings[row],
        "label": side.labels[row] if side.labels else None,
    }


def _describe_search(found: Neighbours, sides: Sequence[Documents]) -> dict[str, Any]:
    counts = Counter(word for side in sides for words in side.words for word in words)
    unknown = Counter({word: counts[word] for word in found.unknown_words})
    nearest = found.distances[:, 0]
    return {
        "k": found.rows.shape[1],
        "documents": len(sides[0].words),
        "queries": len(nearest),
        "empty_documents": len(found.empty_documents),
        "empty_queries": int(np.isnan(nearest).sum()),
        "repeated_queries": int((nearest == 0).sum()),
        "median_nearest_distance": float(np.nanmedian(nearest)),
        "pairs": found.pairs,
        "solved_pairs": found.solved,
        "words": {
            "distinct": len(counts),
            "unknown": len(unknown),
            "unknown_share": unknown.total() / counts.total(),
            "commonest_unknown": [word for word, _ in unknown.most_common(_LISTED)],
        },
    }


def _describe_votes(
    labels: Sequence[str | None] | None, votes: Sequence[str | None]
) -> dict[str, Any] | None:
    """The error among the queries that have a label. A query that got no vote counts as wrong."""
    pairs = Counter((label, vote) for label, vote in zip(labels or (), votes, strict=False) if label)
    if not pairs:
        return None
    sizes = Counter(label for label, _ in pairs.elements())
    mistakes = Counter({pair: count for pair, count in pairs.items() if pair[0] != pair[1]})
    return {
        "labelled_queries": pairs.total(),
        "wrong": mistakes.total(),
        "error": mistakes.total() / pairs.total(),
        "commonest_label_error": 1 - max(sizes.values()) / pairs.total(),
        "labels": [
            {"label": label, "queries": size, "wrong": size - pairs[label, label]}
            for label, size in sizes.most_common()
        ],
        "mistakes": [
            {"label": label, "predicted": vote, "queries": count}
            for (label, vote), count in mistakes.most_common()
        ],
    }


def search_cautions(result: dict[str, Any]) -> Iterator[str]:
    """From the contents of result.json."""
    if (words := result["words"])["unknown_share"] > _MANY_UNKNOWN:
        yield (
            f"{words['unknown_share']:.0%} of the words have no vector and were left out, such as "
            f"{', '.join(words['commonest_unknown'][:3])}. Words are looked up in lower case."
        )
    if count := result["empty_documents"]:
        yield f"Documents with no known word, which are nobody's neighbours: {count:,}."
    if count := result["empty_queries"]:
        yield f"Queries with no known word, which have no neighbours: {count:,}."
    if result["classification"] and (count := result["repeated_queries"]):
        yield f"Queries with a copy among the documents, which may flatter the error: {count:,}."
