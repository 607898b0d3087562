"""What keeps many workers busy: small tables split finely, and large values travel once."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream

import otdist
from otdist.execution.executor import Executor
from otdist.execution.fold import Fold, Rows, run
from otdist.execution.sending import SentOnce
from otdist.rows.source import MemorySource


@pytest.fixture(scope="module")
def wide():
    options = {"processes": False, "dashboard_address": None, "set_as_default": False}
    with Client(n_workers=1, threads_per_worker=16, **options) as client:
        yield client


def test_a_small_table_fills_a_wide_cluster_and_gives_the_same_bits(wide, client):
    x = MemorySource(np.random.default_rng(0).lognormal(0, 5, (2**20 + 77, 2)))
    fold = Fold("total", lambda start, block: block.sum(axis=0))
    with get_task_stream(wide) as stream:
        found = run(Rows(Executor(wide), x), fold)
    assert sum(task["key"][0].startswith("total-") for task in stream.data) >= 32
    for other in None, client:
        np.testing.assert_array_equal(run(Rows(Executor(other), x), fold), found)


def test_a_comparison_is_the_same_on_a_wide_cluster(wide):
    rng = np.random.default_rng(0)
    a, b = (
        pd.DataFrame({"x": rng.normal(shift, size=200_000), "k": rng.choice(list("abc"), 200_000)})
        for shift in (0, 0.1)
    )
    here, there = (otdist.compare(a, b, client=each).to_dict() for each in (None, wide))
    assert here["findings"]
    assert (there["distance"], there["findings"]) == (here["distance"], here["findings"])


class Large(SentOnce):
    def __init__(self):
        self.values = np.arange(10**6)


def test_a_large_value_reaches_the_workers_once_for_all_passes(client):
    large = Large()
    rows = Rows(Executor(client), MemorySource(np.zeros(10)))
    with get_task_stream(client) as stream:
        found = [run(rows, Fold("look", lambda start, block, at=at: large.values[at]))[0] for at in (3, 4, 5)]
    assert found == [3, 4, 5]
    assert (
        sum(
            task["nbytes"] >= large.values.nbytes or task["key"][0].startswith("table_state")
            for task in stream.data
        )
        == 1
    )
