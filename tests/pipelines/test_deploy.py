import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import jsonschema
import psutil
import pyarrow.parquet as pq
import pytest
import yaml

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
MANIFESTS = [
    each
    for path in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for each in yaml.safe_load_all(path.read_bytes())
]

SCHEDULES = """
defaults:
  timezone: Pacific/Kiritimati
  retries: 20
  retry_delay_seconds: 1
  settings: {{tables: loans.csv}}
schedules:
  often:
    job: fingerprint
    cron: "* * * * * */20"
    settings: {{out: "often/{{date}}/{{time}}"}}
  flaky:
    job: fingerprint
    cron: 0 4 29 2 *
    settings: {{out: "flaky/{{date}}/{{time}}", scheduler: "tcp://127.0.0.1:{absent}"}}
  missing:
    job: fingerprint
    cron: 0 4 29 2 *
    settings: {{tables: "{{yesterday}}.csv", out: "missing/{{date}}"}}
  nightly:
    job: benchmark
    cron: 0 4 29 2 *
    settings:
      {{scheduler: null, suites: sinkhorn-batch, size: smoke, history: history.parquet, out: "nightly/{{date}}"}}
"""


def installed(package, path):
    """Found without importing it, which would take seconds."""
    if not (found := find_spec(package)):
        pytest.skip(f"needs the schemas of {package}, which `make install` adds")
    return Path(found.origin).parent / path


def closed(schema):
    """Kubernetes drops a field that its schema does not name, so a misspelt one must fail here."""
    if "properties" in schema:
        named = {name: closed(each) for name, each in schema["properties"].items()}
        return schema | {"properties": named, "additionalProperties": False}
    if schema.get("x-kubernetes-int-or-string"):
        return {"type": ["integer", "string"]}
    return schema | ({"items": closed(schema["items"])} if "items" in schema else {})


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda each: f"{each['kind']}-{each['metadata']['name']}")
def test_a_manifest_meets_its_schema(manifest):
    if not manifest["kind"].startswith("Dask"):
        reason = "needs kubernetes-validate, which `make install` adds"
        pytest.importorskip("kubernetes_validate", reason=reason).validate(manifest, "1.33", strict=True)
        return
    crds = installed("dask_kubernetes", "operator/deployment/helm/dask-kubernetes-operator/crds")
    crd = yaml.load((crds / f"{manifest['kind'].lower()}.yaml").read_bytes(), yaml.CSafeLoader)["spec"]
    (version,) = crd["versions"]
    assert manifest["apiVersion"] == f"{crd['group']}/{version['name']}"
    jsonschema.validate(manifest["spec"], closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))


def test_compose_meets_its_schema_and_stays_on_loopback():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_bytes())
    schema = installed("check_jsonschema", "builtin_schemas/vendor/compose-spec.json")
    jsonschema.validate(compose, json.loads(schema.read_bytes()))
    services = compose["services"].values()
    assert {port.split(":")[0] for each in services for port in each.get("ports", [])} == {"127.0.0.1"}
    assert {each["user"] for each in services} == {"1000:1000"}


def test_the_example_schedules_are_valid(otdist):
    assert "nightly-benchmark: benchmark" in otdist("serve", DEPLOY / "schedules.yaml", "--check").out


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def eventually(find):
    deadline = time.monotonic() + 240
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found


def working_in(folder):
    """Those that are not the tests' own: the script's services outlive it, and so have another parent."""
    own = [psutil.Process(), *psutil.Process().children()]
    others = [each for each in psutil.process_iter(["cwd"]) if each not in own]
    return [each for each in others if each.info["cwd"] == str(folder)]


class Service:
    """deploy/local.py and the commands beside it, as a user would run them."""

    def __init__(self, folder):
        self.folder = folder
        *self.ports, self.absent = free_ports(4)
        self.api = f"http://127.0.0.1:{self.ports[0]}/api"
        self.environment = os.environ | {
            "PREFECT_API_URL": self.api,
            "PREFECT_HOME": str(folder / "home"),
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",
            "DO_NOT_TRACK": "1",
        }
        (folder / "s.yaml").write_text(SCHEDULES.format(absent=self.absent))

    def run(self, *arguments, expect=0):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    def script(self, *arguments, expect=0):
        return self.run(DEPLOY / "local.py", *arguments, expect=expect)

    def start(self, expect=0):
        names = ("prefect", "scheduler", "dashboard")
        ports = [f"--{name}-port={port}" for name, port in zip(names, self.ports, strict=True)]
        return self.script("start", "s.yaml", "--workers=1", *ports, expect=expect)

    def post(self, path, **body):
        return httpx.post(f"{self.api}/{path}", json=body, timeout=60).raise_for_status().json()

    def runs(self, name, state):
        wanted = {
            "deployments": {"name": {"any_": [name]}},
            "flow_runs": {"state": {"type": {"any_": [state]}}},
        }
        return self.post("flow_runs/filter", **wanted, sort="START_TIME_ASC")

    def log(self, run):
        lines = self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(line["message"] for line in lines)


@pytest.fixture
def service(tmp_path, loans):
    service = Service(tmp_path)
    yield service
    service.script("stop")


def test_a_taken_port_is_refused_before_anything_starts(service):
    with socket.create_server(("127.0.0.1", service.ports[1])):
        assert f"port {service.ports[1]}" in service.start(expect=1)
    assert not working_in(service.folder)


def test_the_script_runs_schedules_on_real_servers_and_stops_them(service, otdist, result):
    from distributed import LocalCluster
    from prefect.settings import PREFECT_API_URL, temporary_settings

    assert "1 connected" in service.start()
    assert "Already started" in service.start(expect=1)
    sockets = [each for process in working_in(service.folder) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    with temporary_settings({PREFECT_API_URL: service.api}):
        for name in ("flaky", "missing", "nightly"):
            otdist("serve", "s.yaml", "--run", name, "--at", "2024-02-29")

    # A scheduler that is down is waited for, and the retry keeps the run's date.
    (flaky,) = eventually(lambda: service.runs("flaky", "RUNNING"))
    eventually(lambda: "Retry 1/20" in service.log(flaky))
    back = {"host": "127.0.0.1", "scheduler_port": service.absent, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **back):
        eventually(lambda: service.runs("flaky", "COMPLETED"))

    (missing,) = eventually(lambda: service.runs("missing", "FAILED"))
    assert "2024-02-28.csv" in missing["state"]["message"]
    assert "InputError" in service.log(missing) and "Retry 1/20" not in service.log(missing)

    eventually(lambda: len(service.runs("often", "COMPLETED")) >= 2)
    often = service.runs("often", "COMPLETED")
    assert all(earlier["end_time"] <= later["start_time"] for earlier, later in pairwise(often))
    due = datetime.fromisoformat(often[0]["expected_start_time"]).astimezone(ZoneInfo("Pacific/Kiritimati"))
    scheduled = result(f"often/{due:%Y-%m-%d/%H%M%S}")
    assert scheduled["settings"]["scheduler"] == f"tcp://127.0.0.1:{service.ports[1]}"
    assert scheduled["population_fingerprint"] == result("flaky/2024-02-29/040000")["population_fingerprint"]

    eventually(lambda: service.runs("nightly", "COMPLETED"))
    assert pq.read_table("history.parquet").num_rows == len(result("nightly/2024-02-29")["figures"])

    service.post("work_pools/", name="otdist", type="process")
    service.run("-m", "prefect", "--no-prompt", "deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml")
    (pooled,) = service.post("deployments/filter", deployments={"name": {"any_": ["pooled-drift"]}})
    assert pooled["parameters"]["settings"]["out"] == "runs/pooled-drift/{yesterday}"

    service.script("stop")
    assert not working_in(service.folder)
    assert service.script("status", expect=1).count("stopped") == 4


HELD_UP = """
schedules:
  held:
    job: fingerprint
    cron: 0 4 29 2 *
    retry_delay_seconds: 1
    settings: {{tables: loans.csv, out: "held/{{date}}", scheduler: "tcp://127.0.0.1:{absent}"}}
"""


def test_a_run_outlives_a_restart_of_a_users_own_server_and_a_hard_stop(service, otdist, result):
    from distributed import LocalCluster
    from prefect.settings import PREFECT_API_URL, temporary_settings

    (service.folder / "s.yaml").write_text(HELD_UP.format(absent=service.absent))
    started = {}

    def start(name, *arguments):
        with (service.folder / f"{name}.log").open("wb") as log:
            options = {"env": service.environment, "stdout": log, "stderr": log, "start_new_session": True}
            started[name] = subprocess.Popen([sys.executable, "-m", name, *map(str, arguments)], **options)

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{service.api}/health").is_success

    def start_server():
        start("prefect", "server", "start", "--host", "127.0.0.1", "--port", service.ports[0], "--no-ui")
        eventually(answers)

    def start_serving():
        start("otdist_pipelines", "serve", "s.yaml")
        eventually(lambda: "being served" in (service.folder / "otdist_pipelines.log").read_text())

    def kill(name):
        leader = psutil.Process(started[name].pid)
        for process in leader, *leader.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        started.pop(name).wait()

    # With no worker, the job waits in the middle of its run.
    empty = {"host": "127.0.0.1", "scheduler_port": service.absent, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **empty) as cluster, ExitStack() as stack:
        stack.callback(lambda: [kill(name) for name in list(started)])
        start_server()
        start_serving()
        with temporary_settings({PREFECT_API_URL: service.api}):
            for day in "2024-02-28", "2024-02-29":
                otdist("serve", "s.yaml", "--run", "held", "--at", day)
        eventually(lambda: cluster.scheduler.clients.keys() - {"fire-and-forget"})
        (first,) = service.runs("held", "RUNNING")

        kill("prefect")
        start_server()
        assert [run["state"]["id"] for run in service.runs("held", "RUNNING")] == [first["state"]["id"]]

        kill("otdist_pipelines")
        cluster.scale(1)
        start_serving()
        eventually(lambda: len(service.runs("held", "COMPLETED")) == 2)
    assert "Retry 1/2 will resume it" in (service.folder / "otdist_pipelines.log").read_text()
    assert (
        result("held/2024-02-28")["population_fingerprint"]
        == result("held/2024-02-29")["population_fingerprint"]
    )


def test_the_autoscaler_grows_for_a_pass_and_retires_no_gpu_worker(monkeypatch):
    import dask
    from distributed import Client, Scheduler, SpecCluster, Worker

    from otdist.execution import Executor, run_each
    from otdist_pipelines.clusters import autoscaling

    (container,) = next(each for each in MANIFESTS if each["kind"] == "DaskCluster")["spec"]["scheduler"][
        "spec"
    ]["containers"]
    settings = dask.config.collect_env({each["name"]: each["value"] for each in container["env"]})
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": Scheduler, "options": local | {"port": 0, "preload": container["args"][-1:]}}
    names = "otdist-default-worker-1", "otdist-gpu-worker-1"
    workers = {name: {"cls": Worker, "options": local | {"nthreads": 1}} for name in names}
    with (
        dask.config.set(
            {"distributed": dask.config.merge(dask.config.get("distributed"), settings["distributed"])}
        ),
        SpecCluster(workers, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        api = f"http://127.0.0.1:{cluster.scheduler.http_server.port}/api/v1"
        # As long as the tasks of a pass over a hundred million rows, and as many.
        job = pool.submit(run_each, Executor(client), "a pass", time.sleep, [0.06] * 96)
        wanted = 0
        while not job.done():
            wanted = max(wanted, httpx.get(f"{api}/adaptive_target").json()["workers"])
        assert wanted >= 4
        assert cluster.scheduler.workers_to_close(n=2) == []
        monkeypatch.setattr(autoscaling, "QUIET_SECONDS", 0)
        assert cluster.scheduler.workers_to_close(n=2, attribute="name") == [names[0]]
