import gzip
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otdist import progress
from otdist.tables.readers.csv import file as csv_file
from otdist.tables.readers.parquet.file import ParquetFile
from otdist.tables.store.reader import Store

DECISIONS = ["--sensitive", "sex", "--outcome", "approved"]
HONEST = ["--seed", "named by the auditor", "--size", 50]
JOBS = [
    ["ingest", "loans.csv"],
    ["fingerprint", "loans.csv"],
    ["verify", "loans.csv", "--sample", "loans.csv", *HONEST],
    ["sample", "loans.csv", *DECISIONS, "--size", 50],
    ["sample", "loans.csv", "--honest", *HONEST],
    ["distance", "loans.csv", "loans.csv"],
    ["audit", "loans.csv", "--population", "loans.csv", *DECISIONS],
    ["sinkhorn", "loans.csv", "loans.csv"],
    ["sinkhorn", "loans.csv", "loans.csv", "--minibatch", 64],
]


def facts(outcome):
    return dict(re.split(r"  +", line.strip(), maxsplit=1) for line in outcome.out.splitlines()[1:])


def number(text):
    return float(re.search(r"\d[\d,.]*", text)[0].replace(",", ""))


@pytest.fixture
def free_disk(monkeypatch):
    usage = shutil.disk_usage(".")
    return lambda free: monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=free))


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job[0])
def test_a_dry_run_writes_nothing_and_starts_nothing(otdist, loans, tmp_path, job):
    outcome = otdist(*job, "--out", "run", "--dry-run", "--workers", 2, "--flow")
    shown = facts(outcome)
    assert list(shown) == ["Rows", "Passes", "Memory a worker", "Memory, driver", "Disk"]
    assert shown["Rows"].startswith("about 3,000 x 7 columns") and "estimate" in shown["Rows"]
    assert outcome.err == "" and [each.name for each in tmp_path.iterdir()] == ["loans.csv"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_rows_and_disk_are_near_what_is_then_written(otdist, monkeypatch, name):
    monkeypatch.setattr(csv_file, "BLOCK_CHARACTERS", 2**21)
    generator, rows = np.random.default_rng(0), 2**17
    frame = pd.DataFrame(generator.random((rows, 5)).round(6), columns=list("abcde"))
    frame["kind"] = generator.choice(["north", "south"], rows)
    if name.endswith("parquet"):
        frame.to_parquet(name)
    else:
        text = frame.to_csv(index=False).encode()
        Path(name).write_bytes(gzip.compress(text, 1) if name.endswith("gz") else text)
    shown = facts(otdist("ingest", name, "--out", "store", "--dry-run"))
    otdist("ingest", name, "--out", "store")
    written = sum(each.stat().st_size for each in Path("store").rglob("*") if each.is_file())
    assert number(shown["Rows"]) == pytest.approx(rows, rel=0.15)
    assert ("estimate" in shown["Rows"]) == ("csv" in name)
    assert number(shown["Disk"]) == pytest.approx(written / 1e6, rel=0.2)


@pytest.mark.parametrize(
    "job",
    [
        ["fingerprint", "big", "--where", "income > 30"],
        ["sample", "big", "--honest", *HONEST],
        ["sample", "big", "--honest", *HONEST, *DECISIONS],
        ["sample", "big", *DECISIONS, "--size", 50],
        ["distance", "loans.csv", "big"],
        ["audit", "few.csv", "--population", "big", *DECISIONS],
        ["sinkhorn", "big", "few.csv", "--minibatch", 64, "--batches", 2],
    ],
    ids=lambda job: job[0],
)
def test_passes_are_those_that_a_run_makes(otdist, loans, monkeypatch, job):
    loans[:100].to_csv("few.csv", index=False)
    pd.concat([loans] * 25).to_parquet("big.parquet", index=False)
    otdist("ingest", "big.parquet", "--out", "big")
    passes = facts(otdist(*job, "--out", "run", "--dry-run"))["Passes"].split("then")[-1]
    expected = list(map(int, re.findall(r"\d+", passes)))
    stages, reading, stage, read = [], set(), progress.stage, Store.read

    def noting_stages(name, total=None):
        stages.append(total)
        return stage(name, total)

    def noting_reads(store, chunk, names):
        # A pass has a total; a glance at the first chunk has none.
        if stages and stages[-1] and store.url.endswith("big"):
            reading.add(len(stages))
        return read(store, chunk, names)

    monkeypatch.setattr(progress, "stage", noting_stages)
    monkeypatch.setattr(Store, "read", noting_reads)
    otdist(*job, "--out", "run")
    assert expected[0] <= len(reading) <= expected[-1]


def test_a_job_that_would_fill_the_disk_is_refused(otdist, free_disk):
    pd.DataFrame({"x": np.arange(2.0**18)}).to_parquet("rows.parquet")
    free_disk(10**6)
    for extra in [], ["--dry-run"]:
        assert "2 MB of disk" in otdist("ingest", "rows.parquet", "--out", "store", *extra, expect=2).err
    assert not Path("store").exists()
    free_disk(3 * 10**6)
    otdist("ingest", "rows.parquet", "--out", "store")
    # The room that the output holds already is the job's to use.
    free_disk(10**6)
    otdist("ingest", "rows.parquet", "--out", "store", "--overwrite")


def test_workers_are_refused_only_if_a_chunk_cannot_fit(otdist):
    def sparse(name, shape):
        np.lib.format.open_memmap(name, "w+", np.float64, shape)
        return name

    wide, tall = sparse("wide.npy", (4096, 4096)), sparse("tall.npy", (10**7, 16))
    small = ["--out", "run", "--workers", 2, "--memory-limit"]
    refusal = otdist("distance", wide, wide, *small, "256MB", expect=2).err
    assert "they have 256 MB. Raise --memory-limit" in refusal and "dashboard" not in refusal
    shown = facts(otdist("distance", tall, tall, *small, "768MB", "--dry-run"))
    assert shown["Rows"].startswith("10,000,000 x 16") and number(shown["Memory a worker"]) < 768


def test_a_dry_run_reports_a_missing_table(otdist):
    assert "no file or folder" in otdist("fingerprint", "gone.csv", "--out", "run", "--dry-run", expect=2).err


def test_the_disk_that_is_needed_follows_the_store_that_is_made(otdist, free_disk):
    frame = pd.DataFrame({"x": np.arange(2**19) + 0.5})
    frame.to_parquet("rows.parquet")
    frame.to_csv("rows.csv", index=False)

    def shown(*arguments):
        return facts(otdist("fingerprint", *arguments, "--out", "run", "--dry-run"))

    in_place, kept, text = shown("rows.parquet"), shown("rows.parquet", "--keep-store"), shown("rows.csv")
    assert in_place["Disk"] == "about 1 MB" and "ingest" not in in_place["Passes"]
    assert kept["Disk"] == "about 5 MB" and "1 to ingest" in kept["Passes"]
    assert "MB is a temporary store" in text["Disk"] and "2 to ingest" in text["Passes"]
    free_disk(2 * 10**6)
    otdist("fingerprint", "rows.parquet", "--keep-store", "--out", "run", expect=2)
    otdist("fingerprint", "rows.parquet", "--out", "run")
    free_disk(4 * 10**6)
    many_passes = ["cluster", "rows.parquet", "--clusters", 2, "--out", "clusters", "--dry-run"]
    assert "--no-store" in otdist(*many_passes, expect=2).err
    assert "temporary" not in otdist(*many_passes, "--no-store").out


@pytest.mark.parametrize("job", [["fingerprint"], ["cluster", "--clusters", 2, "--no-store"]], ids=str)
def test_passes_over_parquet_are_those_that_a_run_makes(otdist, loans, monkeypatch, job):
    pd.concat([loans] * 25).to_parquet("big.parquet", index=False)
    passes = facts(otdist(*job, "big.parquet", "--out", "run", "--dry-run"))["Passes"]
    fewest, most = map(int, re.findall(r"\d+", passes))
    stages, reading, stage = [], set(), progress.stage

    def noting_stages(name, total=None):
        stages.append(total)
        return stage(name, total)

    def noting_reads(file, *arguments, arrays=ParquetFile.arrays):
        if stages and stages[-1]:
            reading.add(len(stages))
        return arrays(file, *arguments)

    monkeypatch.setattr(progress, "stage", noting_stages)
    monkeypatch.setattr(ParquetFile, "arrays", noting_reads)
    otdist(*job, "big.parquet", "--out", "run")
    assert fewest <= len(reading) <= most


def test_parquet_that_workers_cannot_see_is_ingested_by_the_driver(otdist, loans, result, client):
    loans.to_parquet("memory://unseen/loans.parquet")
    command = ["fingerprint", "memory://unseen/loans.parquet"]
    digest = re.compile("[0-9a-f]{64}")
    alone = otdist(*command, "--out", "alone")
    outcome = otdist(*command, "--out", "run", "--scheduler", client.scheduler.address)
    assert "ingested alone" in " ".join(outcome.err.split())
    assert (
        digest.search(outcome.out)[0] == digest.search(alone.out)[0] and "table.zarr" not in result()["files"]
    )
