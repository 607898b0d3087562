"""SQLite's files, in which a value has a type and a column has none."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ....errors import InputError, InputWarning, UnavailableError
from ....files.database_urls import DatabaseUrl
from ..streams import gathered
from .session import Session

_INTEGER, _REAL, _TEXT, _BLOB = 1, 2, 4, 8
_EXAMPLES = {"INTEGER": "0", "REAL": "0.5", "TEXT": "'a'", "BLOB": "x'00'"}


def connect(url: DatabaseUrl) -> Any:
    from adbc_driver_sqlite import dbapi

    if url.settings:
        raise InputError(f"An SQLite URL takes only `table=` or `query=`, not {next(iter(url.settings))!r}.")
    # After three slashes, SQLAlchemy means a relative path and other libraries an absolute one.
    address = unquote(url.address)
    paths = address.removeprefix("/"), address
    if not (path := next(filter(os.path.isfile, paths), None)):
        raise UnavailableError(f"There is no SQLite file {paths[0]}.")
    return dbapi.connect(f"{Path(path).absolute().as_uri()}?mode=ro")


class SqliteSession(Session):
    def __init__(self, connection: Any, url: DatabaseUrl) -> None:
        super().__init__(connection, url)
        self._values: list[str | int] = []

    def bind(self, value: str | int, type: str) -> str:
        self._values.append(value)
        return f"?{len(self._values)} /* otdist */"

    def _arguments(self, sql: str) -> Sequence[Any] | None:
        return self._values[: max(map(int, re.findall(r"\?(\d+) /\* otdist \*/", sql)), default=0)] or None

    def tables(self, condition: str = "TRUE", order: Sequence[str] = ()) -> Iterator[pa.Table]:
        """The driver takes its types from the first rows. So a first row shows it the types that all rows have."""
        columns = list(map(self.column, range(len(self.schema))))
        found = self._answer(self._select(", ".join(map(_types_in, columns)), condition))
        types, values = zip(*map(_readable, columns, found.columns, self.schema.names), strict=True)
        first = ", ".join(map(_EXAMPLES.__getitem__, types))
        rows = self._select(", ".join(values), condition, order)
        # With a limit, SQLite keeps the order of a subquery.
        batches = self._batches(f"SELECT {first} UNION ALL SELECT * FROM ({rows} LIMIT -1)")
        for table in gathered(batch[at == 0 :] for at, batch in enumerate(batches)):
            for name, column in zip(self.schema.names, table.columns, strict=True):
                _check_text(name, column)
            yield table.rename_columns(self.schema.names)

    def is_outage(self, error: Exception) -> bool:
        return "database is locked" in str(error)


def _check_text(name: str, values: pa.ChunkedArray) -> None:
    """SQLite keeps any bytes as text, and its driver hands them on unchecked."""
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError(
            f"Column {name!r} holds text that is not UTF-8. Leave it out in a query, or select hex() of it."
        ) from None


def _types_in(column: str) -> str:
    """SQL for the sum of the flags of the types that a column has. Empty text does not count."""
    text = f"CASE {column} WHEN '' THEN 0 ELSE {_TEXT} END"
    flag = f"WHEN 'integer' THEN {_INTEGER} WHEN 'real' THEN {_REAL} WHEN 'text' THEN {text} WHEN 'blob' THEN {_BLOB}"
    return f"sum(DISTINCT CASE typeof({column}) {flag} END)"


def _readable(column: str, flags: pa.ChunkedArray, name: str) -> tuple[str, str]:
    """The one type that holds a column's values, and SQL for them in that type."""
    found = flags[0].as_py() or 0
    if found and found < _TEXT:
        # SQLite's own import of CSV leaves empty text for a missing number.
        type = "REAL" if found & _REAL else "INTEGER"
        return type, f"CAST(nullif({column}, '') AS {type})"
    if found & (_INTEGER | _REAL):
        message = f"Column {name!r} holds both numbers and text, and is read as words. Cast it in a query."
        warnings.warn(message, InputWarning, stacklevel=2)
    type = "BLOB" if found & _BLOB else "TEXT"
    return type, f"CAST({column} AS {type})"
