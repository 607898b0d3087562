import json
import os
import pickle
import socket
import sys
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import boto3
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from deltalake import DeltaTable, write_deltalake
from made_tables import store_of
from moto.server import DomainDispatcherApplication, create_backend_app
from pyiceberg.catalog.sql import SqlCatalog
from s3fs import S3FileSystem
from werkzeug.serving import WSGIRequestHandler, make_server

import otdist as library
from otdist.errors import InputError
from otdist.execution import fold
from otdist.files import locking
from otdist.files.location import Location
from otdist.files.s3 import S3
from otdist.tables import schema
from otdist.tables.ingesting import ingest
from otdist.tables.opening import open_table
from otdist.tables.store import writer as store_writer
from otdist_pipelines.output.folder import OutputFolder

KEY, SECRET = "dummy-key", "dummy/secret-hunter2"
DECISIONS = ["--sensitive", "sex", "--outcome", "approved"]
SAMPLE = ["sample", "@/loans.parquet", *DECISIONS, "--size", 100, "--slices", 4]


@pytest.fixture(scope="module")
def server():
    """moto on loopback, behind a gate that notes requests, knows one key, and can be told to fail."""
    moto, state = (
        DomainDispatcherApplication(create_backend_app),
        SimpleNamespace(seen=[], failing=None, fault=None),
    )

    def gate(request, respond):
        line = f"{request['REQUEST_METHOD']} {request['PATH_INFO']}?{request['QUERY_STRING']}"
        state.seen.append((line, request.get("HTTP_RANGE")))
        if refusal := state.fault and state.fault(line, request):
            status, code = refusal
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond(status, [])
            return [f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()]
        known = KEY in request.get("HTTP_AUTHORIZATION", line)
        if known and not (state.failing and state.failing in line):
            return moto(request, respond)
        respond("503 Service Unavailable" if known else "403 Forbidden", [])
        return [b""]

    class Quiet(WSGIRequestHandler):
        def log(self, *entry):
            pass

        def handle_expect_100(self):
            # Werkzeug answers this itself, and S3 never says "100 Continue" twice.
            return True

    listener = make_server("127.0.0.1", 0, gate, threaded=True, request_handler=Quiet)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    state.url = f"http://127.0.0.1:{listener.port}"
    state.client = boto3.client(
        "s3", "us-east-1", endpoint_url=state.url, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    yield state
    listener.shutdown()


@pytest.fixture(scope="module", autouse=True)
def _isolated():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        patch.setattr(fsspec.config, "conf", {})
        yield


class Bucket:
    """Looked at through boto3, which shares no cache with the code under test."""

    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def upload(self, *paths):
        for path in paths:
            for key, data in on_disk(path).items():
                self.put(f"{path}/{key}".removesuffix("/."), data)

    def files(self, folder):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=f"{folder}/").get("Contents", [])
        return {
            each["Key"].removeprefix(f"{folder}/"): self.client.get_object(Bucket=self.name, Key=each["Key"])[
                "Body"
            ].read()
            for each in listed
        }


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(server, "failing", None)
    monkeypatch.setattr(server, "fault", None)
    S3FileSystem.clear_instance_cache()
    return Bucket(server.client)


@pytest.fixture
def tables(bucket, loans):
    thin = loans[["sex", "approved", "income"]]
    thin.to_csv("loans.csv", index=False)
    thin.to_parquet("loans.parquet")
    thin[:100].to_csv("few.csv", index=False)
    bucket.upload("loans.csv", "loans.parquet", "few.csv")


def at(root, command):
    return [str(word).replace("@/", f"{root}/") for word in command]


def on_disk(root):
    paths = [Path(root), *Path(root).rglob("*")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def outcome(files, root):
    """Everything that a run wrote, but for when and where it ran."""
    assert not any(b"hunter2" in data for data in files.values())
    result = json.loads(files.pop("result.json").decode().replace(f'"{root}/', '"'))
    for key in "started", "seconds", "settings":
        del result[key]
    if result["job"] == "audit":
        # Its population is Parquet, which is read in place and so known by its name and time.
        del result["input"]["baseline"]["fingerprint"]
    return result, {
        name: b"" if name.endswith((".html", ".otdist")) else data for name, data in files.items()
    }


def test_every_kind_of_input_reads_as_on_disk(bucket, loans):
    frame, points = loans[["income", "region"]], loans[["income", "balance"]].to_numpy()
    frame.to_csv("t.csv.gz", index=False)
    frame.to_parquet("parts", partition_cols=["region"])
    np.save("rows.npy", np.ascontiguousarray(points))
    np.save("columns.npy", np.asfortranarray(points))
    for version in 2, 3:
        zarr.create_array(f"{version}.zarr", data=points, chunks=(1000, 2), zarr_format=version)
    names = "loans.csv", "t.csv.gz", "parts", "rows.npy", "columns.npy", "2.zarr", "3.zarr"
    bucket.upload(*names)
    for name in *names, "parts/*/*.parquet", "*.npy":
        remote = ingest(f"{bucket.url}/{name}", "remote", overwrite=True)
        assert remote.fingerprint == ingest(name, "local", overwrite=True).fingerprint, name


def test_ingest_writes_and_replaces_a_store(otdist, bucket, tables, loans):
    out = ["--out", f"{bucket.url}/t.zarr"]
    otdist("ingest", f"{bucket.url}/loans.csv", *out)
    loans[["income"]].to_csv("thin.csv", index=False)
    assert "--overwrite" in otdist("ingest", "thin.csv", *out, expect=2).err
    otdist("ingest", "thin.csv", *out, "--overwrite")
    otdist("ingest", "thin.csv", "--out", "t.zarr")
    assert bucket.files("t.zarr") == on_disk("t.zarr")


@pytest.mark.parametrize(
    ("command", "remotely"),
    [
        # Not Parquet: a sample holds its population's fingerprint, which for that goes by name and time.
        (["sample", "@/loans.csv", *SAMPLE[2:]], ["--workers", 1]),
        (["sinkhorn", "@/few.csv", "@/few.csv", "--features", "income", "--matches", 2], []),
        (["audit", "@/few.csv", "--population", "@/loans.parquet", *DECISIONS, "--seed", 0], []),
    ],
    ids=["sample", "sinkhorn", "audit"],
)
def test_a_job_gives_what_it_gives_on_disk(command, remotely, otdist, bucket, tables, tmp_path):
    otdist(*at(tmp_path, command), "--out", "run")
    said = otdist(*at(bucket.url, command), "--out", f"{bucket.url}/run", *remotely)
    assert outcome(bucket.files("run"), bucket.url) == outcome(on_disk("run"), tmp_path)
    assert "hunter2" not in said.out + said.err


def test_distance_and_its_stored_reference(otdist, bucket, tables, tmp_path):
    for root in tmp_path, bucket.url:
        first = ["@/loans.csv", "@/few.csv", "--slices", 4, "--store-reference", "--out", "@/run"]
        otdist("distance", *at(root, first))
        (stored,) = Path("run").glob("*.otdist")
        otdist("distance", *at(root, [f"@/{stored}", "@/few.csv", "--out", "@/later"]))
    for run in "run", "later":
        assert outcome(bucket.files(run), bucket.url) == outcome(on_disk(run), tmp_path)


def test_a_library_call_writes_to_out(bucket):
    x, y = np.random.default_rng(0).normal(size=(2, 50, 2))
    np.save("x.npy", x)
    bucket.upload("x.npy")
    expected, out = library.sinkhorn("x.npy", y, out="plan"), f"{bucket.url}/plan"
    result = library.sinkhorn(f"{bucket.url}/x.npy", y, out=out)
    np.testing.assert_array_equal(result.f, expected.f)
    assert bucket.files("plan") == on_disk("plan")
    with pytest.raises(InputError, match="exists already"):
        library.sinkhorn(x, y, out=out)
    with pytest.raises(InputError, match="bucket does not exist"):
        library.sinkhorn(x, y, out="s3://no-such-bucket/plan")
    # These are what tasks carry.
    assert b"hunter2" not in pickle.dumps([result.f.source, open_table(f"{bucket.url}/x.npy")])


def interrupt(patch, owner, name, after=None):
    """Count the calls of a function, and press Ctrl-C instead of the one after that many."""
    calls, function = [], getattr(owner, name)

    def counted(*arguments):
        if len(calls) == after:
            raise KeyboardInterrupt
        calls.append(None)
        return function(*arguments)

    patch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize("changed", [False, True])
def test_a_job_resumes_unless_its_input_changed(changed, otdist, bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(schema, "CHUNK_BYTES", 2**19)
    points = np.random.default_rng(0).normal(size=(200_000, 2)).astype(np.float32)
    np.save("t.npy", points)
    np.save("few.npy", points[:100])
    bucket.upload("t.npy", "few.npy")
    command = ["distance", "@/t.npy", "@/few.npy", "--slices", 4, "--out", "@/run"]
    with monkeypatch.context() as patch:
        interrupt(patch, fold, "_scan_run", after=4)
        otdist(*at(bucket.url, command), expect=130)
    left = bucket.files("run")
    assert any(".checkpoints/" in key for key in left) and b"hunter2" not in b"".join(left.values())
    if changed:
        np.save("t.npy", -points)
        bucket.upload("t.npy")
    tasks = interrupt(monkeypatch, fold, "_scan_run")
    assert ("Starting afresh" if changed else "Resuming") in otdist(*at(bucket.url, command)).err
    second = len(tasks)
    otdist(*at(tmp_path, command))
    assert (second == len(tasks) - second) == changed
    assert outcome(bucket.files("run"), bucket.url) == outcome(on_disk("run"), tmp_path)


@pytest.mark.parametrize("changed", [False, True])
def test_ingest_resumes_unless_its_input_changed(changed, otdist, bucket, monkeypatch):
    monkeypatch.setattr(schema, "CHUNK_BYTES", 1)
    monkeypatch.setenv("OTDIST_THREADS", "1")
    values = np.arange(6.0 * schema.rows_per_chunk(8))
    np.save("t.npy", values)
    bucket.upload("t.npy")
    command = ["ingest", "@/t.npy", "--out", "@/t.zarr"]
    with monkeypatch.context() as patch:
        interrupt(patch, store_writer._Writer, "write", after=4)
        otdist(*at(bucket.url, command), expect=130)
    if changed:
        np.save("t.npy", -values)
        bucket.upload("t.npy")
    chunks = interrupt(monkeypatch, store_writer._Writer, "write")
    otdist(*at(bucket.url, command))
    assert len(chunks) == (6 if changed else 2)
    otdist(*at(".", command))
    assert bucket.files("t.zarr") == on_disk("t.zarr")


def test_a_live_lease_is_respected_and_a_dead_one_taken_over(otdist, bucket, tables, monkeypatch):
    monkeypatch.setattr(locking, "_BEAT_SECONDS", 0.1)
    command = ["ingest", "few.csv", "--out", f"{bucket.url}/t.zarr"]
    with locking.locked(Location(command[-1])):
        assert "another run" in otdist(*command, expect=2).err
    bucket.put(f"t.zarr/{locking.LOCK}", b"a holder that was killed")
    otdist(*command)
    assert locking.LOCK not in bucket.files("t.zarr")


@pytest.fixture
def take_over(bucket, monkeypatch):
    """Do as a second run would once the first had fallen silent, and return what the folder then holds."""
    monkeypatch.setattr(locking, "_BEAT_SECONDS", 600)

    def take(folder):
        bucket.put(f"{folder}/{locking.LOCK}", b"the next holder")
        return bucket.files(folder)

    return take


def test_a_job_that_lost_its_lease_changes_nothing(bucket, take_over):
    folder = OutputFolder(f"{bucket.url}/run", [], overwrite=False)
    with pytest.raises(ConnectionError, match="took over"), folder.writing(["a.txt"]):
        with folder.open("a.txt") as file:
            file.write(b"a")
        theirs = take_over("run")
        folder.publish({})
    assert bucket.files("run") == theirs


def test_an_ingest_that_lost_its_lease_changes_nothing(bucket, take_over):
    theirs = {}

    with pytest.raises(ConnectionError, match="took over"):
        store_of({"x": [1, 2]}, f"{bucket.url}/t.zarr", lambda chunk: theirs.update(take_over("t.zarr")))
    assert "zarr.json" in theirs and bucket.files("t.zarr") == theirs


@pytest.fixture
def closed_port():
    """Held but not listened on, so that nothing else can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("no bucket", 2, "bucket does not exist"),
        ("no credentials", 2, "AWS_ACCESS_KEY_ID"),
        ("wrong credentials", 2, "refused access"),
        ("no profile", 2, "could not be found"),
        ("credentials in the URL", 2, "not from the URL"),
        ("no s3fs", 2, "`s3` extra"),
        ("down", 1, "does not answer"),
        ("overloaded", 1, "S3 failed"),
    ],
)
def test_a_fault_is_one_line(fault, code, words, otdist, bucket, tables, server, closed_port, monkeypatch):
    root = bucket.url
    match fault:
        case "no bucket":
            root = "s3://no-such-bucket"
        case "no credentials":
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        case "wrong credentials":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", "another")
        case "no profile":
            monkeypatch.setenv("AWS_PROFILE", "absent")
        case "credentials in the URL":
            root = f"s3://{KEY}:{SECRET}@{bucket.name}"
        case "no s3fs":
            monkeypatch.setitem(sys.modules, "s3fs", None)
            monkeypatch.delitem(sys.modules, S3.__module__)
        case "down":
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port}")
        case "overloaded":
            server.failing = bucket.name
    for command in (
        ["ingest", "@/*.csv", "--out", "t.zarr"],
        ["ingest", "few.csv", "--out", "@/t.zarr"],
        [*SAMPLE, "--out", "run"],
        ["distance", "@/r.otdist", "few.csv", "--out", "run"],
        ["distance", "few.csv", "few.csv", "--out", "@/run"],
    ):
        said = otdist(*at(root, command), expect=code).err
        line = said.splitlines()[-1]
        assert line.startswith("Error: ") and words in line and "hunter2" not in said, command


@pytest.mark.parametrize(
    ("refusal", "code", "words"),
    [
        (("400 Bad Request", "ExpiredToken"), 1, "expired"),
        (("403 Forbidden", "InvalidAccessKeyId"), 2, "refused access"),
    ],
)
def test_credentials_that_end_in_mid_run_cost_no_work(
    refusal, code, words, otdist, bucket, server, monkeypatch
):
    monkeypatch.setattr(schema, "CHUNK_BYTES", 2**19)
    np.save("t.npy", points := np.random.default_rng(0).normal(size=(200_000, 2)).astype(np.float32))
    np.save("few.npy", points[:100])
    bucket.upload("t.npy")
    command = "distance", f"{bucket.url}/t.npy", "few.npy", "--slices", 4, "--out", "run"
    tasks = interrupt(monkeypatch, fold, "_scan_run")
    server.fault = lambda line, request: len(tasks) > 4 and refusal
    assert words in otdist(*command, expect=code).err
    server.fault = None
    assert "Resuming" in otdist(*command).err


@pytest.mark.parametrize(
    "refusals",
    [[("501 Not Implemented", "NotImplemented")] * 99, [("409 Conflict", "ConditionalRequestConflict")] * 2],
)
def test_a_refused_conditional_write_and_a_folder_marker_stop_nothing(
    refusals, otdist, bucket, tables, server
):
    left = list(refusals)
    server.fault = lambda line, request: "HTTP_IF_NONE_MATCH" in request and left and left.pop()
    for marker in "t.zarr/", "run/":
        bucket.put(marker, b"")
    otdist("ingest", "few.csv", "--out", f"{bucket.url}/t.zarr")
    otdist("ingest", "few.csv", "--out", f"{bucket.url}/t.zarr", "--overwrite")
    otdist("fingerprint", "few.csv", "--out", f"{bucket.url}/run")
    assert len(left) < len(refusals) and "result.json" in bucket.files("run")
    assert library.open_store(f"{bucket.url}/t.zarr").rows == 100


def test_a_missing_key_is_bad_input(otdist, bucket):
    assert "no file or folder" in otdist(*at(bucket.url, SAMPLE), "--out", "run", expect=2).err


@pytest.mark.parametrize(
    ("table", "failing"),
    [
        ("loans.csv", "/loans.csv?"),
        ("loans.parquet", "/loans.parquet?"),
        ("*/*.csv", "?list-type=2&prefix=b"),
    ],
)
def test_an_outage_in_mid_read_is_no_fault_of_the_input(table, failing, bucket, tables, server):
    for folder in "ab":
        bucket.put(f"{folder}/t.csv", b"x\n1\n2\n")
    server.failing = f"GET /{bucket.name}{failing}"
    with pytest.raises(ConnectionError):
        ingest(f"{bucket.url}/{table}", "t.zarr")


@pytest.mark.parametrize("pattern", ["*", "a*/*.csv", "?/[bc]/*", "**/*.csv", "a/**/t.*", "none/*"])
def test_a_glob_matches_what_it_matches_on_disk(pattern, bucket):
    for name in "t.csv", "a/t.csv", "a/b/t.csv", "a/b/t.txt", "ab/t.csv", "b/c/t.csv":
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_text("x")
    bucket.upload("root")
    remote = Location(f"{bucket.url}/root/{pattern}")
    local = Location.of(f"root/{pattern}")
    expected = [f"{bucket.name}/{os.path.relpath(path)}" for path in local.fs.glob(local.path)]
    assert remote.fs.glob(remote.path) == expected


def test_reads_that_follow_on_take_few_requests(bucket, server):
    data = np.random.default_rng(0).bytes(2**22)
    bucket.put("t", data)
    server.seen.clear()
    location = Location(f"{bucket.url}/t")
    with location.fs.open(location.path) as file:
        assert b"".join(iter(lambda: file.read(2**13), b"")) == data
    assert len(server.seen) < 10


def test_an_outage_in_mid_write_is_an_outage(bucket, server):
    server.failing = "PUT"
    location = Location(f"{bucket.url}/t")
    with pytest.raises(ConnectionError, match="S3 failed"), location.fs.open(location.path, "wb") as file:
        file.write(b"a")


def test_a_signed_url_is_read_and_never_repeated(otdist, bucket, tables):
    url = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "few.csv"})
    assert "Signature=" in url
    said = otdist("distance", url, "few.csv", "--slices", 4, "--out", "run")
    assert b"Signature=" not in b"".join([(said.out + said.err).encode(), *on_disk("run").values()])


def test_fsspecs_settings_name_the_endpoint_too(bucket, server, closed_port, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("FSSPEC_S3_ENDPOINT_URL", server.url)
    monkeypatch.setenv("FSSPEC_S3_KEY", KEY)
    monkeypatch.setenv("FSSPEC_S3_SECRET", SECRET)
    monkeypatch.setattr(fsspec.config, "conf", {})
    fsspec.config.set_conf_env(fsspec.config.conf)
    store = store_of({"x": [1, 2]}, f"{bucket.url}/t.zarr")
    assert store.rows == 2 and b"hunter2" not in pickle.dumps(store)


def test_reading_asks_for_little_more_than_it_needs(bucket, server):
    values = np.random.default_rng(0).normal(size=(200_000, 4))
    pd.DataFrame(values, columns=list("abcd")).to_parquet("t.parquet")
    bucket.upload("t.parquet")
    server.seen.clear()
    ingest(f"{bucket.url}/t.parquet", "t.zarr")
    spans = [span.removeprefix("bytes=").split("-") for _, span in server.seen if span]
    assert sum(int(last) - int(first) for first, last in spans) < 1.5 * os.path.getsize("t.parquet")

    bucket.upload("t.zarr")
    store = library.open_store(f"{bucket.url}/t.zarr")
    server.seen.clear()
    store.read(0, ["a", "c"])
    assert sorted(line for line, _ in server.seen) == [
        f"GET /{bucket.name}/t.zarr/{name}/c/0?" for name in "ac"
    ]


def test_any_url_into_a_delta_table_gives_its_live_rows(bucket):
    write_deltalake("lake/t", pd.DataFrame({"v": range(12), "day": [1, 2] * 6}), partition_by="day")
    DeltaTable("lake/t").delete("v < 4")
    bucket.upload("lake")
    for path, rows in ("lake", 8), ("lake/t/day=?/*.parquet", 8), ("lake/t/day=1", 4):
        assert open_table(f"{bucket.url}/{path}").rows == rows


def test_a_delta_table_takes_fsspecs_settings_and_its_sizes_from_the_log(bucket, server, monkeypatch):
    write_deltalake("t", pd.DataFrame({"v": range(12), "day": [1, 2] * 6}), partition_by="day")
    bucket.upload("t")
    for name in "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url, "key": KEY, "secret": SECRET})
    server.seen.clear()
    assert ingest(f"{bucket.url}/t@v0", "t.zarr").rows == 12
    assert [line.split()[0] for line, _ in server.seen if ".parquet" in line] == ["GET"] * 2


def test_an_iceberg_table_is_read_with_the_same_settings_and_an_outage_is_no_bad_input(
    bucket, server, tmp_path
):
    settings = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO", "s3.endpoint": server.url}
    with SqlCatalog(
        "lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=bucket.url, **settings
    ) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.sales", (rows := pa.table({"v": range(12)})).schema)
        table.append(rows)
    assert open_table(table.metadata_location).rows == 12
    server.failing = ".avro"
    with pytest.raises(ConnectionError):
        open_table(table.metadata_location)
