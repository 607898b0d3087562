import json
import time
from pathlib import Path

import pandas as pd
import pytest

# Before Prefect itself, whose telemetry it switches off.
import otdist_pipelines.flows  # noqa: F401


@pytest.fixture(scope="session")
def prefect():
    from prefect.client.orchestration import get_client
    from prefect.testing.utilities import prefect_test_harness

    with prefect_test_harness(server_startup_timeout=120), get_client(sync_client=True) as client:
        yield client


def latest_run(prefect):
    return max(prefect.read_flow_runs(), key=lambda run: run.created)


def completed_tasks(prefect, run, expected):
    """The server records task runs a moment after they end."""
    for _ in range(100):
        tasks = [task for task in prefect.read_task_runs() if task.flow_run_id == run.id]
        names = {task.name.rsplit("-", 1)[0] for task in tasks if task.state.is_completed()}
        if names >= expected:
            break
        time.sleep(0.2)
    return names


def test_the_flow_runs_the_same_stages_and_adds_an_artifact(prefect, sample, result):
    sample("--out", "direct")
    sample("--flow")
    assert Path("run/sample.csv").read_text() == Path("direct/sample.csv").read_text()
    run = latest_run(prefect)
    assert run.state.is_completed() and run.parameters["settings"]["outcome"] == "approved"
    stages = {*result("direct")["seconds"], "publish"}
    assert completed_tasks(prefect, run, stages) == stages
    (artifact,) = [each for each in prefect.read_artifacts() if each.flow_run_id == run.id]
    assert "deliberately biased" in artifact.description
    assert f"{result()['parity_gap']['before']:.1%}" in json.loads(artifact.data)[0]["Value"]


def test_a_configured_server_is_used_unless_declined(prefect, sample):
    Path("profiles.toml").write_text(
        f'active = "own"\n[profiles.own]\nPREFECT_API_URL = "{prefect.api_url}"\n'
    )
    before = len(prefect.read_flow_runs())
    sample("--no-flow", size=2900, expect=2)
    assert len(prefect.read_flow_runs()) == before
    assert "largest size" in sample(size=2900, expect=2).err
    assert len(prefect.read_flow_runs()) == before + 1
    assert latest_run(prefect).state.is_failed()


def test_the_demo_hides_the_models_gap(prefect, otdist, client, result):
    otdist("demo", "--rows", 50_000, "--size", 500, "--scheduler", client.scheduler.address)
    rates = pd.read_csv("demo-run/sample.csv").groupby("s").y.mean()
    assert rates.tolist() == pytest.approx([0.6, 0.6], abs=0.01)
    assert result("demo-run")["parity_gap"]["before"] == pytest.approx(0.2, abs=0.015)
    assert result("demo-run")["warnings"] == []
    assert latest_run(prefect).parameters["settings"]["rows"] == 50_000


def test_a_finding_fails_the_flow_run_after_publishing(prefect, otdist, loans, result):
    loans.assign(income=loans.income + 12).to_csv("now.csv", index=False)
    outcome = otdist(
        "distance", "loans.csv", "now.csv", "--out", "run", "--fail-above", 0.05, "--flow", expect=3
    )
    run = latest_run(prefect)
    assert run.state.is_failed() and "above 0.05" in run.state.message
    assert "income" in outcome.out and result()["above_limit"]
    assert any(each.flow_run_id == run.id for each in prefect.read_artifacts())
