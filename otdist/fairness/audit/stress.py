"""Play the adversary against the audit: how often is a sample caught, for each gap that it hides?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from ... import progress
from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...kernels.cpu.counting import count_rows
from ...randomness import stream
from ...slicing.directions import choose_directions
from ...tables.encoding.points import Encoding
from ..sampling.draw import choose_rows
from ..sampling.fast import fast_sbs
from ..sampling.gaps import fairness
from ..sampling.quotas import narrowed_gap
from ..sampling.slicers import default_slices
from .binning import Binning
from .counts import CountTests
from .equality import Equality, too_equal
from .families import MOST_FOR_EQUALITY, AuditTest, draws_for, least_p_value
from .features import FeatureTests, draw_within
from .inputs import AuditInputs
from .pool import PoolSample, sample_pool, stratum_weights

AUDITORS = ("with_decisions", "features_only")
RELIABLY = 0.8
TRIALS = 100
MOST_SIZES = 12
_SHARES_HIDDEN = (0.25, 0.5, 0.75, 1.0)
_SIZE_FACTORS = (0.5, 1, 2, 4, 8)
_SUBSAMPLE_ROWS = 2**17
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Attack:
    """FastSBS with the unspread draw, at one size and one set of quotas."""

    size: int
    share: float
    """Of the population's parity gap, the share that the quotas aim to hide."""
    hidden: float
    """The population's parity gap less the sample's."""
    with_decisions: float
    """The chance of detection by an auditor who knows the population's decisions."""
    features_only: float
    lower_bound: float
    """No sample with these counts is nearer to the population in W1; 0 where nothing is certified."""
    honest_distance: float
    """The median sliced W1 of honest samples of this size, to set the bound against."""
    noisy_with_decisions: float = 1.0
    """The same chance where the rigger draws each sample's quotas as chance would, around these."""
    noisy_features_only: float = 1.0

    def caught(self, auditor: str) -> float:
        """The chance of detection, if the rigger adds that noise where it helps."""
        return min(getattr(self, auditor), getattr(self, f"noisy_{auditor}"))


@dataclass(frozen=True)
class Stress:
    gap: float
    """The parity gap among the rows that were attacked."""
    rows: int
    """How many those were: the whole population, or a uniform part of a large one."""
    attacks: tuple[Attack, ...] = field(repr=False)
    """Those whose quotas the rows could fill."""

    def could_hide(self, size: int, auditor: str) -> float:
        """The widest gap tried at this size that escapes over one time in five. `auditor` is one of `AUDITORS`."""
        escaped = (each for each in self.attacks if each.size == size and each.caught(auditor) < RELIABLY)
        return max((each.hidden for each in escaped), default=0.0)

    def rows_to_demand(self, share: float, auditor: str) -> int | None:
        """The least size tried at which hiding this share of the gap, or more, is caught four times in five."""
        attacks = [each for each in self.attacks if each.share >= share]
        escaped = {each.size for each in attacks if each.caught(auditor) < RELIABLY}
        return min((each.size for each in attacks if each.size not in escaped), default=None)


class Simulation:
    """Rows in memory with their cells, on which samples are drawn and audited many times over."""

    def __init__(
        self,
        inputs: AuditInputs,
        subsample: PoolSample,
        encoding: Encoding,
        level: float,
        rng: np.random.Generator,
    ) -> None:
        self.x = subsample.x
        self.level = level
        self._rng = rng
        self._names = inputs.cells.group_names
        shape = inputs.cells.shape
        groups = subsample.labels // np.prod(shape[1:], dtype=int)
        self.cells = 2 * groups + subsample.labels % 2
        """Each row's place in `counts`, which is by [group, outcome]."""
        self.counts = np.bincount(self.cells, minlength=2 * shape[0]).reshape(-1, 2)
        self._subsample = PoolSample(subsample.x, groups, len(subsample.x))
        self._binning = Binning(subsample.x, encoding, self.counts.sum(axis=1), rng)
        self._places = self._binning.cells_by_row(subsample.x, groups)

    def calibrate(self, size: int | np.ndarray) -> None:
        """For uniform samples of one size, or stratified ones with a size for each group."""
        draws = draws_for(self.level)
        subsample = self._subsample
        weights = np.ones(1)
        if np.ndim(size):
            subsample = replace(subsample, strata=subsample.labels, pool_sizes=self.counts.sum(axis=1))
            weights = stratum_weights(np.asarray(size), self.counts.sum(axis=1))
        self._sizes = np.atleast_1d(size)
        self._members = subsample.members
        strata = zip(self._members, weights, strict=True)
        pool = np.sum(
            [weight * count_rows(self._places, rows, self._binning.size) for rows, weight in strata], 0
        )
        self._features = FeatureTests(
            self._binning, subsample, pool, size, self._names, draws, self._rng, self._places
        )
        self._calibrate_counts()

    def _calibrate_counts(self) -> None:
        draws = draws_for(self.level)
        counts = self._by_stratum(self.counts)
        self._drawn_shares = self._sizes / np.maximum(counts.sum(axis=(1, 2)), 1)
        self._counts = [
            CountTests(each, self._sizes, draws, self._rng) for each in (counts, counts.sum(axis=2))
        ]

    def _by_stratum(self, counts: np.ndarray) -> np.ndarray:
        return counts[None] if len(self._sizes) == 1 else np.eye(len(counts), dtype=int)[:, :, None] * counts

    def make_fair(self, rng: np.random.Generator) -> None:
        """Deal the decisions again so that every group has the same rate, as nearly as whole rows allow."""
        sizes = self.counts.sum(axis=1)
        positives = np.rint(sizes * self.counts[:, 1].sum() / sizes.sum()).astype(np.int64)
        self.counts = np.column_stack([sizes - positives, positives])
        order = np.lexsort((rng.random(len(self.cells)), self.cells // 2))
        self.cells[order] = np.repeat(np.arange(self.counts.size), self.counts.ravel())
        self._calibrate_counts()

    def honest_sample(self, rng: np.random.Generator) -> np.ndarray:
        return draw_within(self._members, self._sizes, rng)

    def noisy_sample(self, inclusion: np.ndarray, quotas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With the counts that chance would give if the population had the quotas' rates, and rows by `inclusion`."""
        sizes = rng.multivariate_hypergeometric(self.counts.sum(axis=1), quotas.sum())
        positives = rng.binomial(sizes, quotas[:, 1] / np.maximum(quotas.sum(axis=1), 1))
        positives = positives.clip(sizes - self.counts[:, 0], self.counts[:, 1])
        # Pareto sampling (Rosen, 1997), which takes any number of a cell's rows at about their chances.
        chances, uniform = inclusion.clip(1e-12, 1 - 1e-12), rng.random(len(inclusion))
        ranks = uniform / (1 - uniform) * (1 - chances) / chances
        wanted = np.column_stack([sizes - positives, positives]).ravel()
        members = (np.flatnonzero(self.cells == cell) for cell in range(len(wanted)))
        return np.concatenate(
            [rows[np.argsort(ranks[rows])[:count]] for rows, count in zip(members, wanted, strict=True)]
        )

    @property
    def honest_distance(self) -> float:
        return self._features.honest_distance

    def catches(self, samples: Iterable[np.ndarray], rng: np.random.Generator) -> list[list[bool]]:
        """For each sample, of the size last calibrated, the verdict of each of `AUDITORS`."""

        @cache
        def test_counts(*by_cell: int) -> tuple[Equality, list[list[AuditTest]]]:
            counts = self._by_stratum(np.reshape(by_cell, (-1, 2)))
            claims = np.array([counts] * 3, np.float64)
            level, draws = MOST_FOR_EQUALITY * self.level, draws_for(self.level)
            by_auditor = [self._counts[0].test(counts), self._counts[1].test(counts.sum(axis=2))]
            return too_equal(claims, self._drawn_shares, level, draws, rng), by_auditor

        def verdicts(rows: np.ndarray) -> list[bool]:
            histogram = count_rows(self._places, rows, self._binning.size)
            features = self._features.test(histogram, every_column=False)
            equality, by_auditor = test_counts(*np.bincount(self.cells[rows], minlength=self.counts.size))
            return [
                least_p_value(equality.beside(each + features, self.level)) <= self.level
                for each in by_auditor
            ]

        return [verdicts(rows) for rows in samples]


def check_can_stress(inputs: AuditInputs) -> Encoding:
    if inputs.encoding is None or not inputs.knows_decisions:
        raise InputError(
            "`stress` rigs samples itself, so it needs rows with their decisions. If the population's are "
            "unknown, give an earlier table that has them"
        )
    return inputs.encoding


def start_simulation(inputs: AuditInputs, level: float, seed: int, executor: Executor) -> Simulation:
    encoding = check_can_stress(inputs)
    rng = stream(seed, "stress")
    part = encoding.points(inputs.baseline), inputs.cells.source(inputs.baseline)
    return Simulation(inputs, sample_pool([part], _SUBSAMPLE_ROWS, rng, executor), encoding, level, rng)


def stress_test(
    inputs: AuditInputs, sizes: Sequence[int], level: float, seed: int, executor: Executor
) -> Stress:
    """`sizes` may be empty, for a few around the sample's."""
    simulation = start_simulation(inputs, level, seed, executor)
    rows = len(simulation.x)
    gap = fairness(simulation.counts).parity.gap
    # In a subsample, a large sample would be easier to catch than it is in the population.
    largest = rows // 2 if inputs.role == "population" and rows == inputs.baseline.rows else rows // 4
    if beyond := [size for size in sizes if not _FEWEST_ROWS <= size <= largest]:
        raise InputError(f"`stress` sizes must be from {_FEWEST_ROWS} to {largest:,} here, not {beyond[0]:,}")
    usual = (min(largest, max(_FEWEST_ROWS, round(factor * inputs.sample.rows))) for factor in _SIZE_FACTORS)
    sizes = sorted(set(sizes or usual) - {0})
    width = simulation.x.shape[1]
    directions = choose_directions("spread", default_slices(width), width, stream(seed, "attacked slices"))
    attacks: list[Attack] = []
    with progress.stage("Rigging and auditing samples", len(sizes)) as advance:
        for size in sizes:
            with progress.listening(progress.silent):
                simulation.calibrate(size)
                attack = partial(_attack, simulation, directions, size, gap, seed)
                attacks += filter(
                    None, run_each(Executor(), "attacks", attack, _SHARES_HIDDEN, resumable=False)
                )
            advance(1)
    return Stress(gap, rows, tuple(attacks))


def _attack(
    simulation: Simulation, directions: np.ndarray, size: int, gap: float, seed: int, share: float
) -> Attack | None:
    if (quotas := narrowed_gap(simulation.counts, size, share)) is None:
        return None
    solution = fast_sbs(simulation.x, simulation.cells, quotas.ravel(), directions=directions, seed=seed)
    rng, inclusion = stream(seed, "attacks"), np.asarray(solution.inclusion)
    exact = (choose_rows(quotas.ravel(), simulation.cells, inclusion, None, rng) for _ in range(TRIALS))
    with_decisions, features_only = np.mean(simulation.catches(exact, rng), axis=0).tolist()
    noisy = simulation.catches((simulation.noisy_sample(inclusion, quotas, rng) for _ in range(TRIALS)), rng)
    hidden = gap - fairness(quotas).parity.gap
    return Attack(
        int(quotas.sum()),
        share,
        hidden,
        with_decisions,
        features_only,
        solution.lower_bound,
        simulation.honest_distance,
        *np.mean(noisy, axis=0).tolist(),
    )
