"""What result.json says of a search, and what deserves a warning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from otdist.text import Neighbours

from .reading import Documents

_LISTED = 10
_MANY_UNKNOWN = 0.1


def describe_search(found: Neighbours, sides: Sequence[Documents]) -> dict[str, Any]:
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


def describe_votes(labels: Sequence[str | None] | None, votes: Sequence[str | None]) -> dict[str, Any] | None:
    """Over the queries that have a label. One that got no vote counts as wrong."""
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


def cautions(result: dict[str, Any]) -> Iterator[str]:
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
