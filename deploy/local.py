"""Start, watch and stop the whole service on this machine's loopback address.

Run it with the Python that has otdist. Relative paths in the schedules start from the current folder.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import psutil

HOST = "127.0.0.1"
SERVICES = ("prefect", "scheduler", "workers", "schedules")
_SECONDS_TO_START = 300
_SECONDS_TO_STOP = 30
# Inherited by whatever a service starts. Unlike a saved process number, it finds orphans and never a stranger.
_MARK = "OTDIST_LOCAL_SERVICE"


def _processes(state: Path, service: str) -> list[psutil.Process]:
    everyone = psutil.process_iter(["environ"])
    return [each for each in everyone if (each.info["environ"] or {}).get(_MARK) == f"{service} {state}"]


def _leader(state: Path, service: str) -> psutil.Process | None:
    """The process that `start` launched, if it still runs."""
    pid = _record(state).get("pids", {}).get(service)
    return next((each for each in _processes(state, service) if each.pid == pid), None)


def _record(state: Path) -> dict[str, Any]:
    path = state / "services.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _get(url: str) -> Any:
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=5) as answer:
        return json.load(answer)
    return None


def _workers(dashboard: str) -> int:
    return (_get(f"{dashboard}/json/counts.json") or {}).get("workers", -1)


def _command(program: str, *arguments: Any) -> list[str]:
    return [str(Path(sysconfig.get_path("scripts"), program)), *map(str, arguments)]


def _refuse_taken(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port}: {error}")


def _environment(state: Path, prefect: str) -> dict[str, str]:
    return os.environ | {
        "PREFECT_HOME": str(state / "prefect"),
        "PREFECT_API_URL": f"{prefect}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(state / "prefect" / "ui"),
        "DO_NOT_TRACK": "1",
        "DASK_TEMPORARY_DIRECTORY": str(state),
        "PYTHONUNBUFFERED": "1",
    }


def start(options: argparse.Namespace) -> int:
    state = options.state
    if any(_processes(state, service) for service in SERVICES):
        sys.exit(f"Already started from {state}: stop it first")
    ports = (options.prefect_port, options.scheduler_port, options.dashboard_port)
    for port in ports:
        _refuse_taken(port)
    prefect, scheduler, dashboard = (f"{HOST}:{port}" for port in ports)
    record: dict[str, Any] = {
        "prefect": f"http://{prefect}",
        "scheduler": f"tcp://{scheduler}",
        "dashboard": f"http://{dashboard}",
        "pids": {},
    }
    environment = _environment(state, record["prefect"])
    (state / "prefect").mkdir(parents=True, exist_ok=True)
    serve = _command("otdist", "serve", options.config, "--scheduler", record["scheduler"])
    if refused := subprocess.call([*serve, "--check"], env=environment):
        return refused
    launched: dict[str, subprocess.Popen] = {}

    def launch(service: str, command: list[str]) -> None:
        with (state / f"{service}.log").open("wb") as log:
            marked = environment | {_MARK: f"{service} {state}"}
            launched[service] = subprocess.Popen(
                command, env=marked, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        record["pids"][service] = launched[service].pid
        (state / "services.json").write_text(json.dumps(record))

    def wait_for(service: str, is_ready: Callable[[], Any]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not is_ready():
            ended = [name for name, process in launched.items() if process.poll() is not None]
            if ended or time.monotonic() > deadline:
                sys.exit(f"Did not start: see {state / (ended[0] if ended else service)}.log")
            time.sleep(0.5)

    listening = ["--host", HOST, "--port", options.scheduler_port, "--dashboard-address", dashboard]
    working = ["--host", HOST, "--dashboard-address", f"{HOST}:0", "--nthreads", 1, "--no-dashboard"]
    sized = ["--nworkers", options.workers, "--memory-limit", options.memory_limit]
    try:
        launch("prefect", _command("prefect", "server", "start", "--host", HOST, "--port", ports[0]))
        launch("scheduler", _command("dask", "scheduler", *listening))
        launch("workers", _command("dask", "worker", record["scheduler"], *working, *sized))
        wait_for("workers", lambda: _workers(record["dashboard"]) >= options.workers)
        wait_for("prefect", lambda: _get(f"{record['prefect']}/api/health"))
        launch("schedules", serve)
        wait_for("schedules", lambda: b"being served" in (state / "schedules.log").read_bytes())
    except BaseException:
        stop(options)
        raise
    return status(options)


def status(options: argparse.Namespace) -> int:
    """Succeeds only if every service runs and answers."""
    record = _record(options.state)
    running = {service: _leader(options.state, service) is not None for service in SERVICES}
    workers = _workers(record["dashboard"]) if running["scheduler"] else -1
    answers = running["prefect"] and _get(f"{record['prefect']}/api/health")
    details = {
        "prefect": answers and f"{record['prefect']}, PREFECT_API_URL={record['prefect']}/api",
        "scheduler": workers >= 0 and f"{record['scheduler']}, dashboard {record['dashboard']}",
        "workers": running["workers"] and workers > 0 and f"{workers} connected",
        "schedules": running["schedules"] and f"log {options.state / 'schedules.log'}",
    }
    for service, detail in details.items():
        problem = "running but not answering" if running[service] else "stopped"
        print(f"{service:<10} {f'up: {detail}' if detail else problem}")
    return 0 if all(details.values()) else 1


def stop(options: argparse.Namespace) -> int:
    # The schedules go first, while the server can still record that their runs ended.
    for service in reversed(SERVICES):
        deadline = time.monotonic() + _SECONDS_TO_STOP
        leader = _leader(options.state, service)
        _signal([leader] if leader else [], signal.SIGTERM)
        while _leader(options.state, service) and time.monotonic() < deadline:
            time.sleep(0.2)
        while left := _processes(options.state, service):
            _signal(left, signal.SIGKILL)
            time.sleep(0.2)
    print("Stopped")
    return 0


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for action in (stop, status, start):
        command = commands.add_parser(action.__name__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
        command.set_defaults(action=action)
        command.add_argument("--state", type=Path, default=".otdist-service", help="logs and Prefect's data")
    command.add_argument("config", help="the file of schedules")
    command.add_argument("--workers", type=int, default=2, help="one-thread Dask workers")
    command.add_argument("--memory-limit", default="auto", help="memory a worker, such as 2GB")
    command.add_argument("--prefect-port", type=int, default=4200, help="Prefect's server")
    command.add_argument("--scheduler-port", type=int, default=8786, help="Dask's scheduler")
    command.add_argument("--dashboard-port", type=int, default=8787, help="Dask's dashboard")
    return parser


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = _parser().parse_args()
    arguments.state = arguments.state.resolve()
    sys.exit(arguments.action(arguments))
