"""Real PostgreSQL and SQLite databases, and Arrow streams."""

import datetime as dt
import pickle
from urllib.parse import quote, urlencode

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from made_tables import rows_in

import otdist
from otdist.errors import InputError, InputWarning
from otdist.files import Location
from otdist.tables import find_inputs
from otdist.tables.readers import streams
from otdist.tables.readers.databases.session import Session
from otdist_pipelines.scheduling.schedules import settings_at

START = np.datetime64("2025-03-01", "us")


def days(first, last, rows=60):
    rng = np.random.default_rng(first)
    at = START + (np.arange(first * rows, last * rows) * (86_400 // rows)).astype("m8[s]")
    return pa.table({"at": at, "fare": rng.normal(20, 2, len(at)), "zone": rng.choice(["a", "b"], len(at))})


@pytest.fixture
def fetched(monkeypatch):
    """The sizes of the batches that the drivers have delivered."""
    sizes, batches = [], Session._batches
    monkeypatch.setattr(Session, "_batches", lambda *own: (sizes.append(len(b)) or b for b in batches(*own)))
    return sizes


def test_a_table_gives_the_store_that_its_rows_give(database, tmp_path, client, monkeypatch):
    monkeypatch.setattr(streams, "_BYTES_A_FILE", 2**12)
    database.run(rides=(rows := days(0, 50).drop_columns("at")))
    store = otdist.ingest(f"{database.url}?table=rides", tmp_path / "t.zarr", client=client)
    assert store.fingerprint == otdist.ingest(rows, tmp_path / "frame.zarr").fingerprint
    assert not list((tmp_path / "t.zarr").rglob("*.arrow"))
    assert not (tmp_path / "t.zarr").stat().st_mode & 0o077
    assert (
        otdist.sliced_wasserstein(f"{database.url}?query=SELECT fare FROM rides", rows.select([0])).value == 0
    )


def test_names_and_queries_stay_as_they_were_typed(database):
    name = 'Odd"; DROP TABLE t; --'
    database.run(
        "CREATE TABLE t AS SELECT 1 AS v", 'CREATE TABLE "Odd""; DROP TABLE t; --" AS SELECT 2 AS "a ""b"'
    )
    assert rows_in(f"{database.url}?table={quote(name)}") == {'a "b': [2]}
    query = "SELECT v + 1 AS v, '%41 & #?' AS w FROM t -- a remark"
    for ending in f"query={query}", urlencode({"query": query}):
        assert rows_in(f"{database.url}?{ending}") == {"v": [2], "w": ["%41 & #?"]}
    for ending in (
        "query=DELETE FROM t RETURNING v",
        "query=SELECT 1; DROP TABLE t",
        "table=none",
        "table=a.b.c",
        "table=none&table=t",
    ):
        with pytest.raises(InputError):
            rows_in(f"{database.url}?{ending}")
    with pytest.raises(InputError, match="has no rows"):
        rows_in(f"{database.url}?query=SELECT v FROM t WHERE v > 5;")
    with pytest.raises(InputError, match=r"\?table=NAME"):
        rows_in(database.url)
    assert database.run("SELECT v FROM t") == [(1,)]


def test_postgresqls_types_keep_their_meaning(postgres):
    values = {
        "0.1::numeric(9, 2)": 0.1,
        "9007199254740993::numeric": 2**53 + 1,
        "123456789012345678901234::numeric": "123456789012345678901234",
        "1e100::numeric": 1e100,
        "12.5::money": 12.5,
        "ARRAY[12.5::money]": [12.5],
        "ROW(1, 'sad')::pair": "(1,sad)",
        "'infinity'::timestamptz": None,
        "'-infinity'::date": None,
        "'2025-01-02'::date": dt.date(2025, 1, 2),
        "'24:00'::time": dt.time.max,
        "'00:00'::time": dt.time.min,
        "'90 minutes'::interval": 5400,
        "'sad'::mood": "sad",
        "'ab'::char(4)": "ab",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        "'00000000-0000-0000-0000-00000000000a'::uuid": "00000000-0000-0000-0000-00000000000a",
        "ARRAY[1.5, 2]": [1.5, 2],
    }
    columns = ", ".join(f"{each} AS c{at}" for at, each in enumerate(values))
    postgres.run(
        "CREATE TYPE mood AS ENUM ('sad')",
        "CREATE TYPE pair AS (n int, m mood)",
        "CREATE SCHEMA s",
        f'CREATE TABLE s."a.b" AS SELECT {columns}',
    )
    assert [each for (each,) in rows_in(f'{postgres.url}?table=s."a.b"').values()] == list(values.values())


def test_sqlite_text_that_is_not_utf8_is_refused_by_its_column(sqlite):
    sqlite.run("CREATE TABLE t AS SELECT 1 AS n, CAST(x'e941' AS TEXT) AS city")
    with pytest.raises(InputError, match="'city' holds text that is not UTF-8"):
        rows_in(f"{sqlite.url}?table=t")


def test_a_query_cannot_write(postgres):
    postgres.run("CREATE SEQUENCE counter")
    with pytest.raises(InputError, match="read-only transaction"):
        rows_in(f"{postgres.url}?query=SELECT nextval('counter')")


def test_a_late_row_of_sqlite_decides_its_columns_type(sqlite):
    many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)"
    sqlite.run("CREATE TABLE t(a, b, c)", f"{many} INSERT INTO t SELECT 1, NULL, 7 FROM n")
    sqlite.run("INSERT INTO t VALUES (0.75, 'x', 'seven'), ('', NULL, 7)")
    with pytest.warns(InputWarning, match="'c' holds both numbers and text"):
        rows = rows_in(f"{sqlite.url}?table=t")
    assert [each[-3:] for each in rows.values()] == [[1, 0.75, None], [None, "x", None], ["7", "seven", "7"]]
    with pytest.raises(InputError, match=r"sqlite:///.*\?table=NAME"):
        rows_in(sqlite.path)
    with pytest.raises(InputError, match="no SQLite file"):
        rows_in(f"{sqlite.url}-none?table=t")


def test_a_lost_connection_may_be_retried_and_leaves_the_old_store(postgres, tmp_path):
    postgres.run(t=days(0, 1))
    before = otdist.ingest(f"{postgres.url}?table=t", tmp_path / "t.zarr").fingerprint
    rows = "FROM generate_series(1, 200000) AS i"
    lost = "CASE WHEN i = 150000 THEN pg_terminate_backend(pg_backend_pid()) END"
    for value, failure in (lost, ConnectionError), ("1 / (i - 150000)", InputError):
        with pytest.raises(failure, match="Cannot read postgresql://otdist@"):
            otdist.ingest(
                f"{postgres.url}?query=SELECT i, {value} AS v {rows}", tmp_path / "t.zarr", overwrite=True
            )
        assert otdist.open_store(tmp_path / "t.zarr").fingerprint == before
    assert not list(tmp_path.rglob("*.arrow"))


def test_any_password_works_and_none_is_shown_or_sent(postgres):
    password = "hun/ter@2 %zz?#&"
    user = f"u{postgres.url[-8:]}"
    postgres.run(f"CREATE ROLE {user} LOGIN PASSWORD '{password}'")
    address = postgres.url.partition("@")[2]
    typed = f"postgresql://{user}:{password}@{address}?query=SELECT 'a@b' AS v"
    for url in typed, f"postgresql://{user}@{address}?password={quote(password)}&query=SELECT 'a@b' AS v":
        assert rows_in(url) == {"v": ["a@b"]}
        assert str(Location(url)) == typed.replace(f":{password}", "")
        assert b"ter" not in pickle.dumps(find_inputs([url]))
    with pytest.raises(InputError, match="password authentication failed") as refusal:
        rows_in(typed.replace("hun", "wrong"))
    assert "ter@2" not in str(refusal.value)


def test_a_schedule_refuses_any_password_and_keeps_a_query():
    url = "postgresql://me@127.0.0.1/db?query=SELECT 'https://a:b@c?d=e' AS v WHERE day = '{date}'"
    moment = dt.datetime(2025, 1, 2)
    settings = settings_at("ingest", {"tables": url, "out": "t.zarr"}, moment)
    assert settings.tables == (url.replace("{date}", "2025-01-02"),)
    for password in "hunter2", 'hun "ter" 2':
        with pytest.raises(InputError, match="give credentials in the environment"):
            settings_at("ingest", {"tables": url.replace("me@", f"me:{password}@"), "out": "t.zarr"}, moment)


def test_another_database_is_refused_with_a_way_round():
    with pytest.raises(InputError, match=r"mysql://127.0.0.1/db: otdist connects to .* Arrow stream"):
        rows_in("mysql://me:hunter2@127.0.0.1/db?table=t")


def test_bound_values_leave_the_rows_streaming(postgres, fetched):
    (found,) = find_inputs(
        [f"{postgres.url}?query=SELECT i, repeat('x', 1000) FROM generate_series(1, 40000) i"]
    )
    with found.database.session() as session:
        assert sum(map(len, session.tables(f"c0 > {session.bind(10, 'int8')}"))) == 39_990
    assert max(fetched) < 20_000


def test_the_monitor_asks_for_recent_periods_and_gives_a_fresh_runs_verdicts(database, fetched, tmp_path):
    url = f"{database.url}?table=rides"
    database.run(rides=days(0, 40))
    otdist.monitor(url, time="at", out=tmp_path / "run")
    faulty = days(40, 41)
    database.run(rides=pa.concat_tables([faulty.set_column(1, "fare", [np.full(60, 99.0)]), days(36, 37, 2)]))
    fetched.clear()
    nightly = otdist.monitor(url, time="at", out=tmp_path / "run")
    assert sum(fetched) <= 10 * 60 + 3
    assert nightly.alarm
    assert nightly.periods == otdist.monitor(url, time="at").periods
    assert [each.rows for each in nightly.periods] == [60] * 36 + [62] + [60] * 4
    assert set(nightly.examples["fare"].to_pylist()) == {99}

    database.run(rides=days(3, 4, 1))
    assert otdist.monitor(url, time="at", out=tmp_path / "run").periods[3].rows == 60
    assert otdist.monitor(url, time="at", out=tmp_path / "run", overwrite=True).periods[3].rows == 61
    assert otdist.monitor(url, time="at", out=tmp_path / "run", exclude="zone").to_dict()["parts_read"] == 41

    database.run("DELETE FROM rides")
    emptied = otdist.monitor(url, time="at", out=tmp_path / "run", exclude="zone")
    assert (emptied.periods[0].rows, emptied.periods[-1].findings[0].sentence) == (
        60,
        "The table has no rows any more.",
    )


@pytest.mark.parametrize(
    ("times", "names"),
    [
        ("at AT TIME ZONE 'UTC' AS t", "t"),
        ("at::date AS t", "t"),
        ("at::text AS t", "t"),
        ("extract(epoch FROM at) AS t", "t"),
        ("(extract(epoch FROM at) * 1000)::int8 AS t", "t"),
        ("to_char(at, 'YYYYMMDD')::int AS t", "t"),
        ("to_char(at, 'YYYYMMDDHH24MISS')::int8 AS t", "t"),
        (
            "extract(year FROM at)::int y, extract(month FROM at)::int m, extract(day FROM at)::int d",
            ["y", "m", "d"],
        ),
    ],
)
def test_every_kind_of_time_is_asked_for_rightly(postgres, fetched, tmp_path, times, names):
    def rows(**options):
        url = f"{postgres.url}?query=SELECT {times}, fare FROM rides"
        return [
            each.rows for each in otdist.monitor(url, time=names, timezone="Asia/Tokyo", **options).periods
        ]

    postgres.run(rides=days(0, 35, 24))
    rows(out=tmp_path)
    postgres.run(rides=days(35, 37, 24))
    fetched.clear()
    nightly = rows(out=tmp_path)
    assert sum(fetched) <= 12 * 24
    assert nightly == rows()


def test_a_stream_gives_its_tables_answers(tmp_path, client):
    first, second = days(0, 20), days(20, 40)
    relation = duckdb.from_arrow(first)
    found = otdist.compare(relation, second.to_reader(100), exclude="at", client=client)
    assert found.distance == otdist.compare(first, second, exclude="at").distance
    assert otdist.monitor(relation, time="at").periods == otdist.monitor(first, time="at").periods
    assert otdist.sliced_wasserstein(relation.select("fare"), first.select(["fare"])).value == 0
    words = [pa.record_batch({"w": pa.array(each).dictionary_encode()}) for each in (["b"], ["a", "b"])]
    reader = pa.RecordBatchReader.from_batches(words[0].schema, words)
    assert rows_in(otdist.ingest(reader, tmp_path / "t.zarr")) == {"w": ["b", "a", "b"]}
    with pytest.raises(InputError, match="read once"):
        otdist.ingest(reader, tmp_path / "again.zarr")
