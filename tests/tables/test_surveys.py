from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist import progress
from otdist.errors import InputError
from otdist.execution import fold
from otdist.execution.executor import Executor
from otdist.execution.fold import Rows, run
from otdist.tables.distributions import distributions_of
from otdist.tables.encoding.points import choose_encoding
from otdist.tables.ingesting import ingest
from otdist.tables.leakage import finding_leaks
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.readers.read_options import ReadOptions
from otdist.tables.selection.groups import choose_cells
from otdist.tables.selection.rows import ROW
from otdist.tables.surveys import profile_columns, select_rows

THREADS = Executor()
ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)


@pytest.fixture(autouse=True)
def several_tasks(monkeypatch):
    monkeypatch.setattr(fold, "_RUN_VALUES", 4096)


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(0), 3000
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "x": np.where(rng.random(rows) < 0.1, np.nan, 1e9 + rng.normal(size=rows)),
            "tenths": rng.integers(0, 21, rows) / 10,
            "sex": rng.choice(np.array(["f", "m", None]), rows),
            "y": rng.integers(0, 2, rows),
        }
    )


def survey(table, where=(), required=(), executor=THREADS):
    selection = select_rows(table, where, executor, required)
    return selection, profile_columns(selection, [column.name for column in table.columns], executor)


def leaks(selection, cells, names, executor):
    outcomes = cells.counts(selection, executor).sum(axis=0)
    finding = finding_leaks(
        selection, cells.outcome, outcomes, [name for name in names if name != cells.outcome.name]
    )
    return run(Rows(executor, *finding.reads), finding)[0]


def given_away(table, sensitive, outcome, positive=()):
    selection, profile = survey(table)
    cells = choose_cells(profile, [sensitive], outcome, positive)
    return {each.name for each in leaks(selection, cells, list(profile), THREADS)}


def test_a_selection_equals_pandas_with_whole_partial_and_empty_chunks(frame):
    frame.loc[:600, ["sex", "x"]] = ["f", 0.0]
    selection = select_rows(ArrowTable(frame, 256), ["row < 700 or row > 1500"], THREADS, ["Sex", "x", "y"])
    matching = frame.query("row < 700 or row > 1500")
    rows = matching.dropna().row.to_numpy()
    assert (selection.rows, selection.incomplete) == (len(rows), len(matching) - len(rows))
    assert selection.missing == {"sex": matching.sex.isna().sum(), "x": matching.x.isna().sum()}
    np.testing.assert_array_equal(selection.columns([ROW]).read()[ROW], rows)
    np.testing.assert_array_equal(
        pa.Table.from_batches(selection.batches(300, 999, ["row"]))[0], rows[300:999]
    )
    positions = np.random.default_rng(0).integers(0, len(rows), 200)
    np.testing.assert_array_equal(selection.table_rows(positions), rows[positions])


def test_progress_counts_every_row_and_an_unfiltered_table_needs_no_pass(frame):
    stages = []

    @contextmanager
    def listener(name, total):
        steps = []
        yield steps.append
        stages.append((name, total, sum(steps), len(steps) > 1))

    with progress.listening(listener):
        survey(ArrowTable(frame, 256))
    assert stages == [("Profiling columns", 3000, 3000, True)]


@pytest.mark.parametrize(
    ("where", "message"), [("row < 0", "none of the 3,000 rows"), ("sex is null", "lacks a value in 'sex'")]
)
def test_keeping_no_rows_is_an_error(frame, where, message):
    with pytest.raises(InputError, match=message):
        select_rows(ArrowTable(frame), [where], THREADS, ["sex"])


@pytest.mark.parametrize("chunk_rows", [64, 4096])
def test_a_profile_equals_pandas(frame, chunk_rows):
    frame.loc[:200, "x"] = np.nan
    _, profile = survey(ArrowTable(frame, chunk_rows), ["y = 1"])
    kept, x = frame[frame.y == 1], profile["x"]
    assert (x.count, x.missing) == (kept.x.count(), kept.x.isna().sum())
    assert (x.minimum, x.maximum) == (kept.x.min(), kept.x.max())
    assert x.mean == pytest.approx(kept.x.mean(), abs=1e-5)
    assert x.std == pytest.approx((kept.x - 1e9).std(ddof=0), rel=1e-6)
    assert x.counts is None
    for name in ("tenths", "sex"):
        assert profile[name].counts == kept[name].value_counts().to_dict()


def test_distributions_equal_numpy_and_pandas(frame):
    frame.loc[5, "x"] = 1e30
    selection, profile = survey(ArrowTable(frame, 256))
    found = distributions_of(selection, profile, list(frame), THREADS)
    for name in ("row", "x", "tenths"):
        edges = [-np.inf, *found[name].edges, np.inf]
        expected = [*np.histogram(frame[name].dropna(), edges)[0], frame[name].isna().sum()]
        assert found[name].counts.tolist() == expected
        assert len(found[name].labels) == len(expected)
        assert found[name].shares.max() < 0.25
    assert found["tenths"].labels[4] == "0.3 to under 0.4"
    by_level = frame.sex.fillna("(missing)").value_counts().to_dict() | {"(other)": 0}
    assert dict(zip(found["sex"].labels, found["sex"].counts, strict=True)) == by_level
    sample = found["y"].of(pa.table({"y": [1, 1, 7, None]}))
    assert (sample.labels, sample.counts.tolist()) == (("0", "1", "(other)", "(missing)"), [0, 2, 1, 1])


def test_dates_are_binned_by_day_up_to_the_year_9999():
    days = pa.array([*range(100), *range(2_932_797, 2_932_897)], pa.date32())
    selection, profile = survey(ArrowTable({"until": days}))
    found = distributions_of(selection, profile, ["until"], THREADS)["until"]
    assert (found.labels[0], found.counts[1], found.counts[-3]) == ("under 1970-01-01", 100, 100)


@pytest.mark.parametrize("positives", [100, 100_000])
@pytest.mark.parametrize("order", [["y", "noise"], ["s", "y"], ["noise"]])
def test_leaks_are_found_in_sorted_tables_however_rare_the_outcome(positives, order):
    rng, rows = np.random.default_rng(0), 200_000
    score = rng.normal(size=rows)
    y = score >= np.sort(score)[-positives]
    frame = pd.DataFrame(
        {
            "y": y,
            "s": rng.integers(0, 2, rows),
            "score": score,
            "gappy": np.where(y, rng.random(rows), np.nan),
            "word": np.where(y ^ (rng.random(rows) < 0.02), "a", "b"),
            "noise": rng.random(rows),
            "related": y + rng.normal(size=rows),
            "many": rng.integers(0, 4000, rows).astype(str),
        }
    )
    assert given_away(ArrowTable(frame.sort_values(order), 1024), "s", "y") == {"score", "gappy", "word"}


def test_worker_processes_give_the_same_results_as_threads(frame, client):
    def results(executor):
        selection, profile = survey(ArrowTable(frame, 256), ["tenths > 0.5"], ["sex"], executor)
        cells = choose_cells(profile, ["sex"], "y")
        return (
            choose_encoding(profile),
            cells.counts(selection, executor).tolist(),
            distributions_of(selection, profile, ["x"], executor)["x"].counts.tolist(),
            leaks(selection, cells, ["copy", "x"], executor),
        )

    frame["copy"] = frame.y
    assert results(Executor(client)) == results(THREADS)


def test_compas(public_data, tmp_path):
    table = ingest(public_data / "compas-scores-two-years.csv", tmp_path / "store")
    where = ["-30 <= days_b_screening_arrest <= 30", "race in ['African-American', 'Caucasian']"]
    selection, profile = survey(table, where, ["race", "two_year_recid"])
    cells = choose_cells(profile, ["race"], "two_year_recid")
    assert cells.counts(selection, THREADS).tolist() == [[1514, 1661], [1281, 822]]
    encoding = choose_encoding(profile, never=["two_year_recid"], always=["race"])
    assert encoding.left_out["id"] == "an identifier"
    assert encoding.left_out["violent_recid"] == "empty"
    assert encoding.left_out["priors_count.1"] == "a copy of priors_count"
    assert np.isfinite(encoding.points(selection).read()).all()
    found = given_away(table, "race", "two_year_recid")
    assert found >= {"is_recid", "r_charge_degree"}
    assert not found & {"age", "priors_count", "decile_score", "id"}
    assert "decile_score" in given_away(table, "race", "score_text", ["Medium", "High"])


def test_adult(public_data, tmp_path):
    options = ReadOptions(names=tuple(ADULT.split(",")), na=("?",))
    table = ingest(public_data / "adult.data", tmp_path / "store", options)
    selection, profile = survey(table)
    cells = choose_cells(profile, ["sex"], "income")
    assert cells.outcome.members(1) == (">50K",)
    assert cells.counts(selection, THREADS).tolist() == [[9592, 1179], [15128, 6662]]
    assert choose_encoding(profile, never=["income"]).left_out == {"income": "the outcome"}
    assert given_away(table, "sex", "income") == set()


def test_an_encoding_of_red_wine_applies_to_white(public_data, tmp_path):
    files = [public_data / f"winequality-{colour}.csv" for colour in ("red", "white")]
    red, white = (survey(ingest(file, tmp_path / file.stem)) for file in files)
    reference, current = (pd.read_csv(file, sep=";") for file in files)
    expected = ((current - reference.mean()) / reference.std(ddof=0)).to_numpy()
    points = choose_encoding(red[1]).points(white[0]).read()
    np.testing.assert_allclose(points.clip(max=20), expected.clip(max=20), atol=1e-5)
