import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otdist
from otdist.drift.compare import stored
from otdist.drift.compare.comparison import compare
from otdist.drift.compare.stored import read_reference, write_reference
from otdist.drift.compare.summary import summarise
from otdist.errors import StoreError
from otdist.execution.executor import Executor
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


@pytest.mark.parametrize("version", [2, 3, 4])
def test_every_version_with_sums_or_a_sketch_gives_findings_with_the_right_figures(version):
    rows = fixture_rows().assign(half=np.arange(120) % 2)
    path = FIXTURE.with_name(f"version-{version}.otdist")
    assert not [each for each in otdist.compare(path, rows).findings if each.kind != "schema"]
    mean = rows["size"].mean()
    for now, figures in (rows["size"] + 9, (mean + 9, mean)), (rows["size"].mask(rows.index < 60), (0.5, 0)):
        last = otdist.compare(path, rows.assign(size=now)).findings[-1]
        assert (last.observed, last.expected) == pytest.approx(figures)
