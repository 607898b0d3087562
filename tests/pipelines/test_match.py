import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import otdist as library
from otdist.execution import budget
from otdist.transport.exact import pricing
from otdist.transport.matching import epochs

MATCH = ["match", "a.parquet", "b.csv", "--own-units"]


def people(name, rows, seed, sites="xy"):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(seed, size=(rows, 2)), columns=["u", "v"])
    frame = frame.assign(key=[f"<{name[0]}{k}>" for k in range(rows)], site=rng.choice(list(sites), rows))
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    return frame


def test_controls_are_matched_within_groups_and_named_by_their_ids(otdist, result):
    a, b = people("a.parquet", 90, 0, "xyz"), people("b.csv", 400, 1)
    said = otdist(
        *MATCH, "--one-to-one", "--by", "site", "--id", "key", "--where", "v < 1.5", "--out", "run"
    ).err
    pairs = pd.read_parquet("run/matches.parquet")
    assert "'z'" in said and pairs.b_row.is_unique and pairs.mass.sum() == pytest.approx(1)
    assert list(pairs["a.key"]) == list(a.key[pairs.a_row]) and list(pairs["b.key"]) == list(
        b.key[pairs.b_row]
    )
    assert list(pairs.group) == list(a.site[pairs.a_row]) == list(b.site[pairs.b_row])
    least = 0
    for site in "xy":
        costs = cdist(
            *(each[(each.site == site) & (each.v < 1.5)][["u", "v"]] for each in (a, b)), "sqeuclidean"
        )
        least += costs[linear_sum_assignment(costs)].sum()
    assert result()["cost"] == pytest.approx(least / len(pairs), rel=1e-5) == np.mean(pairs.distance**2)
    assert result()["by"] == result()["settings"]["by"] == "site"
    assert result()["farthest"][0]["distance"] == pairs.distance.max()
    assert "&lt;a" in Path("run/report.html").read_text() and result()["files"] == [
        "balance.csv",
        "matches.parquet",
        "report.html",
    ]


def test_weights_give_a_plan_with_their_marginals(otdist, result):
    a, b = (people(name, rows, 0).eval("w = u * u") for name, rows in (("a.parquet", 40), ("b.csv", 60)))
    a.to_parquet("a.parquet")
    b.to_csv("b.csv", index=False)
    otdist(*MATCH, "--weight", "w", "--out", "run")
    pairs = pd.read_parquet("run/matches.parquet")
    for side, rows in (a, "a_row"), (b, "b_row"):
        np.testing.assert_allclose(pairs.groupby(rows).mass.sum(), side.w / side.w.sum(), atol=1e-12)
    assert "--weight" in otdist(*MATCH, "--weight", "w", "--one-to-one", "--out", "other", expect=2).err


def test_a_stopped_run_resumes_from_its_last_epoch(otdist, result, monkeypatch):
    people("a.parquet", 4000, 0)
    people("b.csv", 4000, 1)
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**14)
    run = [*MATCH, "--features", "u,v", "--rounds", 10, "--out"]
    otdist(*run, "whole")
    begun = []

    def noting(work, state, *rest, epoch=epochs._epoch):
        begun.append(state.epoch)
        if begun == [-1, 0, 1]:
            raise KeyboardInterrupt
        return epoch(work, state, *rest)

    monkeypatch.setattr(epochs, "_epoch", noting)
    monkeypatch.setattr("otdist.execution.resuming.Pace.is_worth_keeping", lambda *_: True)
    otdist(*run, "run", expect=130)
    otdist(*run, "run")
    assert begun == [-1, 0, 1, 1, 2] and result()["trace"] == result("whole")["trace"]
    pd.testing.assert_frame_equal(*(pd.read_parquet(f"{each}/matches.parquet") for each in ("run", "whole")))
    assert result()["columns"][0]["mean_move"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("options", [[], ["--ratio", 2, "--caliper", "u=0.5"]])
def test_a_stopped_proof_repeats_no_pass(otdist, monkeypatch, options):
    people("a.parquet", 1500, 0)
    people("b.csv", 1700, 1)
    run = [*MATCH, "--features", "u,v", *options, "--out"]
    passes, blocks, stop_at = [], [], None

    def noting(*arguments, run_each=pricing.run_each, **options):
        if len(passes) == stop_at:
            raise KeyboardInterrupt
        before = len(blocks)
        found = run_each(*arguments, **options)
        passes.append(len(blocks) > before)
        return found

    monkeypatch.setattr(pricing, "run_each", noting)
    monkeypatch.setattr(pricing, "stop_if_abandoned", lambda: blocks.append(1))
    monkeypatch.setattr("otdist.execution.checkpoints._is_quick", lambda *_: False)
    monkeypatch.setattr("otdist.execution.resuming.Pace.is_worth_keeping", lambda *_: True)
    otdist(*run, "whole")
    stop_at = len(passes) - 4
    passes.clear()
    otdist(*run, "run", expect=130)
    passes.clear()
    stop_at = None
    otdist(*run, "run")
    assert passes[-4:] == [True] * 4 and not any(passes[:-4])
    pd.testing.assert_frame_equal(*(pd.read_parquet(f"{each}/matches.parquet") for each in ("run", "whole")))


@pytest.mark.parametrize("by", [["--by", "site", "--by", "sex"], ["--by", "sex,site"]])
def test_pairs_agree_in_every_column_of_by(otdist, result, by):
    rng = np.random.default_rng(2)
    a, b = (
        people(name, rows, 0, "xyz").assign(sex=rng.choice(["f", "m", None], rows))
        for name, rows in (("a.parquet", 60), ("b.csv", 400))
    )
    a.to_parquet("a.parquet")
    b.to_csv("b.csv", index=False)
    otdist(*MATCH, "--one-to-one", "--features", "u,v", *by, "--out", "run")
    pairs = pd.read_parquet("run/matches.parquet")
    a, b = (each.fillna("gap").set_index(["site", "sex"]) for each in (a, b))
    assert len(pairs) == 60 and a.index[pairs.a_row].equals(b.index[pairs.b_row])
    least = 0
    for key in a.index.unique():
        costs = cdist(*(each[each.index.isin([key])][["u", "v"]] for each in (a, b)), "sqeuclidean")
        least += costs[linear_sum_assignment(costs)].sum()
    assert result()["cost"] == pytest.approx(least / 60, rel=1e-5)
    assert sorted(result()["by"]) == ["sex", "site"] and pairs.group.nunique() == a.index.nunique()


@pytest.mark.parametrize("form", ["csv", "parquet", "pandas", "polars", "arrow"])
def test_the_function_gives_the_commands_answer_on_any_table(otdist, result, loans, form):
    parts = {"a": loans[:200], "b": loans[200:900].reset_index(drop=True)}
    for name, part in parts.items():
        part.to_csv(f"{name}.csv", index=False)
        part.to_parquet(f"{name}.parquet")
    otdist("match", "a.csv", "b.csv", "--one-to-one", "--by", "sex", "--id", "id", "--out", "run")
    frames = {"pandas": lambda part: part, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}
    tables = [frames[form](part) if form in frames else f"{name}.{form}" for name, part in parts.items()]
    found = library.match_tables(*tables, one_to_one=True, by="sex", id="id")
    assert found.pairs.equals(pq.read_table("run/matches.parquet"))
    own = json.loads(found.to_json())
    same = own.keys() - {"reference", "current", "encoding"}
    assert {key: own[key] for key in same} == {key: result()[key] for key in same}
    assert "Matched in 200 pairs" in found._repr_html_()
