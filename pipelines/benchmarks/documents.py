"""Classifying documents by their nearest, beside TF-IDF, and the search's speed beside gensim's."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import otdist

from .measure import Bench, Figure, Kind, timed

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_TRAIN_SHARE = 517 / 737
_SPLITS = 5
_CHOICES_OF_K = range(1, 10, 2)
_TIMED_K = 10


class _Corpus(NamedTuple):
    name: str
    documents: list[list[str]]
    labels: np.ndarray
    vectors: Any


def documents(bench: Bench) -> Iterator[Figure]:
    path = bench.data / "bbcsport.csv" if bench.data and bench.size != "smoke" else None
    is_public = path is not None and path.is_file()
    corpus = _bbcsport(str(path)) if is_public else _invented(*bench.sized((100, 20, 16), (300, 170, 384)))
    yield from _errors(corpus, 7 if is_public else None)
    yield from _speed(corpus, queries=bench.sized(4, 32), peer_queries=bench.sized(1, 2))


def _bbcsport(path: str) -> _Corpus:
    import pandas as pd

    table = pd.read_csv(path)
    words = [otdist.split_words(text) for text in table.text]
    return _Corpus(
        "BBCSport", words, table.topic.to_numpy(), otdist.load_vectors(_MODEL, set().union(*words))
    )


def _invented(count: int, length: int, width: int) -> _Corpus:
    """Five topics, each with words of its own amid common ones, at Zipf's frequencies."""
    rng = np.random.default_rng(0)
    size = 10 * length
    points = rng.normal(size=(6, size, width)) + 0.5 * rng.normal(size=(6, 1, width))
    labels = rng.integers(5, size=count)
    odds = 1 / np.arange(3, size + 3)
    ranks = rng.choice(size, (count, length), p=odds / odds.sum())
    numbers = np.where(rng.random((count, length)) < 0.2, labels[:, None], 5) * size + ranks
    vectors = {f"w{n}": point for n, point in enumerate(points.reshape(-1, width))}
    return _Corpus("invented documents", [[f"w{n}" for n in row] for row in numbers], labels, vectors)


def _split(count: int, seed: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(count), [round(count * _TRAIN_SHARE)])


def _errors(corpus: _Corpus, target: float | None) -> Iterator[Figure]:
    """The percentage of test rows classified wrongly, over the splits."""
    texts = corpus.documents
    labels = corpus.labels
    splits = [_split(len(texts), seed) for seed in range(_SPLITS)]
    distances = _deep_enough(corpus, [train for train, _ in splits])
    methods = {
        "WMD": lambda train: distances,
        "TF-IDF, L1": lambda train: _tf_idf_distances(texts, train, "l1"),
        "TF-IDF, cosine": lambda train: _tf_idf_distances(texts, train, "l2"),
    }
    for method, measure in methods.items():
        errors = []
        unrepeated = []
        chosen = []
        for train, test in splits:
            k, wrong = _classify(measure(train), labels, np.sort(train), test)
            is_new = distances[np.ix_(test, train)].min(axis=1) > 0
            errors.append(100 * wrong.mean())
            unrepeated.append(100 * wrong[is_new].mean())
            chosen.append(k)
        note = f"standard deviation {np.std(errors, ddof=1):.1f}; k = {', '.join(map(str, chosen))}"
        figure = Figure(
            f"{corpus.name}, {method}", "kNN error, %", float(np.mean(errors)), Kind.ERROR, note=note
        )
        yield replace(figure, at_most=target if method == "WMD" else None)
        yield Figure(figure.case, "kNN error without repeats, %", float(np.mean(unrepeated)), Kind.ERROR)


def _deep_enough(corpus: _Corpus, trains: list[np.ndarray]) -> np.ndarray:
    """Distances between all documents, infinite beyond those that could vote in some split.

    A distance depends on its pair alone, so one search serves every split.
    """
    count = len(corpus.documents)
    most = max(_CHOICES_OF_K)
    matrix = np.full((count, count), np.inf)
    short = np.arange(count)
    depth = 2 * most + 1
    while len(short):
        depth = min(depth, count)
        queries = [corpus.documents[row] for row in short]
        found = otdist.nearest_documents(corpus.documents, corpus.vectors, queries=queries, k=depth)
        matrix[short[:, None], found.rows] = found.distances
        np.fill_diagonal(matrix, np.inf)
        voters = np.min([np.isfinite(matrix[:, train]).sum(axis=1) for train in trains], axis=0)
        short = np.flatnonzero(voters < most)
        depth = depth + most // 2
    return matrix


def _tf_idf_distances(texts: list[list[str]], train: np.ndarray, norm: str) -> np.ndarray:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import pairwise_distances

    weights = TfidfVectorizer(analyzer=list, norm=norm).fit([texts[row] for row in train]).transform(texts)
    matrix = pairwise_distances(weights, metric=norm)
    np.fill_diagonal(matrix, np.inf)
    return matrix


def _classify(distances: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> tuple:
    """The k with the least leave-one-out error among the training rows, and which test rows it gets wrong."""
    ranked = labels[train][np.argsort(distances[:, train], axis=1, kind="stable")]

    def wrong(rows: np.ndarray, k: int) -> np.ndarray:
        return np.array([Counter(ranked[row, :k]).most_common(1)[0][0] != labels[row] for row in rows])

    best = min(_CHOICES_OF_K, key=lambda k: wrong(train, k).sum())
    return best, wrong(test, best)


def _speed(corpus: _Corpus, queries: int, peer_queries: int) -> Iterator[Figure]:
    from gensim.models import KeyedVectors

    train, test = ([corpus.documents[row] for row in rows] for rows in _split(len(corpus.documents), 0))
    points = np.array(list(corpus.vectors.values()), np.float32)
    vectors = KeyedVectors(points.shape[1])
    vectors.add_vectors(list(corpus.vectors), points)
    with patch.dict(os.environ, OTDIST_THREADS="1"), threadpool_limits(1):
        seconds, found = timed(
            lambda: otdist.nearest_documents(train, vectors, queries=test[:queries], k=_TIMED_K)
        )
        peer_seconds, theirs = timed(
            lambda: [
                [vectors.wmdistance(query, each, norm=False) for each in train]
                for query in test[:peer_queries]
            ]
        )
    ours = seconds / queries
    peers = peer_seconds / peer_queries
    case = f"{corpus.name}, {_TIMED_K} nearest of {len(train)}, one thread"
    yield Figure(case, "seconds a query", ours, Kind.TIME)
    yield Figure(case, "seconds a query, gensim", peers, Kind.TIME)
    yield Figure(case, "times faster than gensim", peers / ours, Kind.LEAD, at_least=10)
    gap = np.abs(np.sort(theirs)[:, :_TIMED_K] - found.distances[:peer_queries]).max() / found.distances.max()
    yield Figure(case, "relative difference from gensim's distances", gap, Kind.ERROR, at_most=1e-6)
    yield Figure(case, "share of pairs solved", found.solved / found.pairs, Kind.COUNT)
