from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr

from otdist import cluster_table
from otdist_pipelines.jobs.cluster import stages


@pytest.fixture
def shops(tmp_path):
    """Three planted groups, also saved as shops.csv."""
    rng, group = np.random.default_rng(0), np.arange(600) % 3
    frame = pd.DataFrame(
        {
            "id": np.arange(600),
            "rows": rng.normal(1000 + 300 * group, 10),
            "=rent": np.where(rng.random(600) < 0.05, np.nan, rng.normal(-5 * group, 0.5)),
            "town": np.array(["<b>Ayr", "Bath", "Cork"])[group],
            "opened": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(400 * group + rng.integers(30, size=600), "D"),
        }
    )
    frame.to_csv(tmp_path / "shops.csv", index=False)
    return frame


def labels():
    return zarr.open_array("run/labels.zarr", mode="r")[:]


def test_labels_centroids_and_report_describe_the_planted_groups(otdist, result, shops):
    said = otdist("cluster", "shops.csv", "--clusters", 3, "--where", "id >= 30", "--out", "run").out
    assert "3 clusters of 190 rows" in said and "scaled" in said
    assert (labels()[:30] == -1).all() and len(set(zip(labels()[30:], shops.town[30:], strict=True))) == 3

    centroids, groups = pd.read_parquet("run/centroids.parquet"), shops[30:].groupby(labels()[30:])
    assert list(centroids.cluster) == [0, 1, 2] and list(centroids.rows_) == [190] * 3
    assert np.allclose(centroids[["rows", "=rent"]], groups[["rows", "=rent"]].mean(), rtol=1e-12)
    assert (centroids.opened - groups.opened.mean()).abs().max() < pd.Timedelta("1s")
    assert np.array_equal(centroids["town=Bath"], groups.town.first() == "Bath")
    assert np.allclose(pd.read_csv("run/centroids.csv")["'=rent"], centroids["=rent"])

    bath = result()["clusters"][labels()[31]]
    assert [(each["name"], each["mean"]) for each in bath["traits"]] == [("town=Bath", 1)]
    assert bath["traits"][0]["deviations"] == pytest.approx(2**0.5)
    page = Path("run/report.html").read_text()
    assert "town=&lt;b&gt;Ayr" in page and "an identifier" in page


def test_own_units_give_the_inertia_in_them(otdist, result, shops):
    otdist("cluster", "shops.csv", "--clusters", 3, "--features", "rows", "--own-units", "--out", "run")
    assert result()["inertia"] == pytest.approx(200 * shops.groupby("town").rows.var(ddof=0).sum(), rel=1e-3)


def test_clusters_left_empty_are_named(otdist, result, shops):
    otdist(
        "cluster", "shops.csv", "--clusters", 6, "--features", "town", "--assign", "softmax", "--out", "run"
    )
    assert sorted(each["rows"] for each in result()["clusters"]) == [0, 0, 0, 200, 200, 200]
    assert "no rows" in result()["warnings"][0]


def test_a_run_that_failed_late_can_be_repeated(otdist, shops, monkeypatch):
    def write_centroids(*arguments):
        raise OSError("no space left")

    with monkeypatch.context() as patched:
        patched.setattr(stages, "write_centroids", write_centroids)
        otdist("cluster", "shops.csv", "--clusters", 4, "--out", "run", expect=1)
    otdist("cluster", "shops.csv", "--clusters", 4, "--out", "run")
    assert list(np.bincount(labels())) == [150] * 4


def test_a_dry_run_and_refusals_write_no_result(otdist, shops):
    assert "Passes" in otdist("cluster", "shops.csv", "--clusters", 3, "--dry-run", "--out", "run").out
    assert "600 rows" in otdist("cluster", "shops.csv", "--clusters", 601, "--out", "run", expect=2).err
    assert (
        "'town'"
        in otdist("cluster", "shops.csv", "--clusters", 2, "--exclude", "twon", "--out", "run", expect=2).err
    )
    assert not Path("run/result.json").exists()


def test_a_fit_that_stops_short_is_written_and_fails(otdist, loans, result):
    outcome = otdist("cluster", "loans.csv", "--clusters", 4, "--max-steps", 1, "--out", "run", expect=3)
    assert (
        outcome.out.startswith("NOT CONVERGED") and "<h1>NOT CONVERGED" in Path("run/report.html").read_text()
    )
    assert not result()["converged"] and len(labels()) == len(loans)


@pytest.mark.parametrize("form", ["parquet", "pandas", "dask"])
def test_the_function_gives_the_commands_answer(otdist, result, shops, form):
    shops.to_parquet("shops.parquet")
    otdist("cluster", "shops.parquet", "--clusters", 4, "--where", "id >= 30", "--out", "run")
    table = {"parquet": "shops.parquet", "pandas": shops, "dask": dd.from_pandas(shops, 4)}[form]
    found = cluster_table(table, clusters=4, where="id >= 30")
    assert np.array_equal(found.labels, labels()) and found.centroids.equals(
        pq.read_table("run/centroids.parquet")
    )
    own = found.to_dict()
    same = own.keys() - {"input", "encoding"}
    assert {key: own[key] for key in same} == {key: result()[key] for key in same}
    assert "town=&lt;b&gt;Ayr" in found._repr_html_()
