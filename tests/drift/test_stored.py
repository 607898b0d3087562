import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otdist.drift import Archive, stored
from otdist.drift.compare.comparison import compare
from otdist.drift.compare.stored import read_reference, write_reference
from otdist.drift.compare.summary import summarise
from otdist.drift.gauges import Gauges
from otdist.drift.statistics import Statistics
from otdist.errors import StoreError
from otdist.execution.executor import Executor
from otdist.files import Location
from otdist.tables.ingesting import ingest
from otdist.tables.opening import open_table
from otdist.tables.readers.read_options import ReadOptions
from otdist.tables.selection.rows import Selection

FIXTURE = Path(__file__).parent / "fixtures" / "version-1.otdist"


def fixture_rows():
    """The table that the fixture was made from, with `by shop `slices 4."""
    k = np.arange(120)
    codes = [f"code {each}" for each in k % 40]
    return pd.DataFrame({"size": k % 13 * 1.5, "shop": np.where(k % 3, "north", "south"), "code": codes})


@pytest.mark.parametrize(("shift", "moved"), [(0, 0), (3, 3 / fixture_rows()["size"].std(ddof=0))])
def test_a_version_1_file_still_measures_new_tables(tmp_path, shift, moved):
    fixture_rows().eval(f"size = size + {shift}").to_csv(tmp_path / "now.csv", index=False)
    selection = Selection.whole(ingest([tmp_path / "now.csv"], tmp_path / "now.zarr", ReadOptions()))
    reference = read_reference(str(FIXTURE))
    drift = compare(
        reference.scheme, reference.summary, summarise(selection, reference.scheme, Executor()), 1
    )
    assert drift.columns[0].name == "size" and drift.columns[0].distance == pytest.approx(moved, abs=0.005)
    assert (drift.distance.value > 1e-3) == bool(shift)
    assert {each.name: each.reference_rows for each in drift.segments} == {"north": 80, "south": 40}


@pytest.mark.parametrize(
    ("version", "rows"),
    [
        (2, {"north": 80, "south": 40}),
        (
            3,
            {
                "shop=north, half=0": 40,
                "shop=north, half=1": 40,
                "shop=south, half=0": 20,
                "shop=south, half=1": 20,
            },
        ),
    ],
)
def test_later_versions_keep_their_segments(version, rows):
    reference = read_reference(str(FIXTURE.with_name(f"version-{version}.otdist")))
    now = Selection.whole(open_table(fixture_rows().assign(half=np.arange(120) % 2)))
    drift = compare(reference.scheme, reference.summary, summarise(now, reference.scheme, Executor()), 1)
    assert {each.name: each.current_rows for each in drift.segments} == rows
    assert all(each.distance < 1e-3 for each in drift.segments)


def test_damage_is_refused(tmp_path):
    content = FIXTURE.read_bytes()
    flipped = content[:300] + bytes([content[300] ^ 1]) + content[301:]
    for damaged in (b"", b"a,b\n1,2\n", content[:-40], flipped):
        (tmp_path / "bad.otdist").write_bytes(damaged)
        with pytest.raises(StoreError, match="damaged"):
            read_reference(str(tmp_path / "bad.otdist"))


@pytest.mark.parametrize("is_released", [True, False])
def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path, is_released):
    def saved(reference):
        write_reference(reference, file := io.BytesIO())
        return file.getvalue()

    expected = saved(read_reference(str(FIXTURE)))
    content = FIXTURE.read_bytes() if is_released else expected
    for at in [*range(0, len(content), 97), *range(len(content) - 600, len(content), 3)]:
        (path := tmp_path / "bad.otdist").write_bytes(
            content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        )
        with suppress(StoreError):
            assert saved(read_reference(str(path))) == expected


def test_a_newer_version_is_refused(tmp_path, monkeypatch):
    reference = read_reference(str(FIXTURE))
    with monkeypatch.context() as patch, (tmp_path / "new.otdist").open("wb") as file:
        patch.setattr(stored, "FORMAT_VERSION", 99)
        write_reference(reference, file)
    with pytest.raises(StoreError, match="format version 99"):
        read_reference(str(tmp_path / "new.otdist"))


@pytest.mark.parametrize(
    "member", ["kept", "kept_evenly", "middles", "reaches", "directions", "mass", "steps"]
)
def test_a_replaced_member_is_refused(tmp_path, member):
    arrays = dict(np.load(FIXTURE))
    old = arrays[member]
    arrays[member] = {"mass": np.r_[old[:1] + 1, old[1:]], "steps": old * 1000}.get(member, old[:-1])
    with (tmp_path / "edited.otdist").open("wb") as file:
        np.savez(file, **arrays)
    with pytest.raises(StoreError, match="damaged"):
        read_reference(str(tmp_path / "edited.otdist"))


def test_a_monitors_summaries_of_format_1_open():
    """Of three days of 50 rows, in which x counts 0 to 4 in turn and kind is a and b in turn."""
    archive = Archive(Location.of(FIXTURE.with_name("summaries-1")))
    gauges = Gauges.from_json(archive.head()["gauges"])
    (name,) = (each for each in archive.names() if each.endswith(".npz"))
    periods = list(archive.read_part(name)[1].values())
    statistics = Statistics.of(gauges, periods)
    shown = {
        each[::3]: line.tolist() for each, line in zip(statistics.statistics, statistics.shown.T, strict=True)
    }
    assert (shown["rows", None], shown["mean", None], shown["level", "a"]) == ([50] * 3, [2] * 3, [0.5] * 3)
