import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pandas as pd
import pytest

# Before Prefect itself, whose telemetry it switches off.
import otdist_pipelines.flows
from otdist_pipelines.cli import compiling
from otdist_pipelines.summary import FindingError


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
        names = {task.name.rsplit("-", 1)[0] for task in tasks if task.state_name == "Completed"}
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


def test_a_temporary_server_that_does_not_start_is_one_line(start_otdist, loans, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "0")
    command = start_otdist("fingerprint", "loans.csv", "--out", "run", "--flow")
    said = command.communicate()[1]
    assert command.returncode == 1 and "Traceback" not in said
    assert said.splitlines()[-1].startswith("Error: Prefect's temporary server did not start")


def test_the_demo_hides_the_models_gap(prefect, otdist, client, result):
    otdist("demo", "--rows", 50_000, "--size", 500, "--scheduler", client.scheduler.address)
    rates = pd.read_csv("demo-run/sample.csv").groupby("s").y.mean()
    assert rates.tolist() == pytest.approx([0.6, 0.6], abs=0.01)
    assert result("demo-run")["parity_gap"]["before"] == pytest.approx(0.2, abs=0.015)
    assert result("demo-run")["warnings"] == []
    alarms = [each for each in result("demo-run/monitor")["periods"] if each["alarm"]]
    assert [(each["start"], each["findings"][0]["kind"]) for each in alarms] == [
        ("2025-03-24", "missing"),
        ("2025-03-30", "segment"),
    ]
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


def test_a_solver_that_stops_short_fails_the_flow_run(prefect, loans, tmp_path, result):
    loans[:200].to_csv(table := tmp_path / "few.csv", index=False)
    settings = {"reference": str(table), "current": str(table), "by": "sex", "max_iterations": 1}
    state = otdist_pipelines.flows.sinkhorn(settings | {"out": str(tmp_path / "run")}, return_state=True)
    assert state.is_failed() and "NOT CONVERGED" in state.message
    assert {each["name"] for each in result(tmp_path / "run")["segments"]} == {"female", "male"}


@pytest.mark.parametrize("wrong", [{}, {"seed": "many"}])
def test_credentials_in_a_url_never_reach_the_server(prefect, tmp_path, wrong, caplog):
    settings = {"reference": "memory://me:hunter2@a.csv", "current": "b.csv", "out": str(tmp_path), **wrong}
    otdist_pipelines.flows.distance.with_options(version="1")(settings, return_state=True)
    run = latest_run(prefect)
    assert run.state.is_failed() and run.parameters["settings"]["reference"] == "memory://a.csv"
    assert "a.csv" in caplog.text and "hunter2" not in f"{run!r} {caplog.text}"


def test_credentials_in_another_librarys_error_never_reach_the_server(prefect, loans, tmp_path, caplog):
    settings = {"tables": [str(tmp_path / "loans.csv")], "out": str(tmp_path / "run")}
    settings["scheduler"] = "tcp://me:hunter2@127.0.0.1:port"
    otdist_pipelines.flows.fingerprint(settings, return_state=True)
    run = latest_run(prefect)
    assert run.state.is_failed() and "hunter2" not in f"{run!r} {caplog.text}"


def test_a_scheduled_finding_is_not_retried(prefect, loans, tmp_path, monkeypatch, result):
    monkeypatch.chdir(tmp_path)
    loans.assign(income=loans.income + 12).to_csv("2026-03-01.csv", index=False)
    settings = {"reference": "loans.csv", "current": "{date}.csv", "out": "*{date}*", "fail_above": 0.05}
    # A retry would find its own output, and fail with another error.
    with pytest.raises(FindingError):
        otdist_pipelines.flows.scheduled("distance", settings, "Asia/Tokyo", 1, 0, "2026-02-28T20:00Z")
    assert result("*2026-03-01*")["above_limit"]
    run = latest_run(prefect)
    assert run.name == "distance 2026-03-01 05:00:00"
    (artifact,) = [each for each in prefect.read_artifacts() if each.flow_run_id == run.id and each.key]
    assert {"Figure": "Report", "Value": "` *2026-03-01*/report.html `"} in json.loads(artifact.data)


def test_a_monitor_sends_each_new_alarm_once_and_again_if_sending_failed(prefect, otdist):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if len(received) == 1 else 200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    days = pd.date_range("2025-01-01", periods=20).repeat(60)
    pd.DataFrame({"at": days, "v": ["a", "b"] * 570 + ["<!channel>"] * 60}).to_parquet("t.parquet")
    watch = ["monitor", "t.parquet", "--time", "at", "--out", "run", "--no-flow", "--notify"]
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/secret"
        CustomWebhookNotificationBlock(name="team", url=url, json_data={"text": "{{body}}"}).save("team")
        assert "--notify" in otdist(*watch, "custom-webhook/nobody", expect=2).err
        assert "secret" not in otdist(*watch, "custom-webhook/team", expect=1).err
        for _ in range(2):
            otdist(*watch, "custom-webhook/team", expect=3)
        server.shutdown()
    assert len(received) == 2 and "2025-01-20" in received[1]["text"] and "<!" not in received[1]["text"]


def test_the_demos_rehearsal_runs():
    """It runs unseen beside the first demo, where a failure would only cost time."""
    compiling._mark("demo").unlink(missing_ok=True)
    compiling._rehearse("demo")
    assert compiling._mark("demo").exists()
