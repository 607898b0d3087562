import os
import struct
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr

import otdist
from otdist.execution import budget
from otdist.files import Location
from otdist.transport.matching import rounds as matching


@pytest.fixture(autouse=True)
def _usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def source(name, mode=0o644, rows=60):
    Path(name).parent.mkdir(exist_ok=True)
    np.save(name, np.random.default_rng(len(name)).normal(size=(rows, 2)))
    os.chmod(name, mode)
    return name


def modes(folder):
    return {path.stat().st_mode & 0o777 for path in Path(folder).rglob("*") if path.is_file()}


def mode_from(*sources, out="out"):
    place = Location.of(out).for_rows_of(map(Location.of, sources))
    place.make_folder()
    place.write({"inner/file": b"rows"})
    (mode,) = modes(out)
    return mode


@pytest.mark.parametrize(
    ("given", "umask", "expected"),
    [
        ([0o644], 0o022, 0o644),
        ([0o444], 0o022, 0o644),
        ([0o644], 0o002, 0o664),
        ([0o644], 0o077, 0o600),
        ([0o600], 0o000, 0o600),
        ([0o400], 0o022, 0o600),
        ([0o640], 0o022, 0o640),
        ([0o604], 0o022, 0o600),
        ([0o644, 0o640, 0o666], 0o022, 0o640),
        ([0o640, 0o600, 0o644], 0o022, 0o600),
    ],
)
def test_the_strictest_source_and_the_umask_decide(given, umask, expected):
    sources = [source(f"in/{at}.npy", mode) for at, mode in enumerate(given)]
    os.umask(umask)
    assert mode_from(*sources) == mode_from("in", out="of-folder") == expected


def test_a_closed_folder_hides_its_files_but_from_what_lies_in_it_too():
    os.chmod(Path(source("closed/x.npy")).parent, 0o700)
    Path("links").mkdir()
    Path("links/x.npy").symlink_to("../closed/x.npy")
    Path("links/circle").symlink_to(".")
    assert mode_from("closed/x.npy") == mode_from("links", out="linked") == 0o600
    assert mode_from("closed/x.npy", out="closed/out") == 0o644


def test_another_group_gains_nothing():
    if (other := 54321 if os.geteuid() == 0 else max({*os.getgroups(), -1} - {os.getegid()})) < 0:
        pytest.skip("this user belongs to one group only")
    os.chown(source("x.npy", 0o640), -1, other)
    Path("team").mkdir()
    os.chown("team", -1, other)
    os.chmod("team", 0o2775)
    assert mode_from("x.npy") == 0o600
    assert mode_from("x.npy", out="team/out") == 0o640
    assert mode_from("x.npy", source("ours.npy", 0o640), out="team/both") == 0o600


def test_an_access_control_list_is_not_taken_for_the_group():
    def give_list(path, kind, group):
        entries = [(0x01, 7, 0), (0x02, 5, 54321), (0x04, group, 0), (0x10, 5, 0), (0x20, 0, 0)]
        listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
        try:
            os.setxattr(path, f"system.posix_acl_{kind}", listed)
        except (AttributeError, OSError):
            pytest.skip("this file system has no access control lists")

    give_list(source("for-one-user.npy"), "access", group=0)
    Path("shared").mkdir()
    give_list("shared", "default", group=5)
    assert mode_from("for-one-user.npy") == mode_from(source("x.npy", 0o640), out="shared/out") == 0o600
    assert mode_from(source("open.npy"), out="shared/open") == 0o640


def test_a_source_that_is_not_on_disk_may_be_private():
    fsspec.filesystem("memory").pipe_file("/access.csv", b"x\n1\n")
    assert mode_from("memory://access.csv", "http://127.0.0.1/open.csv") == 0o644
    assert mode_from("s3://bucket/x.csv", out="from-bucket") == 0o600


def test_a_store_follows_its_source_and_leaves_the_users_folder_alone():
    Path("mine").mkdir()
    for mode in 0o644, 0o600, 0o644:
        otdist.ingest(source("x.npy", mode), "mine", overwrite=True)
        assert modes("mine") == {mode} and Path("mine").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("mode", [0o600, 0o644])
@pytest.mark.parametrize("is_large", [False, True])
def test_every_array_that_a_function_writes_follows_its_sources(mode, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(budget, "_MOST_VALUES", 64)
    x, points = source("x.npy", mode), np.load(source("open.npy"))
    groups = np.arange(60) % 2
    for number, sides in enumerate([(x, points[:9]), (points, np.load(x, mmap_mode="r")[:9])]):
        found = otdist.sinkhorn(*sides, epsilon=1.0, out=f"out/potentials{number}")
        found.barycentric_map(f"out/map{number}")
        found.transposed().best_matches(2, f"out/matches{number}")
        found.transform(points[:3], f"out/new{number}")
        found.unmatched(f"out/unmatched{number}")
    otdist.sinkhorn(points[:9], points, epsilon=1.0).transform(x, "out/moved")
    otdist.gromov_wasserstein(points, x).barycentric_map("out/gromov")
    otdist.case_control(otdist.ingest(x, "out/store"), groups, [5, 5], out="out/inclusion")
    otdist.sliced_subgradient(x, groups, slices=2, out="out/gradient")
    clusters = otdist.sinkhorn_kmeans(x, 2, out="out/labels")
    clusters.conditional(zarr.open_array("out/moved"), out="out/shares")
    assert {each.name: modes(each) for each in Path("out").iterdir() if modes(each) != {mode}} == {}


def test_the_workers_umask_has_no_say(client, monkeypatch):
    monkeypatch.setattr(matching, "EXACT_PAIRS", 0)
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**12)
    earlier = client.run(os.umask, 0)
    try:
        for mode, theirs in (0o600, 0), (0o644, 0), (0o644, 0o077):
            client.run(os.umask, theirs)
            x, out = source("x.npy", mode, rows=600), f"out-{mode}-{theirs}"
            store = otdist.ingest(x, f"{out}/store", client=client)
            found = otdist.match(store, x, rounds=0, scratch=f"{out}/scratch", client=client)
            assert modes(f"{out}/store") == modes(f"{out}/scratch") == {mode} and found.cost < 1
    finally:
        client.run(os.umask, max(earlier.values()))


def test_temporary_scratch_is_always_private(monkeypatch, tmp_path):
    monkeypatch.setattr(matching, "EXACT_PAIRS", 0)
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**12)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    found = otdist.match(*np.random.default_rng(0).normal(size=(2, 600, 2)), rounds=0)
    assert modes(tmp_path) == {0o600} and len(found.partner) == 600
