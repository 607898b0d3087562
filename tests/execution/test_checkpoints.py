import io
import json
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import otdist
from otdist.execution import fold
from otdist.execution.checkpoints import Checkpoints
from otdist.execution.executor import Executor
from otdist.execution.fold import Fold, Rows, run
from otdist.execution.packing import Packed, unpack
from otdist.files.location import Location
from otdist.rows.source import MemorySource
from otdist.tables.schema import Column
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
            tasks.append(arguments[1])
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
    "damage",
    [lambda data: data[:-30], lambda data: b"", lambda data: data.replace(b"\xc0\xbf@", b"\xc0\xbfA")],
)
def test_a_damaged_checkpoint_is_not_believed(attempt, tmp_path, damage):
    values = np.arange(128.0)
    attempt(summing(values))
    (path,) = (tmp_path / "checkpoints").glob("[!.]*")
    path.write_bytes(damage(path.read_bytes()))
    total, tasks = attempt(summing(values))
    assert total == values.sum() and len(tasks) == 8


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
    back = unpack(bytes(Packed(value)))
    assert repr(back) == repr(value)
    assert back[0].mass.flags.f_contiguous


@pytest.mark.parametrize(
    "name", ["pathlib:Path", "otdist.execution.packing:Counter", "otdist.execution.packing:unpack"]
)
def test_a_file_can_name_only_our_own_records(name):
    file = io.BytesIO()
    np.savez(file, structure=np.frombuffer(json.dumps([name, []]).encode(), np.uint8))
    with pytest.raises(TypeError):
        unpack(file.getvalue())
    with pytest.raises(TypeError):
        Packed(Path())
