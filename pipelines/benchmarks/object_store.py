"""How many requests the jobs make of an object store. At some 30 ms each, they decide a small job's time."""

import io
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from moto.server import DomainDispatcherApplication, create_backend_app
from s3fs import S3FileSystem
from werkzeug.serving import make_server

from .commands import orders
from .measure import Bench, Figure, Kind
from .processes import watch


def requests(bench: Bench) -> Iterator[Figure]:
    store = DomainDispatcherApplication(create_backend_app)
    seen: list[str] = []

    def counting(request: Any, respond: Any) -> Any:
        seen.append(request["REQUEST_METHOD"])
        return store(request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counting, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # This process ends with the suite, and so do these settings. None of the user's own may lead to a real bucket.
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "FSSPEC_CONFIG_DIR"), os.devnull),
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.port}",
        AWS_EC2_METADATA_DISABLED="true",
    )
    files = S3FileSystem(
        endpoint_url=os.environ["AWS_ENDPOINT_URL"], key="benchmark", secret="benchmark", anon=False
    )
    files.mkdir("benchmark")

    def put(name: str, table: pa.Table) -> str:
        pq.write_table(table, content := io.BytesIO())
        files.pipe_file(f"benchmark/{name}", content.getvalue())
        return f"s3://benchmark/{name}"

    def counted(case: str, most: int, job: str, *arguments: str) -> Figure:
        seen.clear()
        watch(job, "otdist_pipelines", job, *arguments, "--no-flow", "--out", f"s3://benchmark/{job}")
        return Figure(case, "requests", len(seen), Kind.COUNT, at_most=most)

    days, rows = bench.sized((2, 1000), (60, 150_000))
    lake = orders(2000 * days, 0)
    for day in range(days):
        for part in range(4):
            put(
                f"lake/day={np.datetime64('2026-01-01') + day}/{part}.parquet",
                lake[4 * day + part :: 4 * days].drop_columns("time"),
            )
    monitor = "monitor", "s3://benchmark/lake", "--time", "day", "--false-alarms", "1e-6"
    yield counted(f"monitor of {4 * days} files, first run", 1000, *monitor)
    yield counted(f"monitor of {4 * days} files, with nothing new", 60, *monitor)
    tables = [put(f"{seed}.parquet", orders(rows, seed)) for seed in range(2)]
    yield counted(f"distance, two files of {rows:,} rows", 80, "distance", *tables)
