"""PostgreSQL's connections, types and errors."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import pyarrow as pa
import pyarrow.compute as pc

from ....files.database_urls import DatabaseUrl
from ..notations import cast_or_none
from ..streams import gathered
from .session import Session

_SECONDS_TO_CONNECT = "30"
_PASSING_STATES = "08", "40", "53", "55P03", "57"
"""A lost connection, a conflict, a lack of resources, a lock, or a server that is stopping."""
_REFUSAL = re.compile(
    r"authentication|no password|does not exist|pg_hba|not permitted|permission denied|invalid|certificate"
    r"|does not support SSL",
    re.I,
)
_CASTS = {
    "money": "numeric",
    "bpchar": "text",
    "oid": "int8",
    "_numeric": "float8[]",
    "_money": "numeric[]::float8[]",
}
_DECIMAL_DIGITS = 76


def connect(url: DatabaseUrl) -> Any:
    from adbc_driver_postgresql import dbapi

    timeout = os.environ.get("PGCONNECT_TIMEOUT") or _SECONDS_TO_CONNECT
    settings = {"connect_timeout": timeout, "fallback_application_name": "otdist", **url.settings}
    # Escaped here, since libpq repeats in its error whatever it cannot decode.
    return dbapi.connect(f"postgresql://{url.address}?{urlencode(settings, quote_via=quote)}")


def is_refusal(error: Exception) -> bool:
    """Whether a connection failed for a reason that the user must put right. libpq gives only words."""
    return bool(_REFUSAL.search(str(error)))


class PostgresqlSession(Session):
    def __init__(self, connection: Any, url: DatabaseUrl) -> None:
        super().__init__(connection, url)
        self._bound = 0
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            # Otherwise a scan may begin wherever another has got to, and rows would change their numbers.
            cursor.execute("SET LOCAL synchronize_seqscans = off")

    def bind(self, value: str | int, type: str) -> str:
        """Through a setting, since the driver holds the whole answer in memory if the query itself has parameters."""
        self._bound += 1
        name = f"otdist.value{self._bound}"
        with self._connection.cursor() as cursor:
            cursor.execute("SELECT set_config($1, $2, true)", (name, str(value)))
            cursor.fetchall()
        return f"current_setting('{name}')::{type}"

    def tables(self, condition: str = "TRUE", order: Sequence[str] = ()) -> Iterator[pa.Table]:
        what = ", ".join(_readable(self.column(at), each) for at, each in enumerate(self.schema))
        for table in gathered(self._batches(self._select(what, condition, order))):
            columns = [
                _numbers(each) if _type_name(each.type) == "numeric" else each for each in table.columns
            ]
            yield pa.table(columns, names=self.schema.names)

    def any_value(self, column: str, condition: str) -> pa.Scalar | None:
        found = super().any_value(column, condition)
        return (
            found.value.cast(pa.float64())
            if found is not None and _type_name(found.type) == "numeric"
            else found
        )

    def is_outage(self, error: Exception) -> bool:
        if (getattr(error, "sqlstate", None) or "").startswith(_PASSING_STATES):
            return True
        # An error amid the rows has no code.
        if re.search(r"canceling statement|conflict with recovery", str(error)):
            return True
        with suppress(Exception):
            self._connection.rollback()
            self._answer("SELECT 1")
            return False
        return True


def _type_name(arrow: pa.DataType) -> str | None:
    """Of a type that the driver hands on without converting it."""
    return arrow.type_name if isinstance(arrow, pa.OpaqueType) else None


def _readable(column: str, field: pa.Field) -> str:
    """The driver gives money in cents, an infinite time as some finite one, and enums or addresses as raw bytes."""
    if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    if pa.types.is_time(field.type):
        # Arrow has no 24:00, and would refuse the whole table for it.
        return f"CASE {column} WHEN '24:00' THEN '23:59:59.999999' ELSE {column} END"
    declared = (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()
    # The members of a composite type would have those faults too.
    is_text = pa.types.is_struct(field.type) or _type_name(field.type) not in (None, "numeric")
    cast = _CASTS.get(declared, "text" if is_text else None)
    return f"{column}::{cast}" if cast else column


def _numbers(numerics: pa.ChunkedArray) -> pa.Array:
    """They come as text. Whole numbers keep every digit, and others become their nearest floats."""
    text = numerics.combine_chunks().storage
    # Arrow's cast to a decimal overflows without an error.
    is_too_long = pc.greater(pc.binary_length(text), _DECIMAL_DIGITS).true_count
    if is_too_long or pc.match_substring(text, ".").true_count:
        return text.cast(pa.float64())
    text = pc.if_else(pc.equal(text, "nan"), None, text)
    readings = (
        cast_or_none(text, each) for each in (pa.int64(), pa.decimal256(_DECIMAL_DIGITS), pa.float64())
    )
    return next(each for each in readings if each is not None)
