"""The parts of a database's URL. People paste passwords and queries into one without escaping them."""

import re
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from ..errors import InputError

DATABASE = re.compile(r"(postgres(?:ql)?|sqlite)(?:\+\w+)?://", re.IGNORECASE)
OTHER_DATABASE = re.compile(
    r"(jdbc:\w+|mysql|mariadb|mssql|oracle|snowflake|bigquery|redshift|clickhouse|trino|duckdb)(\+\w+)?://",
    re.IGNORECASE,
)

_ROWS = re.compile(r"[?&](table|query)=")
_SECRET_SETTING = re.compile(r"([?&])(?:ssl)?password=[^&]*(&?)", re.IGNORECASE)
# The password ends at the last @, unless that lies among the settings which follow a port and a database.
_USER = re.compile(r"([^:/?\[]*):(?!\d+/[^@?]*\?\w+=)(.*?)@(?=[^@]*$|[^@?]*\?\w+=)", re.DOTALL)


class DatabaseUrl(NamedTuple):
    """Its `repr` shows the password."""

    system: str
    """"postgresql" or "sqlite"."""
    address: str
    """What lies between the scheme and the settings, less the password."""
    settings: dict[str, str]
    """For the driver, with the password."""
    table: str | None
    query: str | None

    @classmethod
    def of(cls, url: str) -> "DatabaseUrl":
        scheme, rest, password = _split(url)
        typed = re.search(r"[?&]query=([^&]*\s.*)", rest, re.DOTALL)
        if typed and re.search(r"&(ssl)?password=\S*$", typed[1]):
            raise InputError("In a database's URL, `query=` must come last.")
        address, _, parameters = rest[: typed.start() if typed else None].partition("?")
        pairs = [each.partition("=") for each in parameters.split("&") if each]
        if sum(name in ("table", "query") for name, _, _ in pairs) + bool(typed) > 1:
            raise InputError("A database's URL takes one `table=` or one `query=`.")
        settings = {name: (unquote_plus if name == "query" else unquote)(value) for name, _, value in pairs}
        table, query = settings.pop("table", None), typed[1] if typed else settings.pop("query", None)
        if password:
            settings["password"] = unquote(password)
        system = "sqlite" if scheme.lower().startswith("sqlite") else "postgresql"
        return cls(system, address, settings, table, query)


def without_password(url: str) -> str:
    """The user, the table and the query stay, since they say which rows are meant."""
    scheme, rest, _ = _split(url)
    while _SECRET_SETTING.search(rest):
        rest = _SECRET_SETTING.sub(lambda found: found[1] if found[2] else "", rest)
    return scheme + rest


def _split(url: str) -> tuple[str, str, str]:
    """The scheme; the rest, without the password that follows the user's name; and that password."""
    scheme, separator, rest = url.partition("://")
    rows = _ROWS.search(rest)
    if user := _USER.match(rest[: rows.start() if rows else None]):
        return scheme + separator, f"{user[1]}@{rest[user.end() :]}", user[2]
    return scheme + separator, rest, ""
