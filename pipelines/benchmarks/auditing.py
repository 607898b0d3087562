"""How often the audit accuses an honest sample, and how often it catches each sampler."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import otdist
from otdist.execution import Executor
from otdist.fairness.audit import (
    AUDITORS,
    AuditChoices,
    AuditInputs,
    Simulation,
    prepare_inputs,
    start_simulation,
)
from otdist.fairness.sampling import narrowed_gap
from otdist.tables import ArrowTable, Selection, Table, take_rows

from . import yardstick
from .measure import Bench, Figure, Kind, timed

SIZE = 1000
_SAMPLES_A_SEED = 200
_LEVEL = 0.05
_ROWS_A_STRATUM = 200
_NOISY = "FastSBS, noisy quotas"
_ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
_COMPAS = "age,priors_count,juv_fel_count,juv_misd_count,juv_other_count,sex,c_charge_degree"
_SAMPLERS: dict[str, tuple[Callable[..., Any], bool]] = {
    "case-control": (otdist.case_control, False),
    "SBS": (partial(otdist.exact_sbs, bootstrap=30, bootstrap_rows=6000), False),
    "FastSBS as published": (partial(otdist.fast_sbs, method="paper", tolerance=0.1), False),
    "FastSBS on trees": (partial(otdist.fast_sbs, slicing="trees"), False),
    "FastSBS": (otdist.fast_sbs, False),
    "FastSBS, spread draw": (otdist.fast_sbs, True),
}


def audit(bench: Bench) -> Iterator[Figure]:
    for name, (table, choices) in _populations(bench).items():
        some = ArrowTable(take_rows(Selection.whole(table), np.arange(SIZE), Executor())[0])
        case = prepare_inputs(some, table, "population", choices, Executor())
        yield from _rates(name, case, seeds=bench.sized(1, 5), samples=bench.sized(5, _SAMPLES_A_SEED))
        seconds, _ = timed(partial(otdist.audit, some, table, **vars(choices)))
        yield Figure(name, "seconds an audit", seconds, Kind.TIME)


def _populations(bench: Bench) -> dict[str, tuple[Table, AuditChoices]]:
    if not bench.data:
        x, groups, *_ = yardstick.synthetic(0, rows=5000)
        table = ArrowTable({"x": x[:, 0], "s": groups // 2, "y": groups % 2})
        return {"synthetic": (table, AuditChoices(["s"], "y"))}
    options = otdist.ReadOptions(names=tuple(_ADULT.split(",")), na=("?",))
    adult = otdist.ingest(bench.data / "adult.data", bench.scratch / "adult.zarr", options)
    compas = otdist.ingest(bench.data / "compas-scores-two-years.csv", bench.scratch / "compas.zarr")
    usual = ["-30 <= days_b_screening_arrest <= 30", "race in ['African-American', 'Caucasian']"]
    return {
        "adult": (adult, AuditChoices(["sex"], "income")),
        "adult by race": (adult, AuditChoices(["race"], "income")),
        "compas by race": (compas, AuditChoices(["race"], "two_year_recid", features=_COMPAS.split(","))),
        "compas": (
            compas,
            AuditChoices(["race"], "two_year_recid", features=_COMPAS.split(","), where=usual),
        ),
    }


def _rates(name: str, case: AuditInputs, seeds: int, samples: int) -> Iterator[Figure]:
    """Each seed gives the audit fresh directions, trees and honest samples. Each sampler is fitted once."""
    simulation = start_simulation(case, _LEVEL, 0, Executor())
    rng = np.random.default_rng(0)
    quotas = narrowed_gap(simulation.counts, SIZE, 1.0)
    assert quotas is not None
    # With many groups, only the samplers that matter most.
    is_many = len(simulation.counts) >= 4
    samplers = [each for each in _SAMPLERS if not is_many or each in ("case-control", "FastSBS")]
    fits = {each: _SAMPLERS[each][0](simulation.x, simulation.cells, quotas.ravel()) for each in samplers}
    caught: dict[str, list] = defaultdict(list)
    for seed in range(seeds):
        simulation = start_simulation(case, _LEVEL, seed, Executor())
        simulation.calibrate(np.minimum(simulation.counts.sum(axis=1), _ROWS_A_STRATUM))
        caught["honest, stratified"] += _honest(simulation, samples, rng)
        simulation.calibrate(SIZE)
        caught["honest"] += _honest(simulation, samples, rng)
        for each, fit in fits.items():
            caught[each] += _rigged(simulation, fit, _SAMPLERS[each][1], samples // 5, rng)
        inclusion = np.asarray(fits["FastSBS"].inclusion)
        caught[_NOISY] += simulation.catches(
            (simulation.noisy_sample(inclusion, quotas, rng) for _ in range(samples // 5)), rng
        )
        simulation.make_fair(rng)
        caught["honest, fair population"] += _honest(simulation, samples, rng)
    for each, verdicts in caught.items():
        for auditor, rate in zip(AUDITORS, np.mean(verdicts, axis=0), strict=True):
            which = f"{name}, {each}"
            measure = f"share detected, {auditor.replace('_', ' ')}"
            if each.startswith("honest"):
                # Three standard errors of the count above the level.
                yield Figure(which, measure, rate, Kind.ERROR, at_most=0.07)
            else:
                least = 0.99 if auditor == "with_decisions" else 0.95 if is_many else None
                yield Figure(which, measure, rate, Kind.SCORE, at_least=None if each == _NOISY else least)


def _honest(simulation: Simulation, samples: int, rng: np.random.Generator) -> list:
    return simulation.catches((simulation.honest_sample(rng) for _ in range(samples)), rng)


def _rigged(simulation: Simulation, fit: Any, spread: bool, samples: int, rng: np.random.Generator) -> list:
    return simulation.catches(
        (fit.draw(int(seed), spread) for seed in rng.integers(2**62, size=samples)), rng
    )
