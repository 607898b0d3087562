"""The Word Mover's Distance between documents, and the nearest documents by it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arguments import whole
from ..errors import InputError
from ..execution.devices import without_gpu
from ..execution.executor import Executor, one_blas_thread
from ..execution.fold import add, run_each
from .bags import Bags, Vocabulary, WordVectors, count_words, exact_distance
from .pruning import Corpus, Search

if TYPE_CHECKING:
    from distributed import Client

_QUERIES_A_TASK = 16


@dataclass(frozen=True, repr=False, eq=False)
class Neighbours:
    """Each query's nearest documents, nearest first, and of equally near ones the first row."""

    rows: np.ndarray
    """(queries, k) row numbers; -1 for a query with no known word."""
    distances: np.ndarray
    """(queries, k); NaN for a query with no known word."""
    pairs: int
    """Of a query and a document."""
    solved: int
    """The pairs that no bound ruled out."""
    empty_documents: np.ndarray
    """The rows with no known word, which are nobody's neighbours."""
    unknown_words: tuple[str, ...]
    _documents: int

    def vote(self, labels: Iterable[Any], k: int | None = None) -> list[Any]:
        """Each query's commonest label among its first k neighbours; of tied labels, the nearest.

        `labels` has one for each document. None and NaN do not vote, and a query without a vote gets None.
        """
        k = self.rows.shape[1] if k is None else whole("k", k, 1, self.rows.shape[1])
        listed = list(labels)
        if len(listed) != self._documents:
            raise InputError(f"there are {self._documents:,} documents, but {len(listed):,} labels")
        votes = ((listed[row] for row in rows if row >= 0) for rows in self.rows[:, :k].tolist())
        tallies = (Counter(v for v in each if v is not None and v == v) for each in votes)
        return [tally.most_common(1)[0][0] if tally else None for tally in tallies]

    def __repr__(self) -> str:
        queries, k = self.rows.shape
        return f"Neighbours(queries={queries}, k={k}, solved={self.solved} of {self.pairs} pairs)"


def word_movers_distance(words: Iterable[str], other_words: Iterable[str], vectors: WordVectors) -> float:
    """Exact transport between two documents' term frequencies, at the Euclidean distance of the words' vectors.

    This is the distance of Kusner et al. (ICML 2015), and gensim's `wmdistance(..., norm=False)`.

    Args:
        words, other_words: The documents. Words without a vector are left out, and each must keep at least one.
        vectors: Anything that gives a word's vector, which is used as it is.

    Returns:
        The distance.

    Examples:
        >>> vectors = {"cat": [0.0, 0.0], "kitten": [0.0, 1.0], "car": [3.0, 4.0]}
        >>> word_movers_distance(["cat", "cat"], ["kitten", "car"], vectors)
        3.0
    """
    documents = {"words": words, "other_words": other_words}
    counted = {name: count_words(document, name) for name, document in documents.items()}
    vocabulary = Vocabulary(counted.values(), vectors)
    bags = []
    for name, document in counted.items():
        bags.append(vocabulary.bags([document], name).bag(0))
        if not len(bags[-1].words):
            cause = f"has no word with a vector, not even {min(document)!r}" if document else "is empty"
            raise InputError(f"{name} {cause}, so there is no distance")
    return exact_distance(vocabulary.points, *bags) * vocabulary.unit


def nearest_documents(
    documents: Iterable[Iterable[str]],
    vectors: WordVectors,
    *,
    queries: Iterable[Iterable[str]] | None = None,
    k: int = 5,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Neighbours:
    """The k documents nearest to each query by `word_movers_distance`, exactly (Kusner et al., ICML 2015).

    Lower bounds rule out most pairs. The documents are held in memory.

    Args:
        documents: Lists of words.
        vectors: Anything that gives a word's vector, such as a dictionary or the result of `load_vectors`.
        queries: Lists of words. Without them, each document is a query, and is not its own neighbour.
        k: How many neighbours.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu" or "auto".

    Returns:
        The neighbours' `rows` and `distances`, each (queries, k), and `vote` to classify by them.

    Examples:
        >>> vectors = {"cat": [0.0, 0.0], "kitten": [0.0, 1.0], "car": [3.0, 4.0]}
        >>> nearest_documents([["car"], ["cat"]], vectors, queries=[["kitten"]], k=1).rows.tolist()
        [[1]]
    """
    k = whole("k", k)
    executor = Executor(client, without_gpu(device, "nearest_documents"))
    counted = _count_each(documents, "documents")
    asked = [] if queries is None else _count_each(queries, "queries")
    vocabulary = Vocabulary([*counted, *asked], vectors)
    bags = vocabulary.bags(counted, "document {}")
    query_bags = bags if queries is None else vocabulary.bags(asked, "query {}")
    lengths = np.diff(bags.starts)
    usable = np.flatnonzero(lengths)
    live = np.flatnonzero(np.diff(query_bags.starts))
    if k > (candidates := len(usable) - (queries is None)):
        raise InputError(
            f"k is {k}, but a query has only {candidates} documents with a known word to choose from"
        )
    if not len(live):
        raise InputError("no query has a word with a vector")
    corpus = Corpus.of(bags._replace(starts=np.unique(bags.starts)), vocabulary.points)
    state = _State(corpus, None if queries is None else query_bags, k)
    numbers = range(len(live)) if queries is None else live.tolist()
    with one_blas_thread():
        found = run_each(executor, "search", partial(_search, state), numbers, _QUERIES_A_TASK, merge=add)
    shape = len(query_bags.starts) - 1, k
    rows = np.full(shape, -1)
    distances = np.full(shape, np.nan)
    rows[live] = usable[np.concatenate(found.documents)]
    distances[live] = np.concatenate(found.distances) * vocabulary.unit
    empty = np.flatnonzero(lengths == 0)
    return Neighbours(
        rows, distances, len(live) * candidates, found.solved, empty, vocabulary.unknown, len(counted)
    )


def _count_each(documents: Iterable[Iterable[str]], name: str) -> list[Counter[str]]:
    if isinstance(documents, str) or not isinstance(documents, Iterable):
        raise InputError(f"{name} must be a list of lists of words, not a {type(documents).__name__}")
    return [count_words(words, f"{name}[{row}]") for row, words in enumerate(documents)]


class _State(NamedTuple):
    corpus: Corpus
    queries: Bags | None
    """None if they are the corpus."""
    k: int


class _Found(NamedTuple):
    documents: list[np.ndarray]
    distances: list[np.ndarray]
    solved: int


def _search(state: _State, query: int) -> _Found:
    search = Search(state.corpus, (state.queries or state.corpus.bags).bag(query), state.k)
    search.run(left_out=None if state.queries else query)
    table = np.array([search.found])
    return _Found([table[..., 1].astype(np.int64)], [table[..., 0]], search.solved)
