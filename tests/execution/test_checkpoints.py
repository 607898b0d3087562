import io
import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import zarr
from damage import DAMAGES, damage

import otdist
from otdist.execution import budget, deliver, fold
from otdist.execution.checkpoints import Checkpoints
from otdist.execution.executor import Executor
from otdist.execution.fold import Fold, Rows, run
from otdist.execution.packing import Packed, pack_arrays, unpack, unpack_arrays
from otdist.files.location import Location
from otdist.rows.arrays import ZarrSource
from otdist.rows.source import MemorySource
from otdist.tables.schema import Column
from otdist.transport.matching import rounds as matching
from otdist.transport.sinkhorn.sweeps import Sweep


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Call a function as one run of a job would. Returns its result, or None, and the tasks that ran."""
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")
    monkeypatch.setenv("OTDIST_THREADS", "1")
    scan = fold._scan_run

    def attempt(function, stop_after=None):
        tasks = []

        def counted(*arguments):
            if len(tasks) == stop_after:
                raise KeyboardInterrupt
            tasks.append(arguments[1][0])
            return scan(*arguments)

        monkeypatch.setattr(fold, "_scan_run", counted)
        with Checkpoints(Location.of(tmp_path / "checkpoints"), "the same job").activated():
            try:
                return function(), tasks
            except KeyboardInterrupt:
                return None, tasks

    return attempt


def scaled_sum(factor, start, block):
    return factor * block.sum()


def summing(values, factor=1):
    return lambda: run(
        Rows(Executor(), MemorySource(values), block=16), Fold("sum", partial(scaled_sum, factor))
    )[0]


def test_a_pass_goes_on_from_its_last_task(attempt):
    values = np.arange(128.0)
    assert attempt(summing(values), stop_after=3) == (None, [0, 16, 32])
    assert attempt(summing(values)) == (values.sum(), [48, 64, 80, 96, 112])
    assert attempt(summing(values)) == (values.sum(), [])


def test_other_rows_or_another_state_find_nothing(attempt):
    values = np.arange(128.0)
    attempt(summing(values))
    assert attempt(summing(values, factor=2))[0] == 2 * values.sum()
    values[5] += 1
    assert attempt(summing(values))[0] == values.sum()


@pytest.mark.parametrize(
    "change",
    [lambda data: data[:-30], lambda data: b"", lambda data: data.replace(b"c0bf40", b"c0bf41")],
)
def test_a_damaged_checkpoint_is_not_believed(attempt, tmp_path, change):
    values = np.arange(128.0)
    attempt(summing(values))
    (path,) = (tmp_path / "checkpoints").glob("[!.]*")
    path.write_bytes(change(path.read_bytes()))
    total, tasks = attempt(summing(values))
    assert total == values.sum() and len(tasks) == 8


def test_a_checkpoint_cannot_pass_for_another(attempt, tmp_path):
    values = np.arange(128.0)
    attempt(summing(values))
    attempt(summing(values, factor=2))
    damage(*(tmp_path / "checkpoints").glob("[!.]*"), how="swapped")
    assert attempt(summing(values))[0] == values.sum()


def test_no_byte_of_a_packed_file_can_change_unnoticed():
    data = pack_arrays("key", {"a": 1}, {"x": np.arange(1000.0)})
    np.testing.assert_array_equal(np.load(io.BytesIO(data))["x"], np.arange(1000.0))
    for at in range(len(data)):
        with pytest.raises(ValueError, match="checksum"):
            unpack_arrays("key", data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])


def test_packing_does_not_mind_a_profiler_that_keeps_its_frames():
    # A Dask worker samples the frames of its threads, which keeps their variables alive after they return.
    frames = []
    sys.setprofile(lambda frame, event, argument: frames.append(frame))
    try:
        data = pack_arrays("key", {"a": 1}, {"x": np.arange(1000.0)})
    finally:
        sys.setprofile(None)
    np.testing.assert_array_equal(unpack_arrays("key", data)[1]["x"], np.arange(1000.0))


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("shape", [(40_000,), (40_000, 2)])
def test_damaged_rows_are_refused_and_a_resumed_run_writes_them_again(attempt, tmp_path, how, shape):
    values = np.random.default_rng(0).normal(size=shape)
    values[::7] = np.nan
    write = partial(deliver, "write", MemorySource(values), Executor(), out := tmp_path / "out")
    written, _ = attempt(write)
    for rows in slice(None), slice(5, 5), slice(16_000, 33_000), slice(39_999, None):
        np.testing.assert_array_equal(written[rows], values[rows])
    np.testing.assert_array_equal(
        written.source.take(np.array([39_999, 3, 20_000])), values[[39_999, 3, 20_000]]
    )
    damage(*sorted(path for path in (out / "c").rglob("*") if path.is_file())[:2], how=how)
    for source in written.source, ZarrSource(str(out)):
        with pytest.raises(otdist.StoreError, match=f"{out} has changed"):
            source.read(0, 1)
    assert attempt(write)[1] == []
    np.testing.assert_array_equal(zarr.open_array(out)[:], values)


def test_an_unfinished_array_is_no_input(attempt, tmp_path):
    attempt(partial(deliver, "write", MemorySource(np.ones((40_000, 1))), Executor(), tmp_path / "out"), 1)
    with pytest.raises(otdist.StoreError, match="unfinished"):
        otdist.sliced_wasserstein(tmp_path / "out", [[0.0]])


@pytest.mark.parametrize("fault", [*DAMAGES, "state", "more memory", "none"])
def test_a_resumed_matching_is_the_undisturbed_one(attempt, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(matching, "EXACT_PAIRS", 0)
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**12)
    x, y = np.random.default_rng(0).normal(size=(2, 600, 3))
    match = partial(otdist.match, x, y, rounds=8, scratch=(scratch := tmp_path / "pairs"))
    _, whole = attempt(partial(match, scratch=tmp_path / "whole"))
    attempt(partial(match, rounds=4))
    if fault == "more memory":
        monkeypatch.setattr(budget, "_MOST_VALUES", 2**13)
    elif fault == "state":
        damage(scratch / "state", how="flipped")
    elif fault != "none":
        damage(*sorted(scratch.glob("epoch-*"))[:2], how=fault)
    found, tasks = attempt(match)
    assert fault != "none" or len(tasks) < len(whole)
    assert sorted(found.partner) == list(range(600))
    np.testing.assert_array_equal(found.partner, otdist.match(x, y, rounds=8).partner)


@pytest.mark.parametrize("how", DAMAGES)
def test_a_matching_whose_scratch_is_damaged_names_the_file(tmp_path, monkeypatch, how):
    monkeypatch.setattr(matching, "EXACT_PAIRS", 0)
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**12)
    found = otdist.match(*np.random.default_rng(0).normal(size=(2, 600, 3)), rounds=0, scratch=tmp_path)
    damage(*sorted(tmp_path.glob("*/entries-*"))[:2], how=how)
    with pytest.raises(otdist.StoreError, match="entries-0 is lost or damaged"):
        found.plan()


@pytest.mark.parametrize("solver", ["sample", "sinkhorn", "distance"])
def test_a_solver_repeats_no_task(attempt, tmp_path, solver):
    x = np.random.default_rng(0).normal(size=(140_000, 3)).astype(np.float32)
    np.save(path := tmp_path / "x.npy", np.tile(x, (5, 1)))
    groups, outputs = np.tile(x[:, 0] > 0, 5), iter("abb")

    def solve():
        if solver == "sinkhorn":
            return otdist.sinkhorn(path, x[:20], epsilon=1.0).cost
        if solver == "distance":
            return otdist.tree_sliced_wasserstein(path, x + 1, trees=2).value
        found = otdist.fast_sbs(path, groups, [30, 70], slices=8, out=tmp_path / next(outputs))
        return found.draw().tolist(), np.asarray(found.inclusion).tolist()

    expected, whole = attempt(solve)
    for path_kept in (tmp_path / "checkpoints").glob("[!.]*"):
        path_kept.unlink()
    _, first = attempt(solve, stop_after=len(whole) - 4)
    found, second = attempt(solve)
    assert found == expected
    # Passes of a single task are not saved, and those all start at row 0.
    assert np.count_nonzero(first + second) == np.count_nonzero(whole)


def test_values_come_back_as_they_were():
    sweep = Sweep(
        np.zeros(1), np.asfortranarray(np.eye(3, 2, dtype=np.float32)), float("inf"), np.float64(0.1), []
    )
    value = [sweep, (None, b"\0\xff", True), Counter({0.5: 2}), Column("é", "category", ("a",))]
    back = unpack("key", Packed(value).to_bytes("key"))
    assert repr(back) == repr(value)
    assert back[0].mass.flags.f_contiguous


@pytest.mark.parametrize("dtype", [bool, np.uint8, ">i8", np.float32, "M8[s]"])
@pytest.mark.parametrize("length", [0, 3, 1000])
def test_an_array_of_any_length_comes_back_as_it_was_and_can_be_written_to(dtype, length):
    array = np.arange(2 * length).astype(dtype)[::2]
    back = unpack("key", Packed(array).to_bytes("key"))
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


@pytest.mark.parametrize(
    "name", ["pathlib:Path", "otdist.execution.packing:Counter", "otdist.execution.packing:unpack"]
)
def test_a_file_can_name_only_our_own_records(name):
    with pytest.raises(TypeError):
        unpack("key", pack_arrays("key", [name, []], {}))
    with pytest.raises(TypeError):
        Packed(Path())


def test_a_set_has_one_digest_in_every_process():
    code = "from otdist.execution.checkpoints import digest; print(digest([set('abcdef')]), digest([set('abcdeg')]))"
    found = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(found) == 1
    assert len(set(found.pop().split())) == 2
