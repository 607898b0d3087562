"""Documents as counts of numbered words, and the exact distance between two of them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..errors import InputError
from ..kernels.cpu.documents import distances, surplus
from ..transport.matrix.simplex import network_simplex, power_of_two

MAX_DISTINCT_WORDS = 5000


class WordVectors(Protocol):
    def __contains__(self, word: Any, /) -> bool: ...
    def __getitem__(self, word: Any, /) -> Any: ...


class Bag(NamedTuple):
    words: np.ndarray
    """Ascending."""
    counts: np.ndarray


class Bags(NamedTuple):
    """Documents end to end."""

    starts: np.ndarray
    words: np.ndarray
    counts: np.ndarray

    def bag(self, document: int) -> Bag:
        own = slice(self.starts[document], self.starts[document + 1])
        return Bag(self.words[own], self.counts[own])


class Vocabulary:
    """The words of some documents that have a vector, numbered in sorted order."""

    def __init__(self, documents: Iterable[Counter[str]], vectors: WordVectors) -> None:
        is_mapping = hasattr(vectors, "__contains__") and hasattr(vectors, "__getitem__")
        if not is_mapping or isinstance(vectors, Sequence | np.ndarray | os.PathLike):
            raise InputError(
                f"vectors must map words to vectors, which a {type(vectors).__name__} does not. "
                "otdist.load_vectors reads a file or a model"
            )
        words = sorted(set[str]().union(*documents))
        self.numbers = {word: n for n, word in enumerate(word for word in words if word in vectors)}
        self.unknown = tuple(word for word in words if word not in self.numbers)
        if not self.numbers:
            cause = f"no word has a vector, not even {words[0]!r}" if words else "every document is empty"
            raise InputError(f"there is nothing to compare: {cause}")
        self.points = _stack(list(self.numbers), vectors)
        # Squares then neither overflow nor vanish, and a power of two rounds nothing.
        self.unit = power_of_two(np.ptp(self.points, axis=0).max())
        self.points /= self.unit

    def bags(self, documents: Sequence[Counter[str]], name: str) -> Bags:
        starts = [0]
        words = list[int]()
        counts = list[int]()
        for row, document in enumerate(documents):
            known = sorted(word for word in document if word in self.numbers)
            if len(known) > MAX_DISTINCT_WORDS:
                raise InputError(
                    f"{name.format(row)} has {len(known):,} distinct words, and the limit is "
                    f"{MAX_DISTINCT_WORDS:,}: split it"
                )
            words += map(self.numbers.__getitem__, known)
            counts += map(document.__getitem__, known)
            starts.append(len(words))
        return Bags(*(np.array(each, np.int64) for each in (starts, words, counts)))


def _stack(words: list[str], vectors: WordVectors) -> np.ndarray:
    rows: list[np.ndarray] = []
    for word in words:
        row = np.asarray(vectors[word])
        if row.dtype.kind not in "biuf" or row.ndim != 1 or not row.size or not np.isfinite(row).all():
            raise InputError(f"the vector of {word!r} must be a row of finite numbers")
        if rows and len(row) != len(rows[0]):
            raise InputError(
                f"the vector of {word!r} has {len(row)} numbers, but that of {words[0]!r} has {len(rows[0])}"
            )
        rows.append(row)
    return np.array(rows, np.float64)


def count_words(words: Iterable[str], name: str) -> Counter[str]:
    # A mapping's counts would be lost without a sign.
    if isinstance(words, str | bytes | Mapping) or not isinstance(words, Iterable):
        raise InputError(
            f"{name} must be a list of words, not a {type(words).__name__}. otdist.split_words splits a text"
        )
    listed = list(words)
    for word in listed:
        if not isinstance(word, str):
            raise InputError(f"{name} must hold only strings, not {word!r}")
    return Counter(listed)


def exact_distance(points: np.ndarray, bag: Bag, other: Bag) -> float:
    supply, demand = surplus(*bag, *other)
    if not supply.any():
        return 0.0
    costs = distances(points[bag.words[supply > 0]], points[other.words[demand > 0]])
    flow = network_simplex(supply[supply > 0], demand[demand > 0], costs)
    return flow.cost / float(bag.counts.sum() * other.counts.sum())
