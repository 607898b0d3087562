"""The experiments, how their runs are spread, and what is said of them."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from otdist import progress
from otdist.errors import ConvergenceWarning
from otdist.execution import Executor

from . import trials
from .datasets import DATA_SETS
from .trials import Row, Shared

MEASURES = ("parity_gap", "overall", "half_0", "half_1", "held_out", "steps", "seconds")


@dataclass(frozen=True)
class Experiment:
    trial: Callable[[Shared, str, int], list[Row]]
    varies: str
    data_sets: tuple[str, ...]
    runs: int = 10
    timed: bool = False

    @property
    def tables(self) -> set[str]:
        return {table for name in self.data_sets if (table := DATA_SETS[name].table)}


EXPERIMENTS = {
    "synthetic": Experiment(trials.over_alpha, "alpha", ("synthetic",), runs=100),
    "compas": Experiment(trials.over_alpha, "alpha", ("compas",)),
    "adult-logistic": Experiment(trials.over_alpha, "alpha", ("adult-logistic",)),
    "adult-forest": Experiment(trials.over_alpha, "alpha", ("adult-forest",)),
    "epsilon": Experiment(trials.over_epsilon, "epsilon", trials.SWEPT),
    "slices": Experiment(trials.over_slices, "slices", trials.SWEPT),
    "timing": Experiment(trials.over_rows, "rows", ("synthetic",), timed=True),
}


def perform(experiment: Experiment, shared: Shared, runs: int, executor: Executor) -> list[Row]:
    """Every sample of every run, in an order that does not depend on where they ran."""
    tasks = [(name, run) for name in experiment.data_sets for run in range(runs)]
    rows: list[Row] = []
    # Each row says whether its solver converged, which a worker's warning could not tell the driver.
    with (
        progress.stage("Runs", len(tasks)) as advance,
        progress.listening(progress.silent),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for (name, run), samples in zip(tasks, _results(experiment, shared, tasks, executor), strict=True):
            rows += ({"data": name, "run": run, **sample} for sample in samples)
            advance(1)
    return rows


def _results(
    experiment: Experiment, shared: Shared, tasks: list[tuple[str, int]], executor: Executor
) -> Iterator[list[Row]]:
    if experiment.timed:
        yield from (experiment.trial(shared, *task) for task in tasks)
    elif executor.client is not None:
        yield from executor.map("reproduce", experiment.trial, shared, tasks)
    else:
        # Not the executor's threads: the solvers put their own tasks on those, and would wait for ever.
        with threadpool_limits(1), ThreadPoolExecutor(executor.threads) as pool:
            yield from pool.map(lambda task: experiment.trial(shared, *task), tasks)


def summarise(rows: list[Row]) -> list[dict[str, Any]]:
    """Each measure's mean and standard error over the runs, for each data set, method and setting."""
    cases = defaultdict(list)
    for row in rows:
        cases[row["data"], row["method"], row["setting"]].append(row)
    return [
        {"data": data, "method": method, "setting": setting}
        | {name: _estimate([row[name] for row in runs]) for name in MEASURES if name in runs[0]}
        for (data, method, setting), runs in cases.items()
    ]


def _estimate(values: list[float]) -> dict[str, float | None]:
    error = float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "standard_error": error}
