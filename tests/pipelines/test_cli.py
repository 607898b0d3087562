import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import otdist as library
from otdist import progress
from otdist.tables.opening import open_table
from otdist_pipelines.cli import commands
from otdist_pipelines.cli.console import Display
from otdist_pipelines.cli.help_pages import EXAMPLES
from otdist_pipelines.jobs import JOBS, load
from otdist_pipelines.jobs.ingest import IngestSettings
from otdist_pipelines.scheduling.schedules import settings_at
from otdist_pipelines.summary import Summary


def test_version(otdist):
    assert otdist("--version").out == f"otdist {library.__version__}\n"


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "otdist_pipelines", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "typer" in loaded and all(name in finished.stdout for name in JOBS)
    assert not loaded & {"prefect", "dask", "numba", "numpy", "zarr", "pyarrow", "matplotlib"}


@pytest.mark.parametrize("name", JOBS)
def test_every_setting_is_a_documented_option(otdist, name):
    shown = otdist(name, "--help").out
    for setting, field in load(name).settings.model_fields.items():
        is_argument = any(getattr(each, "positional", False) for each in field.metadata)
        if is_argument or (setting == "dry_run" and not load(name).estimate):
            continue
        flag = "--" + setting.replace("_", "-")
        assert flag in shown and field.description


@pytest.mark.parametrize("name", [*JOBS, "serve", "compile"])
def test_help_has_an_example_that_the_command_accepts(otdist, monkeypatch, name):
    shown = otdist(name, "--help").out
    assert "<bool>" not in shown + otdist("--help").out
    assert f"Example: otdist {name}" in shown
    if name in JOBS:
        monkeypatch.setattr(
            commands, "execute", lambda job, settings: Summary(job.name, {"Out": settings.out})
        )
        assert otdist(*EXAMPLES[name].split()[1:], "--no-flow").out.startswith(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "many"], "--size 'many'"),
        (["--size", "0"], "--size '0'"),
        (["--rate", "nan"], "--rate"),
        (["--method", "best"], "case-control"),
        (["--outcome", "aproved"], "'approved'"),
        (["--exclude", "[/incme]"], "'[/incme]'"),
        (["--where", "income >"], "--where"),
        (["--criterion", "equalised-odds"], "--label"),
        (["--fresh-slices"], "--method paper"),
        (["--method", "case-control", "--slices", "4"], "--slices"),
        (["--memory-limit", "2MB"], "at least 256MB"),
        (["--workers", "1", "--memory-limit", "2"], "unit"),
        (["--workers", "1", "--scheduler", "tcp://127.0.0.1:8786"], "leave out --workers"),
        (["--out", "loans.csv"], "input"),
        (["--out", "loans.csv/run"], "input"),
        (["--encoding", "klingon"], "--encoding"),
        (["--sheet", "first"], "--sheet does not apply to CSV"),
        (["--label", ""], "--label '': give a value"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(sample, tmp_path, options, message):
    *_, error = sample(*options, expect=2).err.splitlines()
    assert error.startswith("Error: ") and message in error
    assert [path.name for path in tmp_path.iterdir()] == ["loans.csv"]


@pytest.mark.parametrize("name", JOBS)
def test_every_option_adds_its_values_up_or_is_refused_twice(otdist, name):
    for option in commands.job_command(name).params:
        if option.param_type_name == "option" and not option.multiple:
            flag = option.opts[0]
            twice = (
                [flag, *(option.secondary_opts or [flag])]
                if option.is_flag
                else [f"{flag}=1.html", flag, "2.html"]
            )
            example = EXAMPLES[name].split()[1:]
            error = otdist(*example, *twice, expect=2).err
            assert flag in error and "only once" in error


def test_serve_refuses_a_repeated_option(otdist):
    assert "--run is given 2 times" in otdist("serve", "a.yaml", "--run", "a", "--run=b", expect=2).err


def test_a_value_that_looks_like_an_option_is_no_repeat(otdist, monkeypatch):
    monkeypatch.setattr(commands, "execute", lambda job, settings: Summary(settings.out, {"Job": job.name}))
    assert otdist("ingest", "a.csv", "--out", "--out").out.startswith("--out")


@pytest.mark.parametrize("job", ["match", "sinkhorn", "distance"])
@pytest.mark.parametrize(("by", "columns"), [("site", ("site",)), (["a, b", "c"], ("a, b", "c")), (None, ())])
def test_flows_and_schedules_take_one_column_or_a_list(job, by, columns):
    given = {"reference": "a.csv", "current": "b.csv", "out": "run", "by": by}
    settings = load(job).settings(**given)
    assert settings.by == columns and settings.model_dump(mode="json")["by"] == by
    assert settings_at(job, given, datetime.now(UTC)) == settings


@pytest.mark.parametrize(
    "command", [["ingest"], ["fingerprint"], ["monitor", "--time", "id"], ["match", "a.parquet"]]
)
def test_an_option_for_csv_is_refused_on_parquet(otdist, loans, command):
    loans.to_parquet("a.parquet")
    error = otdist(*command, "a.parquet", "--skip-rows", 5, "--out", "run", expect=2).err
    assert "--skip-rows does not apply to Parquet" in error


def test_ingest_saves_dasks_report(otdist, loans, client, tmp_path):
    ingest = "ingest", "loans.csv", "--out", "a.zarr", "--scheduler", client.scheduler.address
    assert "FILE.html" in otdist(*ingest, "--performance-report", expect=2).err
    otdist(*ingest, "--performance-report", "dask.html")
    assert "Task Stream" in (tmp_path / "dask.html").read_text()


def test_a_misspelt_column_is_found_before_the_rows_are_read(sample):
    with open("loans.csv", "a") as file:
        file.write("1,male,50,0,north,1,yes\n" * 20_000 + "1,male,50,0,north,1,yes,one,too,many\n")
    assert "'approved'" in sample("--outcome", "aproved", expect=2).err


def test_ingest_writes_a_store_and_guards_it(otdist, loans):
    assert "3,000" in otdist("ingest", "loans.csv", "--out", "loans.zarr").out
    assert open_table("loans.zarr").rows == len(loans)
    assert "--overwrite" in otdist("ingest", "loans.csv", "--out", "loans.zarr", expect=2).err
    otdist("ingest", "loans.csv", "loans.csv", "--out", "loans.zarr", "--overwrite")
    assert open_table("loans.zarr").rows == 2 * len(loans)


def test_recorded_settings_hold_no_credentials():
    settings = IngestSettings(
        tables=["https://example.org/a.csv?token=secret"], out="sftp://me:secret@host/out"
    )
    assert "secret" not in settings.model_dump_json()
    assert "secret" in settings.out


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_inner_stages_leave_no_lines_and_names_are_literal(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Display().showing_progress(), progress.stage("[/bold]\x1b]0;title"):
        for _ in range(50):
            with progress.stage("Pass", 2) as advance:
                advance(2)
    shown = capsys.readouterr().err
    assert shown.count("done in") == 1
    assert "[/bold]\\x1b]0;title: done" in shown and "\x1b]" not in shown


@pytest.mark.slow
def test_after_compile_a_job_compiles_nothing(tmp_path, loans):
    loans.to_csv(tmp_path / "loans.csv", index=False)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}

    def run(*words):
        command = [sys.executable, "-m", "otdist_pipelines", *words]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True
        )

    assert str(tmp_path / "kernels") in run("compile").stdout
    assert "Compiling" not in run("distance", "loans.csv", "loans.csv", "--no-flow", "--out", "run").stderr
