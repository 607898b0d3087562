"""The documents of a table, as words and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from sys import intern
from typing import Any

import pyarrow as pa

from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import Rows
from ..execution.outputs import collect
from ..jobs.describing import describe_input
from ..jobs.reading import is_text, options_for_each, read_table
from ..jobs.run import Run
from ..tables.names import resolve, simplified
from ..tables.readers.read_options import ReadOptions
from ..tables.selection.rows import Selection
from ..tables.table import Table
from .words import STOP_WORDS, split_words

_OPENING = 90


@dataclass(frozen=True)
class DocumentColumns:
    """Which columns make a document and its label, and which of its words count."""

    text: tuple[str, ...]
    label: str | None
    keep_stop_words: bool

    def text_among(self, names: Sequence[str], role: str = "`text`") -> list[str]:
        return [resolve(name, names, role) for name in self.text]


@dataclass(frozen=True)
class Documents:
    words: list[list[str]]
    openings: list[str]
    """The first letters of each document, to show."""
    labels: list[str | None] | None
    description: dict[str, Any]
    """The table, as result.json describes it."""


def options_for_documents(
    reading: ReadOptions, columns: DocumentColumns, tables: Sequence[Any]
) -> list[ReadOptions]:
    """Each table's options. In a text file, the documents are read as words even if they look like numbers."""
    return [
        replace(options, text=columns.text) if is_text(table) else options
        for options, table in zip(options_for_each(reading, tables), tables, strict=True)
    ]


def read_documents(given: Any, columns: DocumentColumns, options: ReadOptions, run: Run) -> Documents:
    def check_names(names: Sequence[str]) -> None:
        texts = columns.text_among(names)
        if columns.label and resolve(columns.label, names, "`label`") in texts:
            raise InputError("`label` is also in `text`, so each document would hold its own answer")

    documents = _documents(read_table(given, options, run, check_names, "documents.zarr"), given, columns)
    if documents.labels is not None and not any(documents.labels):
        raise InputError(f"`label`: the column {columns.label!r} is empty")
    return documents


def read_queries(given: Any, columns: DocumentColumns, options: ReadOptions, run: Run) -> Documents:
    def check_names(names: Sequence[str]) -> None:
        columns.text_among(names, "`text`, in `queries`")

    return _documents(read_table(given, options, run, check_names, "queries.zarr"), given, columns)


def _documents(table: Table, given: Any, columns: DocumentColumns) -> Documents:
    if not table.rows:
        raise InputError("The table has no rows.")
    names = table.names
    parts = [_strings(table, name) for name in columns.text_among(names)]
    texts = [" ".join(filter(None, row)) for row in zip(*parts, strict=True)]
    stop_words = frozenset() if columns.keep_stop_words else STOP_WORDS
    labels = None
    if columns.label and simplified(columns.label) in map(simplified, names):
        labels = [each or None for each in _strings(table, resolve(columns.label, names, "`label`"))]
    return Documents(
        [list(map(intern, split_words(text, stop_words))) for text in texts],
        [text if len(text) <= _OPENING else f"{text[:_OPENING]}…" for text in texts],
        labels,
        describe_input(given, Selection.whole(table)),
    )


def _strings(table: Table, name: str) -> list[str | None]:
    array = collect("reading documents", Rows(Executor(), Selection.whole(table).columns([name])))[name]
    # NaN is a missing number, and alone differs from itself.
    return [
        text if value == value else None
        for value, text in zip(array.to_pylist(), array.cast(pa.large_string()).to_pylist(), strict=True)
    ]
