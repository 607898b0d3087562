"""The nearest documents of a table, as users call it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..arguments import as_names, whole
from ..errors import InputError
from ..files.location import PathOrUrl
from ..jobs.reading import read_options
from ..jobs.run import running
from .bags import WordVectors
from .document_tables import DocumentColumns, Documents, options_for_documents, read_documents, read_queries
from .documents import nearest_documents
from .table_neighbours import TableNeighbours, search_cautions
from .vectors import load_vectors

if TYPE_CHECKING:
    from distributed import Client


def neighbours(
    table: Any,
    *,
    text: Sequence[str] | str,
    vectors: PathOrUrl | WordVectors,
    queries: Any = None,
    k: int = 5,
    label: str | None = None,
    keep_stop_words: bool = False,
    client: "Client | None" = None,
    **reading: Any,
) -> TableNeighbours:
    """Find the nearest documents of a table by the Word Mover's Distance, as `otdist neighbours` does.

    Each row's text is split by `split_words`, and `nearest_documents` then searches. The texts are held in memory.

    Args:
        table: The documents: paths, URLs, globs or a store, or a pandas, Polars, Arrow or Dask frame.
        text: The column that holds the documents; several are joined.
        vectors: A file or a model that `load_vectors` reads, or a mapping from words to vectors.
        queries: A table of documents to find neighbours for. By default each document is a query to the others.
        k: How many neighbours.
        label: Classify each query by its neighbours' vote on this column.
        keep_stop_words: Keep common English words, such as "the".
        client: A Dask client. Without one, the work runs on threads, with the same result.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `neighbours` as a table and, with a `label`, the `predictions` and their `error`.

    Examples:
        >>> notes = {"body": ["The cat", "A kitten", "The car"]}
        >>> vectors = {"cat": [0.0, 0.0], "kitten": [0.0, 1.0], "car": [3.0, 4.0]}
        >>> neighbours(notes, text="body", vectors=vectors, k=1).neighbours["document"].to_pylist()
        [1, 0, 1]
    """
    k = whole("`k`", k)
    columns = DocumentColumns(as_names(text), label, keep_stop_words)
    if not columns.text:
        raise InputError("`text` must name the column that holds the documents")
    given = [table] if queries is None else [table, queries]
    options = options_for_documents(read_options(reading), columns, given)
    with running(client) as run:
        documents = run.stage(read_documents, table, columns, options[0], run)
        asked = None if queries is None else run.stage(read_queries, queries, columns, options[1], run)
        if isinstance(vectors, str | os.PathLike):
            vectors = run.stage(read_vectors, vectors, documents, *filter(None, [asked]))
        words = asked.words if asked else None
        search = run.stage(nearest_documents, documents.words, vectors, queries=words, k=k, client=run.client)
        result = TableNeighbours.of(search, documents, asked)
        run.warn(*search_cautions(result.to_dict()))
        return replace(result, warnings=run.warnings)


def read_vectors(source: PathOrUrl, *sides: Documents) -> WordVectors:
    return load_vectors(source, {word for side in sides for words in side.words for word in words})
