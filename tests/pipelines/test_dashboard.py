import re
from pathlib import Path

import pytest


@pytest.fixture
def fingerprint(otdist, loans, client):
    def run(*extra, expect=0):
        where = ["--where", "income > 30", "--scheduler", client.scheduler.address]
        return otdist("fingerprint", *extra, "loans.csv", "--out", "run", *where, expect=expect)

    return run


def test_tasks_and_spans_are_named_after_the_job_and_its_stages(fingerprint, client):
    def spans(dask_scheduler):
        return [
            (span.name, group.prefix.name)
            for span in dask_scheduler.extensions["spans"].spans.values()
            for group in span.groups
        ]

    assert f"Dask dashboard: {client.dashboard_link}" in fingerprint().err
    nested = ("otdist fingerprint", "fingerprint_population", "choosing rows")
    assert (nested, "choosing_rows") in client.run_on_scheduler(spans)


def test_the_performance_report_is_published_with_the_results(fingerprint, result):
    fingerprint("--performance-report")
    page = Path("run/dask-report.html").read_text()
    assert "choosing_rows" in page and not re.search(r"<script[^>]* src=", page)
    assert "dask-report.html" in result()["files"]
    fingerprint("--overwrite", "--performance-report", "reports/dask.html")
    assert "choosing_rows" in Path("reports/dask.html").read_text()
    assert not Path("run/dask-report.html").exists()


def test_the_performance_report_replaces_nothing_and_needs_a_cluster(fingerprint, otdist):
    Path("mine.html").write_text("mine")
    assert "exists" in fingerprint("--performance-report", "mine.html", expect=2).err
    assert "job's own report" in fingerprint("--performance-report", "run/report.html", expect=2).err
    assert "ends in .html" in fingerprint("--overwrite", "--performance-report=loans.csv", expect=2).err
    alone = otdist("fingerprint", "loans.csv", "--out", "run", "--performance-report", expect=2)
    assert "needs --workers or --scheduler" in alone.err
