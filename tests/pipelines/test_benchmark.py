import math
from pathlib import Path

import pytest

from otdist_pipelines.benchmarks.measure import Figure, Kind
from otdist_pipelines.jobs.benchmark import SUITES


@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_runs_and_records_its_figures(otdist, result, suite):
    otdist("benchmark", "--suites", suite, "--size", "smoke", "--out", "run")
    figures = result()["figures"]
    assert all(figure["suite"] == suite and math.isfinite(figure["value"]) for figure in figures)
    assert figures[0]["case"] in Path("run/report.html").read_text()


def test_an_unknown_suite_is_refused(otdist):
    assert "fast-sbs" in otdist("benchmark", "--suites", "warp", expect=2).err


@pytest.mark.parametrize(("value", "met"), [(1, False), (2, True), (5, True), (6, False), (math.nan, False)])
def test_a_figure_knows_whether_it_met_its_target(value, met):
    assert Figure("case", "measure", value, Kind.LEAD, at_least=2, at_most=5).met == met
