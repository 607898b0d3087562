import os
import sqlite3
import uuid
from contextlib import closing

import pytest
from adbc_driver_postgresql import dbapi

from otdist_pipelines.benchmarks.postgres import server_programs, temporary_server


@pytest.fixture(scope="session")
def postgres_server():
    if not (programs := server_programs()):
        (pytest.fail if os.environ.get("OTDIST_TESTS_NEED_POSTGRESQL") else pytest.skip)(
            "PostgreSQL's server is not installed: no initdb"
        )
    with temporary_server(programs) as url:
        yield url


class Postgres:
    """A database of a test's own."""

    def __init__(self, server):
        self.url = server
        self.run(f"CREATE DATABASE {(name := 'd' + uuid.uuid4().hex)}")
        self.url = f"{server.rpartition('/')[0]}/{name}"

    def run(self, *statements, **tables):
        """Then append to these tables. Returns the last statement's rows."""
        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            found = None
            for each in statements:
                cursor.execute(each)
                found = cursor.fetchall() if each.startswith("SELECT") else None
            for name, rows in tables.items():
                cursor.adbc_ingest(name, rows, "create_append")
            return found


class Sqlite:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def run(self, *statements, **tables):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            found = [connection.execute(each).fetchall() for each in statements]
            for name, rows in tables.items():
                rows.to_pandas().to_sql(name, connection, if_exists="append", index=False)
        return found[-1] if found else None


@pytest.fixture
def postgres(postgres_server):
    return Postgres(postgres_server)


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "a b.db")


@pytest.fixture(params=["postgres", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)
