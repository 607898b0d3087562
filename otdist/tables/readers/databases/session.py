"""One read-only transaction on a table or a query. Names are quoted, and values are bound."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from ....errors import InputError
from ....files.database_urls import DatabaseUrl

_NAME = r'"(?:[^"]|"")+"|[^."][^.]*'


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def rows_named(url: DatabaseUrl) -> str:
    """The query that gives the rows of the URL's table, or its own."""
    if "\0" in (url.table or url.query or ""):
        raise InputError("A table's name or a query cannot hold a NUL character.")
    if url.query:
        # On lines of its own, since it may end in a comment.
        return f"\n{url.query.strip().rstrip(';')}\n"
    if not (found := re.fullmatch(rf"(?:({_NAME})\.)?({_NAME})", url.table or "")):
        raise InputError(
            f'Write a table as NAME or SCHEMA.NAME, and a name with dots in "quotes", not {url.table!r}.'
        )
    names = (each if each.startswith('"') else quoted(each) for each in found.groups() if each)
    return f"SELECT * FROM {'.'.join(names)}"


class Session(ABC):
    """Conditions name the columns by `column`, and their values by `bind`."""

    def __init__(self, connection: Any, url: DatabaseUrl) -> None:
        self._connection = connection
        self._rows = rows_named(url)

    @abstractmethod
    def bind(self, value: str | int, type: str) -> str:
        """SQL that stands for a value, of PostgreSQL's `type`, until the session ends."""

    @abstractmethod
    def tables(self, condition: str = "TRUE", order: Sequence[str] = ()) -> Iterator[pa.Table]:
        """The rows that meet the condition, some at a time."""

    @abstractmethod
    def is_outage(self, error: Exception) -> bool:
        """Whether another try may succeed."""

    def _arguments(self, sql: str) -> Sequence[Any] | None:
        return None

    def _batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, self._arguments(sql))
            yield from cursor.fetch_record_batch()

    def _answer(self, sql: str) -> pa.Table:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, self._arguments(sql))
            return cursor.fetch_arrow_table()

    @cached_property
    def schema(self) -> pa.Schema:
        """With the driver's own types."""
        return self._answer(f"SELECT * FROM ({self._rows}) AS source LIMIT 0").schema

    def column(self, place: int) -> str:
        """By number, since a query's names may repeat."""
        return f"c{place}"

    def _select(self, what: str, condition: str, order: Sequence[str] = ()) -> str:
        columns = ", ".join(map(self.column, range(len(self.schema))))
        ordered = f" ORDER BY {', '.join(f'otdist_rows.{each}' for each in order)}" if order else ""
        rows = f"WITH otdist_rows({columns}) AS ({self._rows})"
        return f"{rows} SELECT {what} FROM otdist_rows WHERE {condition}{ordered}"

    def any_value(self, column: str, condition: str) -> pa.Scalar | None:
        """Its value in some row that meets the condition, if there is one."""
        found = self._answer(f"{self._select(column, condition)} LIMIT 1")
        return found[0][0] if len(found) else None
