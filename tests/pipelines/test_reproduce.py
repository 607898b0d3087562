import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

from otdist.randomness import stream
from otdist_pipelines.benchmarks.paper.datasets import DATA_SETS
from otdist_pipelines.benchmarks.paper.experiments import EXPERIMENTS, summarise
from otdist_pipelines.benchmarks.paper.measures import transport_cost
from otdist_pipelines.benchmarks.paper.tables import TABLES, read_table
from otdist_pipelines.benchmarks.paper.trials import Shared, over_rows
from otdist_pipelines.jobs.reproduce.report import TITLES, plot

SYNTHETIC = ("reproduce", "--experiments", "synthetic", "--runs", 2)


def test_synthetic_runs_are_summarised_and_do_not_depend_on_the_cluster(otdist, result, client):
    otdist(*SYNTHETIC, "--out", "run")
    otdist(*SYNTHETIC, "--out", "cluster", "--scheduler", client.scheduler.address)
    runs, on_cluster = (pd.read_parquet(f"{folder}/runs.parquet") for folder in ("run", "cluster"))
    pd.testing.assert_frame_equal(runs.drop(columns="seconds"), on_cluster.drop(columns="seconds"))

    honest = runs.method == "honest"
    assert runs[~honest].parity_gap.max() < 0.011 < runs[honest].parity_gap.mean()
    assert runs[runs.method.isin(["sbs", "fastsbs", "fastsbs-tree", "otdist"])].held_out.max() < 1
    expected = runs.groupby(["method", "setting"]).held_out.agg(["mean", "sem"])
    figures = result()["experiments"]["synthetic"]["figures"]
    assert len(figures) == 1 + 6 * 5
    for figure in figures[1:]:
        mean, error = expected.loc[figure["method"], figure["setting"]]
        assert figure["held_out"] == pytest.approx({"mean": mean, "standard_error": error})
    assert "FastSBS-Tree" in Path("run/synthetic.svg").read_text()
    assert "deliberately biased" in Path("run/report.html").read_text()


def test_one_timed_run_can_be_plotted():
    rows = [{"data": "synthetic", **row} for row in over_rows(Shared({}, 0, 5), "synthetic", 1, (1000,))]
    assert b">1,000<" in plot("timing", {"varies": "rows", "figures": summarise(rows)})
    assert list(TITLES) == list(EXPERIMENTS)


def test_the_transport_cost_is_that_of_the_best_matching():
    sample, reference = np.random.default_rng(0).normal(size=(2, 40, 3))
    costs = ((sample[:, None] - reference) ** 2).sum(axis=2)
    assert transport_cost(sample, reference) == pytest.approx(costs[linear_sum_assignment(costs)].mean())


@pytest.mark.parametrize(("name", "sizes"), [("compas", (4000, 1278)), ("adult-logistic", (20_000, 18_842))])
def test_the_public_tables_split_as_published(public_data, name, sizes):
    data = DATA_SETS[name]
    population, reference = data.split(read_table(TABLES[data.table], public_data)[0], stream(0, "test"))
    assert (len(population.x), len(reference.x)) == sizes
    favoured, others = population.outcome[population.sensitive], population.outcome[~population.sensitive]
    assert 0.15 < favoured.mean() - others.mean() < 0.28


def test_data_that_is_missing_or_wrong_is_named(otdist, tmp_path):
    def refusal(*options):
        return " ".join(otdist("reproduce", *options, expect=2).err.split())

    assert "--data" in refusal()
    assert "--data 'nowhere'" in refusal("--data", "nowhere")
    assert "has no adult.data" in refusal("--data", ".")
    assert "adult-forest" in refusal("--experiments", "adult")
    (tmp_path / "compas-scores-two-years.csv").write_text("a,b\n1,2\n")
    assert "COMPAS data as published" in refusal("--data", ".", "--experiments", "compas")
    assert not Path("reproduce-run").exists()


def test_a_file_that_was_cut_short_is_refused(otdist, public_data, tmp_path):
    shutil.copy(public_data / "adult.test", tmp_path)
    (tmp_path / "adult.data").write_bytes((public_data / "adult.data").read_bytes()[:100_000])
    assert "48,842" in otdist("reproduce", "--data", ".", "--experiments", "adult-forest", expect=2).err


def test_the_extra_is_named_when_it_is_missing(otdist, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert "`reproduce` extra" in " ".join(otdist(*SYNTHETIC, expect=2).err.split())
