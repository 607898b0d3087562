import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otdist_pipelines.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _no_prefect_server(monkeypatch, tmp_path):
    """A developer's own Prefect server must not receive these runs."""
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.delenv("PREFECT_PROFILE", raising=False)
    monkeypatch.setenv("PREFECT_PROFILES_PATH", str(tmp_path / "profiles.toml"))


@pytest.fixture
def otdist(capsys, monkeypatch, tmp_path):
    """The real entry point, in this process so that libraries load once, with `tmp_path` as its folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, expect=0, defaults=None):
        """`defaults` maps flags to values, or to True, and each is added unless the arguments have it."""
        for flag, value in (defaults or {}).items():
            if flag not in arguments and value is not None:
                arguments += (flag,) if value is True else (flag, value)
        monkeypatch.setattr(sys, "argv", ["otdist", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGTERM)
        try:
            with pytest.raises(SystemExit) as stopped:
                main()
        finally:
            signal.signal(signal.SIGTERM, handler)
        outcome = Outcome(stopped.value.code, *capsys.readouterr())
        assert outcome.code == expect, outcome.err
        return outcome

    return run


@pytest.fixture
def start_otdist(tmp_path):
    """The command in a process group of its own, as a shell would start it."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "otdist_pipelines", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A test run in the background ignores Ctrl-C, and the command would inherit that.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        signal.signal(signal.SIGINT, handler)
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture
def loans(tmp_path):
    """Decisions that favour men, also saved as loans.csv."""
    generator = np.random.default_rng(0)
    rows = 3000
    sex = generator.choice(["female", "male"], rows, p=[0.4, 0.6])
    income = generator.normal(50, 12, rows).round(2)
    frame = pd.DataFrame(
        {
            "id": np.arange(rows) + 1,
            "sex": sex,
            "income": income,
            "balance": generator.normal(0, 300, rows).round(2),
            "region": generator.choice(["north", "south", "west"], rows),
            "repaid": (income + generator.normal(0, 15, rows) > 48).astype(int),
            "approved": np.where(
                income + 12 * (sex == "male") + generator.normal(0, 12, rows) > 56, "yes", "no"
            ),
        }
    )
    frame.to_csv(tmp_path / "loans.csv", index=False)
    return frame


@pytest.fixture
def sample(otdist, loans):
    """Run `otdist sample` on the loans. `extra` can override the outcome, the size and the folder."""

    def run(*extra, table="loans.csv", size=200, expect=0):
        defaults = {"--outcome": "approved", "--out": "run", "--size": size or None}
        return otdist("sample", table, "--sensitive", "sex", *extra, expect=expect, defaults=defaults)

    return run


@pytest.fixture
def result():
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return lambda folder="run": json.loads(Path(folder, "result.json").read_bytes(), parse_constant=refuse)
