import os
import re
import signal
from pathlib import Path

import pytest

SAMPLE = ["sample", "loans.csv", "--sensitive", "sex", "--outcome", "approved", "--size", 200]


def test_workers_draw_the_same_rows_as_threads_and_close_quietly(sample, start_otdist):
    assert "dashboard" not in sample().err
    process = start_otdist(*SAMPLE, "--out", "clustered", "--workers", 2, "--memory-limit", "1GB")
    _, messages = process.communicate()
    assert process.returncode == 0, messages
    assert Path("clustered/sample.csv").read_text() == Path("run/sample.csv").read_text()
    dashboard, *others = [line for line in messages.splitlines() if not re.search(r"done in|^  ", line)]
    assert dashboard.startswith("Dask dashboard: http://127.0.0.1:") and not others


def test_a_running_cluster_is_used_and_left_running(sample, client):
    def tasks_run():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = tasks_run()
    sample("--scheduler", client.scheduler.address)
    assert tasks_run() > before
    assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interrupted_run_leaves_no_process_and_no_output(
    loans, start_otdist, tmp_path, monkeypatch, send, stop
):
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "600")
    process = start_otdist(*SAMPLE, "--out", "run", "--workers", 1)
    assert any("dashboard" in line for line in process.stderr)
    send(process.pid, stop)
    # The pipes close only when the last process that inherited them has ended.
    _, messages = process.communicate(timeout=90)
    assert process.returncode == 130 and "Traceback" not in messages
    assert not (tmp_path / "run").exists()
