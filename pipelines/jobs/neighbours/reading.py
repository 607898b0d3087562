"""The documents of a table, as words and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from sys import intern
from typing import Any

import pyarrow as pa

from otdist.errors import InputError
from otdist.execution import Executor, Rows, collect
from otdist.jobs import describe_input, is_text, options_for_each, read_table
from otdist.tables import ReadOptions, Selection, Table, resolve, simplified
from otdist.text import STOP_WORDS, WordVectors, load_vectors, split_words

from ...runtime.run import HostedRun
from .settings import NeighboursSettings

_OPENING = 90


@dataclass(frozen=True)
class Documents:
    words: list[list[str]]
    openings: list[str]
    labels: list[str | None] | None
    description: dict[str, Any]


def read_options(settings: NeighboursSettings) -> list[ReadOptions]:
    """For the documents, and for the queries if there are any. --text also names the columns of a store."""
    urls = list(filter(None, [settings.tables[0], settings.queries]))
    options = options_for_each(settings.read_options(), urls)
    return [each if is_text(url) else replace(each, text=()) for each, url in zip(options, urls, strict=True)]


def read_documents(settings: NeighboursSettings, run: HostedRun) -> Documents:
    def check_names(names: Sequence[str]) -> None:
        texts = _text_columns(settings, names)
        if settings.label and resolve(settings.label, names, "--label") in texts:
            raise InputError("--label is also in --text, so each document would hold its own answer")

    table = read_table(settings.tables, read_options(settings)[0], run, check_names, "documents.zarr")
    documents = _documents(table, settings.tables, settings)
    if documents.labels is not None and not any(documents.labels):
        raise InputError(f"--label: the column {settings.label!r} is empty")
    return documents


def read_queries(url: str, settings: NeighboursSettings, run: HostedRun) -> Documents:
    def check_names(names: Sequence[str]) -> None:
        _text_columns(settings, names, "--text, in --queries")

    table = read_table([url], read_options(settings)[1], run, check_names, "queries.zarr")
    return _documents(table, [url], settings)


def read_vectors(source: str, *sides: Documents) -> WordVectors:
    return load_vectors(source, {word for side in sides for words in side.words for word in words})


def _text_columns(settings: NeighboursSettings, names: Sequence[str], flag: str = "--text") -> list[str]:
    return [resolve(name, names, flag) for name in settings.text]


def _documents(table: Table, urls: Sequence[str], settings: NeighboursSettings) -> Documents:
    names = [column.name for column in table.columns]
    columns = [_strings(table, name) for name in _text_columns(settings, names)]
    texts = [" ".join(filter(None, parts)) for parts in zip(*columns, strict=True)]
    stop_words = frozenset() if settings.keep_stop_words else STOP_WORDS
    labels = None
    if settings.label and simplified(settings.label) in map(simplified, names):
        labels = [each or None for each in _strings(table, resolve(settings.label, names, "--label"))]
    return Documents(
        [list(map(intern, split_words(text, stop_words))) for text in texts],
        [text if len(text) <= _OPENING else f"{text[:_OPENING]}…" for text in texts],
        labels,
        describe_input(urls, Selection.whole(table)),
    )


def _strings(table: Table, name: str) -> list[str | None]:
    array = collect("reading documents", Rows(Executor(), Selection.whole(table).columns([name])))[name]
    # NaN is a missing number, and alone differs from itself.
    return [
        text if value == value else None
        for value, text in zip(array.to_pylist(), array.cast(pa.large_string()).to_pylist(), strict=True)
    ]
