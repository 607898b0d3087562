"""A table or a query in a database. Only the process that was given its URL connects to it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from .... import progress
from ....errors import EmptyTableError, InputError, UnavailableError
from ....files.database_urls import DatabaseUrl
from ....files.location import Location
from ..streams import write_parts
from . import postgresql, sqlite
from .session import Session


class Database:
    def __init__(self, given: Location) -> None:
        self.location = Location(str(given))
        """Without the password."""
        self._url = DatabaseUrl.of(given.url)
        if bool(self._url.table) == bool(self._url.query):
            raise InputError(
                f"Say which rows to read: end {self.location} with either ?table=NAME or ?query=SELECT ..."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """No task may carry the password."""
        return Database, (self.location,)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A failure that another try may mend is a `ConnectionError`, and any other is bad input."""
        is_sqlite = self._url.system == "sqlite"
        try:
            from adbc_driver_manager import Error

            try:
                connection = (sqlite if is_sqlite else postgresql).connect(self._url)
            except Error as error:
                kind = UnavailableError if is_sqlite or postgresql.is_refusal(error) else ConnectionError
                raise kind(f"Cannot connect to {self.location}: {_reason(error)}") from None
        except ImportError:
            raise InputError(
                f"{self.location} is a database. Install otdist with its `databases` extra."
            ) from None
        session = None
        try:
            session = (sqlite.SqliteSession if is_sqlite else postgresql.PostgresqlSession)(
                connection, self._url
            )
            yield session
        except (Error, pa.ArrowException, OSError) as error:
            # Arrow reports a failing stream as a bare OSError. One with a number is about this machine's own files.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            failure = ConnectionError if session is None or session.is_outage(error) else InputError
            raise failure(f"Cannot read {self.location}: {_reason(error)}") from None
        finally:
            with suppress(Error):
                connection.close()

    def names(self) -> list[str]:
        with self.session() as session:
            return session.schema.names

    def fetch(self, folder: Location, prefix: str = "") -> list[Location]:
        """Write all the rows to Arrow files."""
        with progress.stage("Fetching rows"), self.session() as session:
            files = write_parts(session.tables(), folder, prefix)
        if not files:
            raise EmptyTableError(f"{self.location} has no rows.")
        return files


def _reason(error: Exception) -> str:
    """The database's own words, without the query that otdist wrapped round the user's."""
    first = str(error).strip().partition("\n")[0]
    for start in "ERROR:", "FATAL:", "Failed to connect:", "Failed to prepare query:":
        first = first.rpartition(start)[2]
    return first.strip()
