import json
import shutil
import signal
from pathlib import Path

import fsspec
import pandas as pd
import pytest
import zarr

from otdist.errors import InputError
from otdist.files.locking import LOCK
from otdist_pipelines.output.folder import OutputFolder


def contents(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_earlier_results_survive_a_refusal_and_a_failed_overwrite(sample):
    sample()
    before = contents()
    assert "--overwrite" in sample(expect=2).err
    assert "largest size" in sample("--overwrite", size=2900, expect=2).err
    assert contents() == before


def test_overwriting_replaces_only_what_otdist_wrote(sample, otdist, result):
    sample("--keep-store")
    Path("run/notes.txt").write_text("mine")
    otdist("ingest", "loans.csv", "--out", "loans.zarr")
    sample("--overwrite", table="loans.zarr", size=50)
    assert result()["size"] == len(pd.read_csv("run/sample.csv")) == 50
    assert Path("run/notes.txt").read_text() == "mine"
    assert not Path("run/table.zarr").exists()


def test_a_corrected_rerun_needs_no_overwrite(sample):
    sample(size=2900, expect=2)
    assert not Path("run").exists()
    sample()


@pytest.mark.parametrize("table", ["run/sample.csv", "run/*.csv", "link.csv"])
def test_an_input_is_never_replaced(sample, table):
    Path("run").mkdir()
    Path("loans.csv").rename("run/sample.csv")
    Path("link.csv").symlink_to("run/sample.csv")
    before = contents()
    assert "is an input" in sample("--overwrite", table=table, expect=2).err
    assert contents() == before


def test_the_folders_own_store_can_be_sampled_again(sample):
    sample("--keep-store")
    store = contents("run/table.zarr")
    sample("--overwrite", table="run/table.zarr", size=50)
    assert contents("run/table.zarr") == store


def test_an_fsspec_url_takes_the_whole_output(sample, tmp_path):
    url = f"memory://{tmp_path.name}/run"
    sample("--out", url, "--where", "income > 40")
    sample("--out", url, expect=2)
    sample("--out", url, "--overwrite", "--keep-store", size=50)
    files, root = fsspec.url_to_fs(url)
    listed = json.loads(files.cat_file(f"{root}/result.json"))["files"]
    assert sorted(Path(path).name for path in files.ls(root, detail=False)) == sorted(
        [*listed, "result.json"]
    )
    assert zarr.open_array(f"{url}/inclusion.zarr")[:].sum() == pytest.approx(50, rel=1e-5)
    sample("--out", "local", table=f"{url}/table.zarr")


def test_a_second_run_cannot_share_the_folder(sample):
    first = OutputFolder("run", [], overwrite=False)
    with first.writing([]):
        with first.open("part.txt") as file:
            file.write(b"first")
        assert "another run" in sample(expect=2).err
        first.publish({})
    assert Path("run/part.txt").read_text() == "first"


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    folder = OutputFolder(str(tmp_path), [], overwrite=False)
    with folder.writing(["part.txt"]), pytest.raises(InputError, match="exists"):
        folder.open("part.txt").close()
        (tmp_path / "part.txt").write_text("mine")
        folder.publish({})
    assert (tmp_path / "part.txt").read_text() == "mine"


def test_a_failure_while_publishing_leaves_no_result(sample, monkeypatch):
    sample()
    local = type(fsspec.filesystem("file"))
    move = local.mv

    def fail_at_the_csv(files, source, target, **options):
        if target.endswith("sample.csv"):
            raise OSError("No space left on device")
        move(files, source, target, **options)

    monkeypatch.setattr(local, "mv", fail_at_the_csv)
    assert "No space left" in sample("--overwrite", expect=1).err
    assert not Path("run/result.json").exists()


def readable_by_others(folder="run"):
    return [path for path in Path(folder).rglob("*") if path.stat().st_mode & 0o077 and path.name != LOCK]


@pytest.mark.parametrize(
    "command",
    [
        "sample loans.csv --sensitive sex --outcome approved --size 50 --method case-control",
        "distance open.csv loans.csv --slices 8 --store-reference",
        "sinkhorn loans.csv open.csv --matches 1",
        "match open.csv loans.csv",
        "repair loans.csv --sensitive sex",
        "cluster loans.csv --clusters 2",
    ],
)
def test_a_private_input_keeps_every_file_private(command, otdist, loans, monkeypatch):
    def look_and_publish(folder, result, publish=OutputFolder.publish):
        assert not readable_by_others()
        publish(folder, result)

    loans[:300].to_csv("loans.csv", index=False)
    loans[300:400].to_csv("open.csv", index=False)
    Path("loans.csv").chmod(0o600)
    monkeypatch.setattr(OutputFolder, "publish", look_and_publish)
    otdist(*command.split(), "--out", "run")
    assert not readable_by_others()


def test_work_from_before_an_input_became_private_is_not_published(otdist, loans, monkeypatch):
    otdist("ingest", "loans.csv", "--out", "loans.zarr")
    command = ["cluster", "loans.zarr", "--clusters", 2, "--out", "run"]
    with monkeypatch.context() as patch:
        patch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")
        patch.setattr(OutputFolder, "publish", lambda *given: signal.default_int_handler(0, None))
        otdist(*command, expect=130)
    Path("loans.zarr").chmod(0o700)
    otdist(*command)
    assert not readable_by_others()


def test_the_monitors_history_is_as_private_as_its_table_ever_was(otdist, loans):
    command = ["monitor", "lake", "--time", "day", "--out", "run"]
    loans.assign(day=[f"2026-01-0{1 + at % 9}" for at in loans.index]).to_parquet(
        "lake", partition_cols=["day"]
    )
    otdist(*command)
    Path("lake/day=2026-01-01").chmod(0o700)
    otdist(*command)
    assert not any(path.is_file() for path in readable_by_others())
    shutil.rmtree("lake/day=2026-01-01")
    otdist(*command)
    assert Path("run/report.html") not in readable_by_others()
