import math
import shutil
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from otdist.errors import InputError
from otdist.execution import Executor, run_each
from otdist_pipelines.benchmarks.history import History
from otdist_pipelines.benchmarks.measure import Bench, Figure, Kind
from otdist_pipelines.benchmarks.regressions import with_verdict
from otdist_pipelines.benchmarks.replay import Pass, Recording, record
from otdist_pipelines.benchmarks.stores import gaussian_store
from otdist_pipelines.benchmarks.suites import SUITES, Suite
from otdist_pipelines.jobs.benchmark import BenchmarkSettings

FIXTURE = Path(__file__).parent / "fixtures" / "history-1.parquet"
INVENTED_SUITES = """
import os
from otdist_pipelines.benchmarks.measure import Figure, Kind

def steady(bench):
    seconds = float(os.environ["SECONDS_TAKEN"])
    yield Figure("<case>", "seconds", seconds, Kind.TIME)
    yield Figure("<case>", "times faster", 10 / seconds, Kind.LEAD)

def crashing(bench):
    yield Figure("early", "seconds", 1, Kind.TIME)
    yield Figure("early", "error", float("nan"), Kind.ERROR)
    os._exit(9)
"""
WAIT_FOR_A_PEER = "match", "exact", "unbalanced", "gromov", "pairwise", "barycenter"
SLOW = [
    name
    for name, suite in SUITES.items()
    if any(suite.gigabytes) or name in ("first-run", "sharp", *WAIT_FOR_A_PEER)
]


@pytest.mark.parametrize(
    "suite", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in SUITES]
)
def test_every_suite_runs_and_records_its_figures(otdist, result, suite):
    if missing := [package for package in SUITES[suite].needs if not find_spec(package)]:
        pytest.skip(f"needs {missing[0]}, which `make install` adds")
    otdist("benchmark", "--suites", suite, "--size", "smoke", "--out", "run")
    figures = result()["figures"]
    assert all(figure["suite"] == suite and math.isfinite(figure["value"]) for figure in figures)
    assert len(figures) > 1 and figures[-1]["kind"] == "memory" and figures[-1]["value"] > 10
    assert figures[0]["case"] in Path("run/report.html").read_text()


def test_an_unknown_suite_is_refused(otdist):
    assert "fast-sbs" in otdist("benchmark", "--suites", "warp", expect=2).err


def test_a_small_scratch_disk_is_refused(otdist, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=20e9))
    assert "20.0 GB free" in otdist("benchmark", "--size", "large", expect=2).err


def test_beyond_memory_is_left_out_only_at_the_standard_size():
    assert set(BenchmarkSettings(size="large").suites) - set(BenchmarkSettings().suites) == {"beyond-memory"}


@pytest.mark.parametrize(("value", "met"), [(1, False), (2, True), (5, True), (6, False), (math.nan, False)])
def test_a_figure_knows_whether_it_met_its_target(value, met):
    assert Figure("case", "measure", value, Kind.LEAD, at_least=2, at_most=5).met == met


def test_invented_rows_are_distinct_and_uncorrelated(tmp_path):
    with gaussian_store(Bench("smoke", None, tmp_path), 600_000) as store:
        frame = pd.concat(store.read(k, ["x0", "x1", "x2"]).to_pandas() for k in range(store.chunks))
    assert len(frame.drop_duplicates()) == 600_000
    assert frame.cov().to_numpy().ravel() == pytest.approx([1, 0, 0, 0, 1, 0, 0, 0, 1], abs=0.01)


def test_only_the_stages_that_grew_are_scaled():
    half = Recording([Pass("read", 4, 1.0, 0.1), Pass("fit", 2, 1.0, 0.0)], 3.0)
    whole = Recording([Pass("read", 8, 1.0, 0.1), Pass("fit", 2, 1.1, 0.0), Pass("read", 8, 0.5, 0.0)], 3.0)
    assert whole.scaled(half, 10, 4).seconds == pytest.approx(3 + (80 + 7.9) + 2.2 + 40)


def test_a_stage_that_goes_in_waves_gets_more_and_wider_ones():
    half, whole = (Recording([Pass("files", 4, 1.0, 0.0)] * waves, 1 + waves / 10) for waves in (2, 4))
    scaled = whole.scaled(half, 10, 16)
    assert [each.tasks for each in scaled.passes] == [64, 64, 32]
    assert scaled.driver_seconds == pytest.approx(1 + 40 / 10)


def test_a_recording_has_each_pass_with_its_tasks(start_cluster):
    def work(client):
        run_each(Executor(client), "long naps", time.sleep, [0.05] * 11)
        run_each(Executor(client), "sums", abs, range(3))

    with start_cluster(1) as client:
        naps, sums = record(work, client).passes
    assert (naps.stage, naps.tasks, sums.stage, sums.tasks) == ("long_naps", 11, "sums", 3)
    assert naps.task_seconds >= 0.045


@pytest.fixture
def night(otdist, monkeypatch, tmp_path):
    """Run invented suites, whose time the test chooses, with a history."""
    (tmp_path / "invented_suites.py").write_text(INVENTED_SUITES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    for name in ("steady", "crashing"):
        monkeypatch.setitem(SUITES, name, Suite("invented_suites"))

    def run(seconds, *extra, suites="steady", expect=0):
        monkeypatch.setenv("SECONDS_TAKEN", str(seconds))
        defaults = {
            "--history": "kept/history.parquet",
            "--out": "run",
            "--overwrite": True,
            "--size": "smoke",
        }
        return otdist("benchmark", "--suites", suites, *extra, expect=expect, defaults=defaults)

    return run


def test_a_regression_fails_until_it_is_accepted(night, result):
    for seconds in (1, 1.2, 0.8):
        night(seconds)
    night(2, expect=3)
    assert result()["regressions"] == ["steady, <case>: times faster is 5, against a baseline of 10"]
    page = Path("run/report.html").read_text()
    assert page.count("<polyline") == 3 and page.count("<circle") == 1 and "<case>" not in page
    night(2, "--size", "standard")
    night(2, "--accept")
    night(2)
    ratios = pd.read_parquet("kept/history.parquet").query("kind == 'ratio'")
    assert ratios.verdict.fillna("").tolist() == ["", "", "", "regressed", "", "accepted", ""]


def test_a_crash_fails_the_run_and_loses_no_figure(night, result):
    night(1, suites="crashing,steady", expect=3)
    assert ["code 9" in result()["failures"][0], "nan" in result()["failures"][1]] == [True, True]
    assert pd.read_parquet("kept/history.parquet").suite.tolist() == ["crashing", *["steady"] * 3]


def verdicts(values, kind="ratio", better="higher", tolerance=0.6):
    rows = []
    for value in values:
        rows.append(
            with_verdict({"value": value, "kind": kind, "better": better}, rows, tolerance, accept=False)
        )
    return [row["verdict"] for row in rows]


def test_neither_a_lasting_nor_a_gradual_loss_becomes_the_norm():
    assert verdicts([10] * 3 + [5] * 30)[3:] == ["regressed"] * 30
    assert verdicts([10 * 0.98**night for night in range(40)])[-1] == "regressed"
    assert verdicts([10] * 7 + [30] * 7 + [12])[-1] == "regressed"


def test_a_ratio_is_judged_by_its_own_noise():
    noise = np.random.default_rng(0).normal(size=200)
    for spread, harmless, harmful in (0.03, 0.93, 0.8), (0.3, 0.55, 0.2):
        values = list(10 * np.exp(spread * noise))
        assert verdicts(values, tolerance=None)[7:].count("regressed") <= 1
        assert [verdicts([*values, 10 * share], tolerance=None)[-1] for share in (harmless, harmful)] == [
            "passed",
            "regressed",
        ]


def test_noise_gains_and_raw_seconds_never_regress():
    assert set(verdicts([10, 10, 10, 10 / 1.25**2, 10 * 1.25**2, 50])[3:]) == {"passed"}
    assert verdicts([1, 1, 1, 0.1, 2], better="lower")[3:] == ["passed", "regressed"]
    assert verdicts([1, 1, 1, 100], "time", "lower")[-1] is None


@pytest.fixture
def rows():
    return History(str(FIXTURE)).rows()


def test_the_first_format_is_read_and_extended_through_a_url(rows, tmp_path):
    assert [(row["value"], row["verdict"]) for row in rows] == [(2.0, None), (1.0, "regressed")]
    history = History(f"memory://{tmp_path.name}/history.parquet")
    history.check()
    assert history.append(rows) == history.append(rows) == []
    assert history.rows() == rows * 2


@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_damaged_or_missing_history_is_restored(rows, tmp_path, kept):
    history = History(str(path := tmp_path / "history.parquet"))
    history.append(rows)
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert "restored" in history.append(rows)[0]
    assert len(pd.read_parquet(path)) == 4


def test_a_failed_write_leaves_the_history(rows, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    history = History(str(tmp_path / "history.parquet"))
    history.append(rows)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        history.append(rows)
    assert history.rows() == rows and not list(tmp_path.glob("*unfinished*"))


def test_another_file_is_refused_and_left_alone(otdist):
    pd.DataFrame({"mine": [1]}).to_parquet("mine.parquet")
    assert (
        "no benchmark history"
        in otdist("benchmark", "--suites", "sliced", "--history", "mine.parquet", expect=2).err
    )
    assert pd.read_parquet("mine.parquet").mine.tolist() == [1]


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr("otdist_pipelines.benchmarks.history.FORMAT", 0)
    with pytest.raises(InputError, match="upgrade"):
        History(str(FIXTURE)).rows()
