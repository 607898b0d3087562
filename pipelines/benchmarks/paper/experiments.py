"""The experiments, how their runs are spread, and what is said of them."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from otdist import progress
from otdist.errors import ConvergenceWarning
from otdist.execution import Executor, add, run_each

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
    trial = partial(_trial, experiment, shared)
    # Each row says whether its solver converged, which a worker's warning could not tell the driver.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if experiment.timed:
            return [row for task in tasks for row in trial(task)]
        with threadpool_limits(1):
            return run_each(executor, "reproduce", trial, tasks, merge=add, resumable=False)


def _trial(experiment: Experiment, shared: Shared, task: tuple[str, int]) -> list[Row]:
    with progress.listening(progress.silent):
        return [{"data": task[0], "run": task[1], **sample} for sample in experiment.trial(shared, *task)]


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
