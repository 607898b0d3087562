"""One pass that applies an iterate to every row, and measures the result."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.fold import Fold, run
from ...execution.outputs import keeps_rows
from ...kernels.cpu.inclusion import rescale, tally
from ...kernels.gpu import tables as gpu
from ...kernels.gpu.block import DeviceBlock
from ...kernels.gpu.runtime import Array, upload
from ...rows.source import DerivedSource, MemorySource, Source
from ...slicing.cells import Placement, Slices
from ...slicing.fine import FineCells
from .bound import bound_on_subsample, bounding
from .descent import Descent, Estimate, Snapshot
from .primal_dual import Iterate
from .problem import Problem, as_groups, surplus


class Rescaling:
    """The affine map, one a group, that takes probabilities with known totals to the quotas, within [0, 1].

    Rows that rest at the population's rate stay there if the others can make up the difference: they may be
    outliers, for which the slightest change is costly.
    """

    def __init__(self, problem: Problem, tallied: np.ndarray) -> None:
        totals, resting = tallied
        self.rate = problem.rate
        room = problem.quotas - resting * self.rate
        self.spare = (room > 0) & (room < problem.counts - resting)
        spared = np.where(self.spare, resting, 0)
        count = problem.counts - spared
        mass = totals - spared * self.rate
        target = problem.quotas - spared * self.rate
        # Shrink the probabilities if they are too large, and else what they lack of 1.
        shrink = mass > target
        with np.errstate(invalid="ignore", divide="ignore"):
            factors = np.where(shrink, target / mass, (count - target) / (count - mass))
        self.factors = np.where((target > 0) & (target < count), factors, 0.0)
        self.shifts = np.where(shrink | (target == 0), 0.0, 1 - self.factors)
        self.shifts[(target == count) & (count > 0)] = 1.0

    def __call__(self, mu: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return rescale(mu, as_groups(groups), self.rate, self.factors, self.shifts, self.spare)


@dataclass(frozen=True)
class Measurement:
    problem: Problem
    raw: Source
    """The iterate's probabilities, which miss the quotas by the subsample's error."""
    estimate: Estimate
    rescaling: Rescaling
    objective: float
    held_out: float
    baseline: float
    bound: float

    def inclusion(self) -> Source:
        return self.problem.by_row(DerivedSource(self.rescaling, [self.raw, self.problem.groups]))


class _Request(NamedTuple):
    slices: Slices
    held_out: FineCells
    iterate: Iterate
    size: int
    population: int
    baseline_rates: np.ndarray | None = None
    keep: bool = False
    weights: np.ndarray | None = None
    """How many of the table's rows each row of a group stands for, if not one."""


class _Sums(NamedTuple):
    histograms: tuple[np.ndarray, ...]
    """Of the surplus: on the fitted slices, on the held-out ones, and case-control's on those."""
    leaf_cost: np.ndarray
    tallied: np.ndarray
    rows: np.ndarray
    """Of each group, if they are weighted."""
    probabilities: list[np.ndarray]


def measure(
    descent: Descent, slices: Slices, snapshot: Snapshot, least_bound: float, with_baseline: bool = False
) -> Measurement:
    """The same pass proves a lower bound, if the subsample promises one above `least_bound`."""
    fit = descent.fit
    unseen = descent.held_out
    problem = descent.fit.problem
    rates = problem.rates if with_baseline else None
    # Placing the rows again for the draw would take half as long as this pass does.
    keep = keeps_rows(problem.rows.sources) or problem.population <= values_in_memory()
    request = _Request(slices, unseen.cells, snapshot.iterate, problem.size, problem.population, rates, keep)
    fold = Fold("solver pass", partial(_measure, request), zeros=partial(_zeros, request), gpu=True)
    table = fit.placed.edges.potentials(descent.duals)
    preview, thresholds = bound_on_subsample(
        problem, fit.subsample, fit.placed.look_up(table), fit.placed.leaf
    )
    proving = [bounding(problem, slices, table, thresholds)] if preview > least_bound else []
    sums, *bounds = run(problem.rows, fold, *proving)
    rescaling = Rescaling(problem, sums.tallied)
    # Rescaling moves about a thousandth of the mass, and the subsample tells where closely enough.
    moved = (
        fit.subsample.weights * (rescaling(snapshot.mu, fit.subsample.groups) - snapshot.mu) / problem.size
    )
    fitted, held_out, baseline = sums.histograms
    raw: Source = (
        MemorySource(np.concatenate(sums.probabilities))
        if keep
        else DerivedSource(
            partial(_probabilities, slices, snapshot.iterate), [problem.x, problem.groups], gpu=True
        )
    )
    return Measurement(
        problem,
        raw,
        Estimate(fitted, held_out, sums.tallied[0]),
        rescaling,
        objective=slices.edges.distance(fitted + fit.placed.histogram(moved)) + float(sums.leaf_cost[0]),
        held_out=unseen.cells.edges.distance(held_out + unseen.placed.histogram(moved)),
        baseline=unseen.cells.edges.distance(baseline),
        bound=max([0.0, *bounds]),
    )


def estimate(descent: Descent, slices: Slices, snapshot: Snapshot, rows: float, seed: int) -> Estimate:
    """What a pass would find, from a stratified sample of about so many `rows`."""
    problem = descent.fit.problem
    wanted = problem.shared_out(rows)
    weights = 1 / problem.chances(wanted)
    request = _Request(
        slices, descent.held_out.cells, snapshot.iterate, problem.size, problem.population, weights=weights
    )
    fold = problem.on_some_rows(
        "check the fit", partial(_measure, request), wanted, seed, zeros=partial(_zeros, request)
    )
    (sums,) = run(problem.rows, fold)
    # The groups' sizes are known, so chance in how many rows of each were taken can be corrected for.
    short = problem.counts - weights * sums.rows
    fit = descent.fit
    lacking = (short / np.maximum(problem.counts, 1))[fit.subsample.groups] * fit.subsample.weights
    mass = lacking * problem.surplus(snapshot.mu)
    return Estimate(
        sums.histograms[0] + fit.placed.histogram(mass),
        sums.histograms[1] + descent.held_out.placed.histogram(mass),
        weights * sums.tallied[0] + np.bincount(fit.subsample.groups, lacking * snapshot.mu, len(weights)),
    )


def _probabilities(slices: Slices, iterate: Iterate, x: Any, groups: np.ndarray) -> np.ndarray:
    placed = slices.place(x)
    if isinstance(x, DeviceBlock):
        return gpu.include(placed.cells, placed.leaf, upload(groups, np.uint16), iterate).mu.get()
    return iterate.probabilities(placed, as_groups(groups))


def _zeros(request: _Request) -> _Sums:
    histograms = tuple(
        slices.edges.zeros() for slices in (request.slices, request.held_out, request.held_out)
    )
    groups = len(request.iterate.offsets)
    return _Sums(histograms, np.zeros(1), np.zeros((2, groups)), np.zeros(groups), [])


def _measure(request: _Request, sums: _Sums, _: Any, x: Any, groups: np.ndarray) -> None:
    if not len(x):
        return
    on_device = isinstance(x, DeviceBlock)
    groups = upload(groups, np.uint16) if on_device else as_groups(groups)
    fitted = request.slices.place(x)
    held_out = request.held_out.place(x)
    mass = (_include_on_gpu if on_device else _include)(request, fitted, groups, sums)
    held_out.histogram(mass, into=sums.histograms[1])
    if request.baseline_rates is not None:
        by_group = surplus(request.baseline_rates, request.size, request.population)
        held_out.histogram(
            (upload(by_group, np.float64) if on_device else by_group)[groups], into=sums.histograms[2]
        )
    sums.leaf_cost[0] += fitted.leaf_cost(mass)


def _include(request: _Request, fitted: Placement, groups: np.ndarray, sums: _Sums) -> np.ndarray:
    """Find the rows' probabilities, add them to `sums` on the fitted slices, and return their surplus."""
    mu = request.iterate.probabilities(fitted, groups)
    mass = surplus(mu, request.size, request.population)
    if request.weights is not None:
        mass *= request.weights[groups]
        sums.rows[:] += np.bincount(groups, minlength=len(sums.rows))
    fitted.histogram(mass, into=sums.histograms[0])
    sums.tallied[:] += tally(mu, groups, request.size / request.population, sums.tallied.shape[1])
    if request.keep:
        sums.probabilities.append(mu)
    return mass


def _include_on_gpu(request: _Request, fitted: Placement, groups: Array, sums: _Sums) -> Array:
    sizes = request.size, request.population
    mu, mass = gpu.include(
        fitted.cells, fitted.leaf, groups, request.iterate, sizes, request.weights, sums.histograms[0]
    )
    sums.tallied[:] += gpu.tally(mu, groups, request.size / request.population, sums.tallied.shape[1])
    if request.keep:
        sums.probabilities.append(mu.get())
    return mass
