import os
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_tables import Watched

import otdist
from otdist import progress
from otdist.errors import InputError
from otdist.execution import fold, reduction
from otdist.execution.budget import memory_limit, values_in_memory
from otdist.execution.checkpoints import Checkpoints
from otdist.execution.executor import Executor
from otdist.execution.fold import Fold, Rows, run, run_each
from otdist.execution.subsample import at_rates, subsampling
from otdist.files.location import Location
from otdist.rows.source import DerivedSource, MemorySource
from otdist.slicing import distances, sorting
from otdist.tables.selection.rows import Selection

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
POWERS = st.sampled_from([1, 2, 8, 64, 1024])
LISTING = Fold("list", lambda start, x: [(start + k, value) for k, value in enumerate(x.tolist())])
SUMMING = Fold("sum", lambda start, x: x.sum())


@settings(seeded, max_examples=60)
@given(
    rows=st.integers(1, 3000),
    block=POWERS,
    largest_run=POWERS,
    fan_in=st.integers(2, 9),
    threads=st.integers(1, 3),
)
def test_any_blocks_runs_or_tree_see_every_row_once_and_in_order(
    monkeypatch, rows, block, largest_run, fan_in, threads
):
    monkeypatch.setattr(reduction, "FAN_IN", fan_in)
    monkeypatch.setenv("OTDIST_THREADS", str(threads))
    x = np.random.default_rng(rows).integers(1000, size=rows)
    picking = subsampling(at_rates(np.uint64(7), 0.1))
    cut = Rows(Executor(), MemorySource(x), block=block, largest_run=largest_run)
    listed, total, picked = run(cut, LISTING, SUMMING, picking)
    assert listed == list(enumerate(x.tolist()))
    assert total == x.sum()
    np.testing.assert_array_equal(picked.rows, run(Rows(Executor(), MemorySource(x)), picking)[0].rows)
    np.testing.assert_array_equal(picked.values[0], x[picked.rows])


@settings(seeded, max_examples=8)
@given(rows=st.integers(1, 700), largest_run=st.sampled_from([8, 64]))
def test_a_cluster_rounds_exactly_as_threads_do(client, rows, largest_run):
    x = np.random.default_rng(rows).lognormal(0, 10, rows)
    logs = DerivedSource(np.log, [MemorySource(x)])
    folds = SUMMING, Fold("sum of logs", SUMMING.step, reads=[logs])
    on_threads, on_workers = (
        run(Rows(Executor(each), *logs.inputs, largest_run=largest_run), *folds) for each in (None, client)
    )
    assert on_threads == on_workers


def test_folds_share_one_read_and_what_is_derived_from_it():
    reads = []
    calls = []
    table = Watched({"a": np.arange(600_000), "b": np.ones(600_000)}, reads.append)
    whole = Selection.whole(table)
    a = whole.derived(lambda batch: calls.append(len(batch)) or batch["a"].to_numpy(), ["a"], np.int64)
    folds = [
        Fold("a", SUMMING.step, reads=[a]),
        Fold("twice a", SUMMING.step, reads=[DerivedSource(lambda values: 2 * values, [a])], block=2**17),
        Fold("b", lambda start, batch: batch["b"].sum().as_py(), reads=[whole.columns(["b"])]),
    ]
    total = 600_000 * 599_999 // 2
    assert run(Rows(Executor(), a), *folds) == [total, 2 * total, 600_000]
    assert sorted(reads) == [0, 1, 2]
    assert sum(calls) == 600_000


def test_the_driver_receives_one_result_a_pass(client, tmp_path):
    def arrive(count):
        with open(tmp_path / str(os.getpid()), "a") as log:
            log.write(".")
        return Counted(count)

    class Counted:
        def __init__(self, count):
            self.count = count

        def __add__(self, other):
            return Counted(self.count + other.count)

        def __reduce__(self):
            return arrive, (self.count,)

    total = run_each(Executor(client), "count", lambda item: Counted(1), range(100), merge=fold.add)
    assert total.count == 100
    assert (tmp_path / str(os.getpid())).read_text() == "."


def test_the_failure_in_the_earliest_rows_is_raised(client):
    def fail(item):
        if item in (3, 30):
            time.sleep(0.5 * (item == 3))
            raise InputError(f"item {item}!")

    for executor in Executor(), Executor(client):
        with pytest.raises(InputError, match="item 3!"):
            run_each(executor, "fail", fail, range(32))


def test_an_adaptive_cluster_is_shown_the_whole_pass_and_grows():
    def work(item):
        time.sleep(0.5 * (len(get_client().nthreads()) < 2) + 0.02)
        return os.getpid()

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=1, maximum=2, interval="200ms")
        known = []

        def listener(name, total):
            return nullcontext(lambda amount: known.append(len(cluster.scheduler.tasks)))

        with progress.listening(listener):
            processes = run_each(Executor(client), "work", work, range(100))
    assert max(known) > 100
    assert len(set(processes)) == 2


def test_workers_save_their_branches_and_threads_resume_from_them(client, tmp_path, monkeypatch):
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")

    def square(folder, item):
        if item == 19 and not (folder / "mended").exists():
            raise ConnectionError
        with open(folder / f"ran {item}", "a") as log:
            log.write(".")
        return item**2

    def attempt(executor):
        with Checkpoints(Location.of(tmp_path / "checkpoints"), "the same job").activated():
            return run_each(executor, "square", partial(square, tmp_path), range(20))

    with pytest.raises(ConnectionError):
        attempt(Executor(client))
    (tmp_path / "mended").touch()
    assert attempt(Executor()) == [item**2 for item in range(20)]
    assert [path.read_text() for path in tmp_path.glob("ran *")] == ["."] * 20


def test_many_rows_in_memory_give_one_answer_with_or_without_a_cluster(client, monkeypatch):
    for module in distances, sorting:
        monkeypatch.setattr(module, "SORTED_ROWS", 1000)
    x, y = np.random.default_rng(0).normal(size=(2, 5000, 3))
    here, there = (otdist.sliced_wasserstein(x, y, slices=8, client=each) for each in (None, client))
    assert (there.value, there.error_bound) == (here.value, 0)


def test_only_a_small_memory_limit_shrinks_what_is_held():
    usual = values_in_memory()
    for limit, expected in (10**11, usual), (512 * 10**6, usual), (256 * 10**6, 256 * 10**6 // 30):
        with memory_limit(limit):
            assert values_in_memory() == expected


def test_a_failure_does_not_wait_for_other_tasks_to_end(monkeypatch):
    monkeypatch.setenv("OTDIST_THREADS", "2")
    steps = []

    def step(start, x):
        time.sleep(0.01)
        if start == 3:
            raise InputError("early")
        steps.append(start)

    with pytest.raises(InputError):
        run(Rows(Executor(), MemorySource(np.zeros(8000)), block=1), Fold("fail", step))
    assert len(steps) < 1000
