"""The passes that each job makes over a table, as the manual lists them, and jobs on Parquet in place."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from otdist.execution import budget
from otdist.execution.reduction import Reduction
from otdist.tables.store.reader import Store
from otdist_pipelines.runtime.flags import with_flags

DESIGN = Path(__file__).parents[2] / "docs" / "explanation" / "design.md"
DECISIONS = ["--sensitive", "sex", "--outcome", "approved"]
HONEST = ["--seed", "named by the auditor", "--size", 50]
JOBS = {
    "fingerprint": ["fingerprint", "@"],
    "sample --honest": ["sample", "@", "--honest", *HONEST],
    "sample": ["sample", "@", *DECISIONS, "--size", 200, "--slices", 8],
    "distance": ["distance", "@", "few.csv", "--slices", 8],
    "audit": ["audit", "few.csv", "--population", "@", *DECISIONS, "--seed", 0],
    "sinkhorn": ["sinkhorn", "@", "few.csv", "--tolerance", 0.01],
    "cluster": ["cluster", "@", "--clusters", 2],
}


def on(table, job):
    return [table if word == "@" else word for word in JOBS[job]]


def listed_passes(job):
    """A pattern, from the job's line in the manual, where a pass that may repeat or be left out ends in *."""
    (line,) = re.findall(rf"^\| `{job}` \| (.*) \|$", DESIGN.read_text(encoding="utf-8"), re.MULTILINE)
    return "".join(f"({name.strip('*')};){'*' * name.endswith('*')}" for name in re.findall("`(.*?)`", line))


@pytest.mark.parametrize("job", JOBS)
def test_a_job_makes_the_passes_that_the_manual_lists(job, otdist, loans, monkeypatch):
    loans[:20].to_csv("few.csv", index=False)
    pd.concat([loans] * 25).to_parquet("big.parquet", index=False)
    otdist("ingest", "big.parquet", "--out", "big")
    # So that the table counts as one that cannot be loaded, though the draw's candidates can.
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**20 if job == "sample" else 2**18)
    passes = []
    stages = []
    columns_read = []

    def noting_passes(reduction, *arguments, over=Reduction.over, **options):
        stages.append(reduction.stage)
        before = len(columns_read)
        total = over(reduction, *arguments, **options)
        passes.extend([reduction.stage] * (len(columns_read) > before))
        stages.pop()
        return total

    def noting_reads(store, chunk, names, read=Store.read):
        if stages and store.url.endswith("big"):
            columns_read.extend(names)
        return read(store, chunk, names)

    monkeypatch.setattr(Reduction, "over", noting_passes)
    monkeypatch.setattr(Store, "read", noting_reads)
    otdist(*on("big", job), "--out", "run")
    assert re.fullmatch(listed_passes(job), "".join(f"{name};" for name in passes)), passes
    if job == "sample":
        assert len(columns_read) <= 5 * len(loans.columns)


def figures(result):
    """Without what says where the table lay and when the job ran."""
    if isinstance(result, dict):
        unlike = "fingerprint", "settings", "started", "seconds", "files"
        return {key: figures(value) for key, value in result.items() if key not in unlike}
    return (
        list(map(figures, result))
        if isinstance(result, list)
        else float(f"{result:.9g}")
        if isinstance(result, float)
        else result
    )


@pytest.mark.parametrize("job", JOBS)
def test_parquet_in_place_gives_what_its_store_gives(job, otdist, loans, result):
    loans[:100].to_csv("few.csv", index=False)
    loans.to_parquet("loans.parquet", row_group_size=700)
    otdist(*on("loans.parquet", job), "--out", "run", "--no-store")
    assert not {"table.zarr", "reference.zarr", "current.zarr", "population.zarr", "sample.zarr"} & set(
        result()["files"]
    )
    in_place = result()
    otdist(*on("loans.parquet", job), "--out", "run", "--overwrite")
    assert figures(in_place) == figures(result())


@pytest.mark.parametrize("job", ["distance", "sinkhorn", "cluster"])
@pytest.mark.parametrize("choice", [["--features", "income,sex"], ["--exclude", "region,balance"]])
def test_columns_that_are_not_needed_are_not_read(job, choice, otdist, loans):
    loans[:100].to_csv("few.csv", index=False)
    loans.to_parquet("loans.parquet")
    data = np.fromfile("loans.parquet", np.uint8)
    for name in "region", "balance":
        column = pq.read_metadata("loans.parquet").row_group(0).column(list(loans).index(name))
        data[column.dictionary_page_offset :][: column.total_compressed_size] = 255
    data.tofile("loans.parquet")
    otdist(*on("loans.parquet", job), *choice, "--where", "approved = 'yes'", "--out", "run", "--no-store")
    assert "Cannot read" in otdist(*on("loans.parquet", job), "--out", "all", "--no-store", expect=2).err


def test_arguments_become_flags_but_the_users_text_stays():
    message = "`where`: cannot read '`size` >> 3'; pass `na='?'` or `skip_rows=2`, with the `s3` extra"
    expected = "--where: cannot read '`size` >> 3'; pass --na '?' or --skip-rows 2, with the `s3` extra"
    assert with_flags(message, ["where", "size", "na", "skip_rows"]) == expected


def test_a_repeated_name_is_two_columns_in_place_too(otdist, loans, result):
    pq.write_table(pa.table([loans.income, loans.sex, loans.region], ["x", "b", "b"]), "t.parquet")
    otdist("distance", "t.parquet", "t.parquet", "--slices", 8, "--out", "run", "--no-store")
    assert [each["name"] for each in result()["encoding"]["used"]] == ["x", "b", "b.1"]
