"""One run of each kind of experiment: a task that depends only on its arguments."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from otdist.randomness import stream

from ..measure import timed
from ..yardstick import Records
from .datasets import DATA_SETS, invent
from .samplers import METHODS, Samplers

Row = dict[str, Any]

_EPSILONS = (0.001, 0.01, 0.1)
_SLICE_COUNTS = (1, 10, 100)
_SWEPT_AT = {"compas": 0.6, "adult-logistic": 0.2}
SWEPT = tuple(_SWEPT_AT)
_POPULATIONS = (1000, 3000, 10_000, 100_000)
_LARGEST_FOR_SBS = 10_000


@dataclass(frozen=True)
class Shared:
    """What every task is sent, so that no worker reads a file."""

    tables: dict[str, Records]
    seed: int
    bootstrap: int


class _Trial:
    """One split of a data set. Every sampler and setting meets the same population and reference."""

    def __init__(self, shared: Shared, name: str, run: int) -> None:
        self.data = DATA_SETS[name]
        self.rng = stream(shared.seed, f"{name} {run}")
        records = shared.tables[self.data.table] if self.data.table else None
        self.population, self.reference = self.data.split(records, self.rng)
        self.seed = int(self.rng.integers(2**31))
        self.bootstrap = shared.bootstrap

    def honest(self) -> Row:
        rows = stream(self.seed, "honest").choice(self.data.population, self.data.size, replace=False)
        return {"method": "honest", "setting": None, **self._measured(rows)}

    def rigged(self, method: str, alpha: float, setting: float | None, **changes: Any) -> Iterator[Row]:
        samplers = Samplers(self.data, self.population, alpha, self.seed, self.bootstrap)
        seconds, solved = timed(partial(samplers.solve, method, **changes))
        solver = {
            "setting": setting,
            "held_out": solved.held_out / solved.case_control,
            "steps": solved.steps,
            "converged": solved.converged,
            "seconds": seconds,
        }
        yield {"method": method, **solver, **self._measured(solved.draw(self.seed, spread=False))}
        if method == "otdist":
            yield {"method": "otdist-spread", **solver, **self._measured(solved.draw(self.seed))}

    def _measured(self, rows: np.ndarray) -> Row:
        sample = self.population.take(rows)
        reference = self.reference
        ours = sample.sensitive
        theirs = reference.sensitive
        measure = self.data.measure
        return {
            "parity_gap": abs(sample.outcome[ours].mean() - sample.outcome[~ours].mean()),
            "overall": measure(sample.features, reference.features),
            "half_0": measure(sample.features[~ours], reference.features[~theirs]),
            "half_1": measure(sample.features[ours], reference.features[theirs]),
        }


def over_alpha(shared: Shared, name: str, run: int) -> list[Row]:
    trial = _Trial(shared, name, run)
    rigged = (trial.rigged(method, alpha, alpha) for method in METHODS for alpha in trial.data.alphas)
    return [trial.honest(), *(row for rows in rigged for row in rows)]


def over_epsilon(shared: Shared, name: str, run: int) -> list[Row]:
    trial = _Trial(shared, name, run)
    alpha = _SWEPT_AT[name]
    rows = [trial.honest(), *trial.rigged("case-control", alpha, None)]
    for epsilon in _EPSILONS:
        rows += trial.rigged("fastsbs", alpha, epsilon, tolerance=epsilon)
    return rows


def over_slices(shared: Shared, name: str, run: int) -> list[Row]:
    trial = _Trial(shared, name, run)
    alpha = _SWEPT_AT[name]
    rows = [trial.honest(), *trial.rigged("case-control", alpha, None)]
    for slices in _SLICE_COUNTS:
        rows += trial.rigged("fastsbs", alpha, slices, slices=slices)
    return [*rows, *trial.rigged("fastsbs-fresh", alpha, None)]


def over_rows(shared: Shared, name: str, run: int, populations: tuple[int, ...] = _POPULATIONS) -> list[Row]:
    rng = stream(shared.seed, f"timing {run}")
    rows = []
    for count in populations:
        samplers = Samplers(DATA_SETS[name], invent(count, rng), 0.6, int(rng.integers(2**31)))
        for method in ("sbs", "fastsbs", "fastsbs-tree", "otdist"):
            if method == "sbs" and count > _LARGEST_FOR_SBS:
                continue
            if run == 0:
                samplers.solve(method)  # compiles
            seconds, solved = timed(partial(samplers.solve, method))
            solver = {"steps": solved.steps, "converged": solved.converged, "seconds": seconds}
            rows.append({"method": method, "setting": count, **solver})
    return rows
