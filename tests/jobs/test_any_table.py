"""A job's function reads any table alike, on threads or on a cluster, and leaves no copy of it behind."""

import shutil
import stat
import tempfile

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import otdist
from otdist.errors import InputWarning, LocalWorkWarning
from otdist.jobs import Run, read_table
from otdist.tables.selection.rows import load_rows


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def far_workers(monkeypatch):
    """As if the workers were on other machines, with other temporary folders."""
    for module in "jobs.run", "tables.ingesting", "tables.readers.dask_frames":
        monkeypatch.setattr(f"otdist.{module}.unseen_by_workers", lambda client, files: files[0])


def people(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "pay": rng.lognormal(3, 1, rows).round(2),
            "site": rng.choice(["north", "south", "west"], rows),
        }
    )


def read(table, client=None):
    return read_table(table, otdist.ReadOptions(), Run(client), lambda names: None)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_dask_frame_has_the_rows_and_columns_of_its_pandas_copy(client, on_cluster):
    rows = np.arange(300)
    whole = people(300, 0).assign(
        late=pd.array(np.where(rows < 200, None, "word"), "string"),
        gaps=np.nan,
        count=pd.array(np.where(rows % 7, rows, None), "Int64"),
        day=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rows, "D"),
        flag=rows % 3 == 0,
        grade=rows // 60,
    )
    frame = dd.from_pandas(whole.set_index(pd.Index(rows * 2, name="key")), 12)
    # Each partition has categories of its own, and some have no rows.
    frame = frame.astype({"grade": "category", "site": "category"})[(frame.grade != 1)]
    found, expected = read(frame, client if on_cluster else None), read(frame.compute())
    assert (found.columns, found.chunk_rows) == (expected.columns, expected.chunk_rows)
    assert load_rows(found).equals(load_rows(expected)) and found.rows == 240


@pytest.mark.parametrize("values", [[1, 2, "a", "b"], [1, 2, 3, "b"]])
def test_a_column_of_mixed_objects_is_left_out(values):
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(pd.DataFrame({"x": [1.0, 2, 3, 4], "mixed": values}), 2)
        with pytest.warns(InputWarning, match="'mixed' is left out"):
            assert load_rows(read(frame)).column_names == ["x"]


def test_a_dask_frame_is_computed_once_and_only_after_its_names_are_checked():
    computed = []

    def noted(part):
        computed.append(len(part))
        return part

    whole = people(90, 0)
    frame = dd.from_pandas(whole, 3)
    frame = frame.map_partitions(noted, meta=frame._meta)
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(otdist.InputError, match="'site'"):
            otdist.match_tables(frame, whole, by="stie")
        assert not computed
        otdist.match_tables(frame, whole, by="site")
    assert computed == [30, 30, 30]


def test_a_dask_frame_without_rows_is_refused():
    frame = dd.from_pandas(people(9, 0), 3)
    with pytest.raises(otdist.InputError, match="The table has no rows"):
        read(frame[frame.age < 0])


@pytest.mark.parametrize("form", ["csv", "parquet", "pandas", "dask"])
def test_a_cluster_gives_the_same_pairs_from_private_files_that_end_with_the_result(
    client, temporary, tmp_path, form
):
    def given(frame):
        if form in ("csv", "parquet"):
            getattr(frame, f"to_{form}")(path := tmp_path / f"{len(frame)}.{form}", index=False)
            return path
        return dd.from_pandas(frame, 3) if form == "dask" else frame

    a, b = people(80, 0), people(200, 1)
    expected = otdist.match_tables(a, b, one_to_one=True).pairs
    found = otdist.match_tables(given(a), given(b), one_to_one=True, client=client)
    assert found.pairs.equals(expected)
    assert [stat.S_IMODE(each.stat().st_mode) for each in temporary.iterdir()] == [0o700]
    del found
    assert not list(temporary.iterdir())


def test_workers_that_cannot_see_the_temporary_folder_leave_the_work_to_the_driver(client, far_workers):
    a, b = people(80, 0), people(200, 1)
    with pytest.warns(LocalWorkWarning, match="TMPDIR"):
        found = otdist.match_tables(dd.from_pandas(a, 3), b, one_to_one=True, client=client)
    assert found.pairs.equals(otdist.match_tables(a, b, one_to_one=True).pairs)


def test_ingest_takes_the_reading_options_as_keywords(tmp_path):
    (path := tmp_path / "codes.csv").write_text("code,pay\n7,1\n8,none given\n")
    store = otdist.ingest(path, tmp_path / "store", text="code", na="none given")
    assert load_rows(store).to_pydict() == {"code": ["7", "8"], "pay": [1, None]}
    with pytest.raises(otdist.InputError, match="within `options`"):
        otdist.ingest(path, tmp_path / "other", otdist.ReadOptions(delimiter=","), text="code")


@pytest.mark.parametrize(("free", "copies"), [(10**12, 1), (10**4, 0)])
def test_parquet_is_copied_only_if_there_is_plenty_of_room(temporary, tmp_path, monkeypatch, free, copies):
    people(300, 0).to_parquet(path := tmp_path / "people.parquet")
    usage = shutil.disk_usage(temporary)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    found = otdist.cluster_table(path, clusters=3)
    assert found.sizes.tolist() == [100] * 3 and len(list(temporary.iterdir())) == copies
