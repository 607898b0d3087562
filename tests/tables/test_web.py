import io
import socket
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import numpy as np
import pandas as pd
import pytest
import zarr

import otdist
from otdist.errors import InputError, LocalWorkWarning
from otdist.files.location import Location
from otdist.rows.arrays import ZarrSource
from otdist.tables.ingesting import ingest


class Handler(BaseHTTPRequestHandler):
    """Serves one file for a number of requests, and then fails."""

    def do_HEAD(self):
        server, body = self.server, self.server.body
        server.answers -= 1
        status = 206 if self.headers["Range"] else 200
        if server.answers < 0:
            status, body = server.failure, b""
        elif span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            body = body[first : last + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *entry):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url, server.body = f"http://127.0.0.1:{server.server_port}", b""
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["t.csv?token=hunter2", "t.parquet", "t.npy"])
def test_an_outage_at_any_request_is_no_fault_of_the_input(name, server, tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3]})
    np.save(array := io.BytesIO(), frame.x)
    bodies = {"t.parquet": frame.to_parquet(), "t.npy": array.getvalue()}
    server.body, server.failure = bodies.get(name, b"x\n1\n2\n3\n"), 503
    for answers in count():
        server.answers = answers
        try:
            store = ingest(f"{server.url}/{name}", tmp_path / "t.zarr")
            break
        except ConnectionError as error:
            assert "503" in str(error) and "hunter2" not in str(error)
    assert answers and store.rows == 3


@pytest.mark.parametrize(
    "read",
    [
        lambda file: [file.read(3), file.seek(1), file.read(), file.tell()],
        lambda file: [file.readline(2), file.readline(100), file.readline(), *file],
        lambda file: [file.readinto(buffer := bytearray(5)), buffer],
        lambda file: list(io.TextIOWrapper(file, "ascii")),
    ],
)
def test_an_open_file_reads_as_any_other_and_reports_an_outage(read, server):
    server.body, server.answers, server.failure = b"first\nsecond\n\nlast", 100, 503
    place = Location(f"{server.url}/t.txt?token=hunter2")
    with place.fs.open(place.path) as file:
        assert read(file) == read(io.BytesIO(server.body))
    assert file.closed
    with pytest.raises(ConnectionError, match="503") as failure, place.fs.open(place.path) as file:
        server.answers = 0
        read(file)
    assert "hunter2" not in str(failure.value)


def test_a_server_that_is_down_is_an_outage(tmp_path):
    with socket.socket() as deaf, pytest.raises(ConnectionError, match="does not answer"):
        deaf.bind(("127.0.0.1", 0))
        ingest(f"http://127.0.0.1:{deaf.getsockname()[1]}/t.csv", tmp_path / "t.zarr")


@pytest.mark.parametrize("status", [403, 404])
def test_a_folder_that_may_not_be_listed_is_empty(status, server):
    server.answers = 0
    server.failure = status
    folder = Location(f"{server.url}/t.zarr")
    assert folder.fs.find(folder.path, detail=True) == {}


def test_a_failed_range_is_an_outage_without_the_query(server):
    server.answers = 0
    server.failure = 503
    file = Location(f"{server.url}/t.csv?token=hunter2")
    (failure,) = file.fs.cat_ranges([file.path], [0], [1])
    assert isinstance(failure, ConnectionError) and "hunter2" not in str(failure)


@pytest.mark.parametrize("status", [403, 404])
def test_a_refusal_is_bad_input(status, server, tmp_path):
    server.answers, server.failure = 0, status
    with pytest.raises(InputError, match="no file"):
        ingest(f"{server.url}/t.csv", tmp_path / "t.zarr")


def test_an_outage_of_a_zarr_array_is_no_fault_of_the_input(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=(x := np.arange(12.0).reshape(6, 2)))
    failures = []

    class Files(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(failures[0]) if failures else super().send_head()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = ZarrSource(f"http://127.0.0.1:{server.server_port}/x.zarr")
        np.testing.assert_array_equal(source.read(), x)
        failures.append(503)
        with pytest.raises(ConnectionError, match="503"):
            source.read()
        server.shutdown()


@pytest.mark.parametrize("name", ["x.zarr", "store.zarr", "x.parquet"])
def test_a_password_never_reaches_a_worker(name, client, tmp_path):
    x = np.arange(12.0).reshape(6, 2)
    url = f"memory://me:hunter2@host/{name}"
    pd.DataFrame(x).to_parquet(url if name == "x.parquet" else tmp_path / "x.parquet")
    if name == "x.zarr":
        zarr.create_array(url, data=x)
    elif name == "store.zarr":
        ingest(tmp_path / "x.parquet", url)
    # Another process has no such file, so a task that was sent the URL would fail.
    with pytest.warns(LocalWorkWarning, match="password") as said:
        found = otdist.sliced_wasserstein(url, x + 1, method="cells", client=client)
    assert found.value == pytest.approx(otdist.sliced_wasserstein(x, x + 1).value, abs=found.error_bound)
    assert "hunter2" not in str(said[0].message)
