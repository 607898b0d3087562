import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from damage import DAMAGES, damage
from made_tables import store_of

from otdist import open_store
from otdist.execution import fold
from otdist.tables import schema
from otdist.tables.readers.text_table import CsvTable
from otdist_pipelines.runtime.run import HostedRun

DECISIONS = ["--sensitive", "sex", "--outcome", "approved", "--size", 200]
ON_STORES = {
    "sample": (["sample", "large.zarr", *DECISIONS, "--slices", 8], "solver_pass"),
    "distance": (["distance", "large.zarr", "small.zarr", "--slices", 8], "counting_rows"),
    "sinkhorn": (["sinkhorn", "large.zarr", "small.zarr", "--tolerance", 0.01], "sweep"),
}
ON_FILES = {
    "sample": ["sample", "loans.csv", *DECISIONS, "--method", "case-control", "--where", "income > 30"],
    "distance": ["distance", "loans.csv", "few.csv", "--slices", 8, "--store-reference"],
    "sinkhorn": ["sinkhorn", "loans.csv", "few.csv", "--matches", 2],
}


@pytest.fixture(autouse=True)
def _save_after_every_task(monkeypatch):
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")


def outcome(folder):
    """Everything that a run wrote, but for when and where it ran."""
    files = {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }
    result = json.loads(files.pop("result.json"))
    for key in "started", "seconds", "settings":
        del result[key]
    return result, {name: data for name, data in files.items() if not name.endswith((".html", ".otdist"))}


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def stores(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "CHUNK_BYTES", 2**18)
    rng = np.random.default_rng(0)
    for name, rows in ("large", 300_000), ("small", 300):
        x, sex = rng.normal(size=rows), rng.integers(2, size=rows, dtype=np.int8)
        approved = (x + sex + rng.logistic(size=rows) > 0).astype(np.int8)
        store_of({"x": x, "sex": sex, "approved": approved}, tmp_path / f"{name}.zarr")


@pytest.fixture
def held(tmp_path, monkeypatch, start_otdist):
    """Start the command, and enter once a worker stands still in the middle of a pass."""
    monkeypatch.setenv("HOLD_FILE", str(order := tmp_path / "hold"))
    monkeypatch.setenv(
        "DASK_DISTRIBUTED__WORKER__PRELOAD", repr([str(Path(__file__).with_name("hold_workers.py"))])
    )

    @contextmanager
    def hold(stage, *arguments, task=2):
        order.write_text(f"{stage} {task} {uuid.uuid4()}")
        process = start_otdist(*arguments)
        workers = wait_for(lambda: list(tmp_path.glob("held-*")), process)
        yield process, int(workers[0].name.removeprefix("held-"))
        order.unlink()
        for path in tmp_path.glob("held-*"):
            path.unlink()

    return hold


@pytest.fixture
def cluster(held, tmp_path):
    """A scheduler's process and address. It has two workers, which their nannies start again if they die."""
    started = []

    def start(role, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(file)]
        started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True))

    file = tmp_path / "scheduler.json"
    try:
        start("scheduler", "--port", "0")
        start("worker", "--nworkers", "2", "--nthreads", "1")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), started[0])
        yield started[0], json.loads(file.read_text())["address"]
    finally:
        for process in started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def tasks(monkeypatch):
    """The first rows of the fold tasks that this process has run."""
    ran, scan = [], fold._scan_run
    monkeypatch.setattr(fold, "_scan_run", lambda *given: ran.append(given[1][0]) or scan(*given))
    return ran


@pytest.mark.parametrize("job", ON_STORES)
def test_no_death_changes_the_result(job, stores, otdist, held, cluster, tasks):
    from distributed import Client

    (command, stage), (scheduler, address) = ON_STORES[job], cluster
    otdist(*command, "--out", "undisturbed")
    expected, whole = outcome("undisturbed"), len(tasks)

    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        workers = set(client.run(os.getpid).values())
    with held(stage, *command, "--out", "workers", "--scheduler", address) as (driver, worker):
        os.kill(worker, signal.SIGKILL)
        (other,) = workers - {worker}
        wait_for(Path(f"held-{other}").exists, driver)
        os.kill(other, signal.SIGKILL)
    _, messages = driver.communicate(timeout=120)
    assert driver.returncode == 0, messages
    assert outcome("workers") == expected

    command = [*command, "--out", "run"]
    with held(stage, *command, "--scheduler", address, task=1) as (driver, _):
        assert "another run" in otdist(*command, expect=2).err
        driver.kill()
        driver.communicate()
    with held(stage, *command, "--scheduler", address, task=1) as (driver, _):
        scheduler.kill()
        _, messages = driver.communicate(timeout=120)
    assert driver.returncode == 1 and "Resuming" in messages and "Traceback" not in messages
    # A worker with two threads has finished a task, and so saved it, by the time that it starts its third.
    with held(stage, *command, "--workers", 1, task=3) as (driver, _):
        os.killpg(driver.pid, signal.SIGINT)
    # The pipes close only when the last process that inherited them has ended.
    _, messages = driver.communicate(timeout=120)
    assert driver.returncode == 130 and "will resume" in messages and "Traceback" not in messages

    tasks.clear()
    otdist(*command)
    assert outcome("run") == expected
    # Distance makes one long pass; the others had finished one before they were stopped.
    assert 0 < len(tasks) < whole - (0 if job == "distance" else 8)


@pytest.fixture
def stop_after(monkeypatch):
    """Make the next run end, as by Ctrl-C, after that many stages."""
    stage = HostedRun.stage

    def arrange(count):
        def counted(*arguments, **options):
            result = stage(*arguments, **options)
            if next(numbers) == count and "publish" not in arguments[1].__name__:
                raise KeyboardInterrupt
            return result

        numbers = iter(range(1, 100))
        monkeypatch.setattr(HostedRun, "stage", counted)

    return arrange


@pytest.mark.parametrize("job", ON_FILES)
def test_a_run_resumes_after_any_stage(job, otdist, loans, stop_after, result):
    loans[:100].to_csv("few.csv", index=False)
    otdist(*ON_FILES[job], "--out", "undisturbed")
    for count in range(1, len(result("undisturbed")["seconds"]) + 1):
        stop_after(count)
        otdist(*ON_FILES[job], "--out", "run", expect=130)
    stop_after(None)
    assert "Resuming" in otdist(*ON_FILES[job], "--out", "run").err
    assert outcome("run") == outcome("undisturbed")


@pytest.mark.parametrize("job", ON_FILES)
def test_no_damage_to_unfinished_work_changes_the_result(job, otdist, loans, stop_after, result):
    loans[:100].to_csv("few.csv", index=False)
    otdist(*ON_FILES[job], "--out", "undisturbed")
    rng = np.random.default_rng(0)
    stop_after(len(result("undisturbed")["seconds"]))
    otdist(*ON_FILES[job], "--out", "run", expect=130)
    for work in sorted(Path("run/.otdist-unfinished").iterdir()):
        # A store is made again for one bad file, so that each must be noticed by itself.
        files = sorted(path for path in [work, *work.rglob("[!.]*")] if path.is_file())
        share = 1 if work.name != ".checkpoints" else 0.2
        for path in [rng.choice(files)] if (work / "_manifest").exists() else files:
            if rng.random() < share:
                damage(path, how=rng.choice(DAMAGES[:-1]))
    stop_after(None)
    assert "Resuming" in otdist(*ON_FILES[job], "--out", "run").err
    assert outcome("run") == outcome("undisturbed")


def test_a_kept_store_is_used_again_but_cannot_pass_for_another(otdist, loans, stop_after):
    loans[:100].to_csv("few.csv", index=False)
    command, work = [*ON_FILES["sinkhorn"], "--keep-store", "--out", "run"], Path("run/.otdist-unfinished")
    stop_after(3)
    otdist(*command, expect=130)
    written = (work / "reference.zarr/income/c/0").stat().st_mtime_ns
    shutil.rmtree(work / "current.zarr")
    shutil.copytree(work / "reference.zarr", work / "current.zarr")
    stop_after(None)
    otdist(*command)
    assert open_store("run/current.zarr").rows == 100
    assert Path("run/reference.zarr/income/c/0").stat().st_mtime_ns == written


@pytest.mark.parametrize("change", ["input", "settings"])
def test_a_change_starts_afresh(change, otdist, loans, stop_after):
    command = [*ON_FILES["sample"], "--out", "run"]
    stop_after(4)
    otdist(*command, expect=130)
    if change == "input":
        before = os.stat("loans.csv")
        Path("loans.csv").write_text(Path("loans.csv").read_text().replace("north", "NORTH"))
        os.utime("loans.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        command += ["--na", "north"]
    stop_after(None)
    assert "Starting afresh" in otdist(*command).err
    assert "north" not in set(pd.read_csv("run/sample.csv").region)


def test_a_rewritten_target_of_a_link_starts_afresh(otdist, loans, stop_after):
    Path("parts").mkdir()
    Path("parts/a.parquet").symlink_to("../target.parquet")
    pd.DataFrame({"x": [1.0, 2.0]}).to_parquet("target.parquet", compression=None)
    stop_after(1)
    otdist("fingerprint", "parts", "--out", "run", expect=130)
    pd.DataFrame({"x": [1.0, 3.0]}).to_parquet("target.parquet", compression=None)
    stop_after(None)
    assert "Starting afresh" in otdist("fingerprint", "parts", "--out", "run").err


def test_a_mistyped_scheduler_costs_no_earlier_work(otdist, loans, stop_after):
    command = ["fingerprint", "loans.csv", "--out", "run"]
    stop_after(1)
    otdist(*command, expect=130)
    stop_after(None)
    otdist(*command, "--scheduler", "tcp://127.0.0.1:port", expect=2)
    assert "Resuming" in otdist(*command).err


def test_a_file_that_is_written_while_it_is_ingested_is_refused(otdist, loans, monkeypatch):
    def survey_and_rewrite(*given, survey=CsvTable._survey):
        fields = survey(*given)
        loans[:-1].to_csv("loans.csv", index=False)
        return fields

    monkeypatch.setattr(CsvTable, "_survey", survey_and_rewrite)
    assert "changed while" in otdist("ingest", "loans.csv", "--out", "t.zarr", expect=2).err
    assert not Path("t.zarr").exists()


def test_a_zarr_array_that_is_written_in_mid_run_is_refused(otdist, monkeypatch):
    def rewrite_and_scan(*given, scan=fold._scan_run):
        array[0] += 1
        return scan(*given)

    np.save("few.npy", points := np.random.default_rng(0).normal(size=(50, 2)))
    array = zarr.create_array("t.zarr", data=points)
    monkeypatch.setattr(fold, "_scan_run", rewrite_and_scan)
    assert "changed while" in otdist("distance", "t.zarr", "few.npy", "--out", "run", expect=2).err
    assert not Path("run").exists()


def test_a_run_that_was_stopped_while_publishing_needs_no_overwrite(sample, monkeypatch):
    from fsspec.implementations.local import LocalFileSystem

    sample("--out", "undisturbed")
    move = LocalFileSystem.mv
    with monkeypatch.context() as patch:
        patch.setattr(
            LocalFileSystem,
            "mv",
            lambda *given, **options: (
                move(*given, **options) if "csv" not in given[2] else signal.default_int_handler(0, None)
            ),
        )
        sample(expect=130)
    assert Path("run/inclusion.zarr").exists()
    sample()
    assert outcome("run") == outcome("undisturbed")


INGEST_UNTIL_SIGNALLED = """
import functools, os, sys
from otdist.tables import schema
from otdist_pipelines.cli import main

from otdist.tables.store.writer import _Writer
os.environ["OTDIST_THREADS"] = "1"
schema.CHUNK_BYTES, write, number = 1, _Writer.write, int(sys.argv.pop(1))
@functools.wraps(write)
def signalled(writer, start, batch):
    if start == 30 * 4096:
        os.kill(os.getpid(), number)
    return write(writer, start, batch)
_Writer.write = signalled
main()
"""


@pytest.mark.parametrize(
    ("table", "stop", "changed"),
    [("t.csv", signal.SIGKILL, False), ("t.parquet", signal.SIGTERM, False), ("t.csv", signal.SIGKILL, True)],
)
def test_ingest_goes_on_from_its_finished_chunks(table, stop, changed, otdist, loans, monkeypatch):
    monkeypatch.setattr(schema, "CHUNK_BYTES", 1)
    frame = pd.concat([loans] * 50).assign(note=[f"row {k} " * 8 for k in range(150_000)])
    frame.to_csv(table, index=False) if table == "t.csv" else frame.to_parquet(table, row_group_size=40_000)
    command = ["ingest", table, "--out", "t.zarr"]
    subprocess.run(
        [sys.executable, "-c", INGEST_UNTIL_SIGNALLED, str(int(stop)), *command], capture_output=True
    )
    assert "unfinished" in otdist("sample", "t.zarr", *DECISIONS, "--out", "run", expect=2).err
    written = Path("t.zarr/income/c/18").stat().st_ctime_ns
    # What the first try left may have been cut short or lost since.
    Path("t.zarr/income/c/3").write_bytes(Path("t.zarr/income/c/3").read_bytes()[:100])
    Path("t.zarr/region/c/7").unlink()
    Path("t.zarr/zarr.json").write_bytes(b"")
    if changed:
        Path(table).write_text(Path(table).read_text().replace("north", "NORTH"))
    otdist(*command)
    assert (Path("t.zarr/income/c/18").stat().st_ctime_ns != written) == changed
    otdist("ingest", table, "--out", "undisturbed.zarr")
    assert subprocess.run(["diff", "-r", "t.zarr", "undisturbed.zarr"]).returncode == 0


@pytest.mark.parametrize("job", ["ingest", *ON_FILES])
def test_a_full_disk_damages_nothing(job, otdist, loans, monkeypatch):
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "3600")
    loans[:100].to_csv("few.csv", index=False)
    command = [*ON_FILES.get(job, ["ingest", "loans.csv"]), "--out", "run", "--overwrite"]
    otdist(*command)
    before = {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        message = otdist(*command, expect=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.count("Cannot write") == 1 and "too large" in message
    assert {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")} == before


def test_a_second_ingest_is_refused(otdist, loans):
    def meanwhile(chunk):
        assert "another run" in otdist("ingest", "loans.csv", "--out", "t.zarr", "--overwrite", expect=2).err

    store_of({"x": [1, 2]}, "t.zarr", meanwhile)
    assert open_store("t.zarr").rows == 2
