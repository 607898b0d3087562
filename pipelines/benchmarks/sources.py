"""Whole commands on Delta, Iceberg and PostgreSQL, beside plain Parquet and the driver's own fetch."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from .commands import Cost, fresh_cost, orders
from .measure import Bench, Figure, Kind, timed
from .postgres import server_programs, temporary_server

# A process of its own, as the command is. It keeps no rows.
_FETCH = """
import sys
from adbc_driver_postgresql import dbapi
with dbapi.connect(sys.stdin.read()) as connection, connection.cursor() as cursor:
    cursor.execute("SELECT * FROM orders")
    sum(map(len, cursor.fetch_record_batch()))
"""


def sources(bench: Bench) -> Iterator[Figure]:
    yield from _lakes(bench)
    if programs := server_programs():
        with temporary_server(programs) as url:
            yield from _postgresql(bench, url)


def _lakes(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(20_000, 10_000_000)
    copies = [
        _copies(orders(rows, seed), bench.scratch, name) for seed, name in enumerate(("before", "after"))
    ]
    runs: dict[str, list[Cost]] = {format: [] for format in copies[0]}
    # In turn, so that a slow spell of the machine falls on all alike. The first round compiles the kernels.
    for _ in range(1 + bench.sized(1, 3)):
        for format, own in runs.items():
            own.append(fresh_cost(bench.scratch / "run", "distance", *(each[format] for each in copies)))
    costs = {format: Cost(*map(median, zip(*own[1:], strict=True))) for format, own in runs.items()}
    case = f"distance, 2 x {rows:,} rows of 18 mixed columns"
    plain = costs.pop("Parquet")
    yield Figure(case, "Parquet: seconds", plain.seconds, Kind.TIME)
    for format, cost in costs.items():
        yield Figure(
            case, f"{format}: time over Parquet's", cost.seconds / plain.seconds, Kind.OVERHEAD, at_most=1.2
        )
        yield Figure(
            case, f"{format}: CPU time over Parquet's", cost.cpu_seconds / plain.cpu_seconds, Kind.CONTEXT
        )


def _copies(table: pa.Table, folder: Path, name: str) -> dict[str, str]:
    """The rows in each format, as its own library writes them by default."""
    from deltalake import write_deltalake
    from pyiceberg.catalog.sql import SqlCatalog

    pq.write_table(table, parquet := folder / f"{name}.parquet")
    write_deltalake(delta := folder / name, table)
    with SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri()) as catalog:
        catalog.create_namespace_if_not_exists("lake")
        iceberg = catalog.create_table(f"lake.{name}", table.schema)
        iceberg.append(table)
    return {"Parquet": str(parquet), "Delta": str(delta), "Iceberg": iceberg.metadata_location}


def _postgresql(bench: Bench, url: str) -> Iterator[Figure]:
    from adbc_driver_postgresql import dbapi

    rows = bench.sized(20_000, 5_000_000)
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("orders", orders(rows, 0))
        # Otherwise the first reader would do this work, and the others meet it in the background.
        cursor.execute("VACUUM (FREEZE, ANALYZE) orders")
    runs = [
        (
            timed(lambda: subprocess.run([sys.executable, "-c", _FETCH], input=url, text=True, check=True))[
                0
            ],
            fresh_cost(bench.scratch / "run", "ingest", f"{url}?table=orders").seconds,
        )
        for _ in range(1 + bench.sized(1, 3))
    ]
    fetching, ingesting = map(median, zip(*runs[1:], strict=True))
    case = f"ingest, {rows:,} rows of 18 mixed columns from PostgreSQL"
    yield Figure(case, "seconds for ADBC to fetch them", fetching, Kind.TIME)
    yield Figure(case, "time over ADBC's", ingesting / fetching, Kind.OVERHEAD, at_most=1.5)
