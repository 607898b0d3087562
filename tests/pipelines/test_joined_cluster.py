"""Schedulers and workers in processes of their own, some of which lack what a job needs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dask
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Client

import otdist as library
from otdist.execution import preflight
from otdist.execution.resuming import Pace
from otdist_pipelines.clusters import watching
from otdist_pipelines.runtime.run import Job, execute
from otdist_pipelines.settings import JobSettings

WITHOUT_OTDIST = "import sys; sys.modules['otdist'] = sys.modules['otdist_pipelines'] = None"


@contextmanager
def process(folder, role, *arguments, before="", env=None):
    # The `dask` command would first import every package that adds a subcommand.
    code = f"{before}\nfrom distributed.cli.dask_{role} import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), **quiet) as started:
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def scheduler(folder, protocol="tcp", env=None):
    """Yields its address and its process."""
    file = folder / "scheduler.json"
    places = ["--host", f"{protocol}://127.0.0.1:0", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    with process(folder, "scheduler", *places, "--scheduler-file", file, env=env) as started:
        while not (file.exists() and (text := file.read_text()).endswith("}")):
            assert started.poll() is None
            time.sleep(0.05)
        yield json.loads(text)["address"], started


def worker(folder, address, *options, **how):
    places = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    return process(folder, "worker", address, *places, "--no-nanny", "--nthreads", 1, *options, **how)


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_BETWEEN_LOOKS", 0.2)


@pytest.fixture(scope="module")
def shared_scheduler(tmp_path_factory):
    with scheduler(tmp_path_factory.mktemp("scheduler")) as (address, _):
        yield address


@pytest.fixture
def address(shared_scheduler):
    """Of a scheduler without workers."""
    with Client(shared_scheduler, set_as_default=False) as client:
        while client.nthreads():
            time.sleep(0.05)
    return shared_scheduler


@pytest.fixture
def fingerprint(otdist, loans):
    def run(*extra, table="loans.csv", expect=0):
        return otdist("fingerprint", table, "--overwrite", *extra, expect=expect, defaults={"--out": "run"})

    return run


def error_of(outcome):
    assert "Traceback" not in outcome.err
    *_, last = outcome.err.splitlines()
    assert last.startswith("Error: ")
    return last


def run_job(work, folder, **settings):
    execute(
        Job("test", JobSettings, lambda _, run: work(run.client)), JobSettings(out=str(folder), **settings)
    )


def test_a_worker_without_otdist_is_named_by_jobs_and_by_the_library(fingerprint, address, tmp_path):
    with worker(tmp_path, address, before=WITHOUT_OTDIST), Client(address, set_as_default=False) as client:
        error = error_of(fingerprint("--scheduler", address, expect=2))
        (name,) = client.nthreads()
        assert f"Worker {name} cannot import otdist" in error
        with pytest.raises(library.InputError, match=f"{name} cannot import otdist"):
            preflight.check_once(client)
    assert not Path("run").exists()


def test_a_worker_with_other_source_is_refused_even_in_mid_run(fingerprint, address, tmp_path, monkeypatch):
    copy = tmp_path / "elsewhere"
    shutil.copytree(
        Path(library.__file__).parent, copy / "otdist", ignore=shutil.ignore_patterns("__pycache__")
    )
    with (copy / "otdist" / "errors.py").open("a") as file:
        file.write("# A later commit\n")
    other = f"Worker tcp://127.0.0.1:.* has otdist {library.__version__} .*, but the driver has"
    with worker(tmp_path, address), ExitStack() as late:

        def work(client):
            late.enter_context(worker(copy, address))
            client.submit(abs, -1, resources={"never": 1}).result(timeout=60)

        with pytest.raises(library.InputError, match=other) as refused:
            run_job(work, tmp_path, scheduler=address)
        monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")
        assert Pace().is_worth_keeping(refused.value, resumed=False)
        assert "but the driver has" in error_of(fingerprint("--scheduler", address, expect=2))
        with Client(address, set_as_default=False) as client:
            tasks = [
                client.submit(preflight.require_build, preflight.BUILD, workers=name, pure=False)
                for name in client.nthreads()
            ]
            (refusal,) = filter(None, (task.exception() for task in tasks))
            assert isinstance(refusal, library.InputError) and "but the driver has" in str(refusal)


def test_a_worker_must_see_the_same_tables_and_the_output_folder(
    otdist, fingerprint, loans, address, tmp_path
):
    """The worker finds away/ where the driver finds mine/, as if it had another disk mounted there."""
    (away := tmp_path / "away").mkdir()
    remap = (
        "from fsspec.implementations.local import LocalFileSystem as L; strip = L._strip_protocol\n"
        "L._strip_protocol = staticmethod(lambda path: strip(path).replace('/mine/', '/away/'))"
    )
    otdist("ingest", "loans.csv", "--out", "mine/loans.zarr")
    np.save("mine/points.npy", np.zeros((9, 2)))
    np.save(away / "points.npy", np.ones((9, 2)))
    with worker(tmp_path, address, before=remap):

        def error(*extra, table="mine/loans.zarr"):
            return error_of(fingerprint("--scheduler", address, *extra, table=table, expect=2))

        assert f"cannot see {tmp_path}/mine/loans.zarr" in error()
        loans[1:].to_csv("other.csv", index=False)
        otdist("ingest", "other.csv", "--out", away / "loans.zarr")
        assert "sees another table" in error() and "sees another table" in error(table="mine/points.npy")
        (away / "run").mkdir()
        assert "cannot see the output folder mine/run" in error("--out", "mine/run", table="loans.csv")
        assert fingerprint("--scheduler", address, table="away/loans.zarr").out


def test_workers_too_small_for_the_job_are_refused(fingerprint, address, tmp_path):
    with worker(tmp_path, address, "--memory-limit", "100MB"):
        assert "they have 100 MB" in error_of(fingerprint("--scheduler", address, expect=2))


def test_a_cluster_without_workers_is_given_up(fingerprint, address, monkeypatch):
    monkeypatch.setattr(watching, "PATIENCE_SECONDS", 1)
    assert "has had no workers" in error_of(fingerprint("--scheduler", address, expect=1))


def test_a_run_whose_workers_have_all_left_is_given_up(address, tmp_path, monkeypatch):
    def work(client):
        monkeypatch.setattr(watching, "PATIENCE_SECONDS", 2)
        client.submit(os._exit, 1).result(timeout=60)

    with worker(tmp_path, address), pytest.raises(ConnectionError, match="has had no workers"):
        run_job(work, tmp_path, scheduler=address)


def test_a_paused_worker_does_not_hold_its_tasks_for_ever(address, tmp_path, monkeypatch):
    def pause(_):
        from distributed import Status, get_worker

        own = get_worker()
        time.sleep(0.5)
        own.loop.add_callback(setattr, own, "status", Status.paused)
        time.sleep(0.5)

    def work(client):
        client.wait_for_workers(2, timeout=60)
        monkeypatch.setattr(watching, "PATIENCE_SECONDS", 2)
        client.submit(list, client.map(pause, range(12), workers=[min(client.nthreads())])).result(timeout=60)

    unlimited = tmp_path, address, "--memory-limit", "0"
    with worker(*unlimited), worker(*unlimited), pytest.raises(ConnectionError, match="has held tasks back"):
        run_job(work, tmp_path, scheduler=address)


def test_a_task_that_kills_workers_is_named(tmp_path, capfd):
    def work(client):
        client.submit(os._exit, 1, key="count_cells-0123").result(timeout=60)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        pytest.raises(OSError, match="Workers keep dying in the task 'count_cells'"),
    ):
        run_job(work, tmp_path, workers=1)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_scheduler_that_stops_ends_the_run(tmp_path, capfd, stop):
    with scheduler(tmp_path) as (address, started), worker(tmp_path, address):

        def work(client):
            task = client.submit(time.sleep, 60)
            started.send_signal(stop)
            task.result(timeout=60)

        with pytest.raises(ConnectionError, match=f"(Lost the scheduler|The cluster) at {address}"):
            run_job(work, tmp_path, scheduler=address)
    assert capfd.readouterr().err == ""


def test_a_scheduler_that_is_gone_cannot_be_reached(fingerprint):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"Cannot reach the scheduler at {address}" in error_of(
            fingerprint("--scheduler", address, expect=1)
        )


def certificate(path):
    """A key and its self-signed certificate, in one file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return str(path)


def tls_settings(file):
    roles = {f"distributed.comm.tls.{role}.cert": file for role in ("scheduler", "worker", "client")}
    return roles | {"distributed.comm.tls.ca-file": file, "distributed.comm.require-encryption": True}


def test_tls_admits_only_a_client_with_the_certificate(fingerprint, tmp_path):
    settings, stranger = (
        tls_settings(certificate(tmp_path / "ours.pem")),
        certificate(tmp_path / "theirs.pem"),
    )
    env = {"DASK_" + key.upper().replace(".", "__").replace("-", "_"): str(v) for key, v in settings.items()}
    expected = fingerprint().out
    with scheduler(tmp_path, "tls", env) as (address, _), worker(tmp_path, address, env=env):
        assert address.startswith("tls://")
        with dask.config.set(settings):
            assert fingerprint("--scheduler", address).out == expected

        def error(changes, expect, address=address):
            with dask.config.set(changes | {"distributed.comm.timeouts.connect": "2s"}):
                return error_of(fingerprint("--scheduler", address, expect=expect))

        plain = address.replace("tls", "tcp")
        assert "TLS needs a certificate for the client" in error({}, 2)
        assert "Cannot load the TLS certificate" in error(tls_settings("missing.pem"), 2)
        assert "ca-file vouches for" in error(tls_settings(stranger), 2)
        assert "this client's certificate" in error(
            settings | {"distributed.comm.tls.client.cert": stranger}, 1
        )
        assert "require encryption" in error(settings, 2, plain)
        assert "tls://" in error({}, 1, plain)


def test_a_local_cluster_is_encrypted_when_dask_requires_it(fingerprint, tmp_path):
    def work(client):
        assert client.submit(abs, -1).result() == 1
        addresses.extend([client.scheduler.address, *client.nthreads()])

    addresses = []
    with dask.config.set(tls_settings(certificate(tmp_path / "ours.pem"))):
        run_job(work, tmp_path, workers=1)
    assert [each.split(":")[0] for each in addresses] == ["tls", "tls"]
    with dask.config.set({"distributed.comm.require-encryption": True}):
        assert "certificate for the scheduler" in error_of(fingerprint("--workers", 1, expect=2))
