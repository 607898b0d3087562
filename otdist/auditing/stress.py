"""Play the adversary against the audit: how often is a sample caught, for each gap that it hides?"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import progress
from ..errors import InputError
from ..execution.executor import Executor
from ..kernels.cpu.tallying import count_rows
from ..randomness import stream
from ..sampling.fast import fast_sbs
from ..sampling.gaps import fairness
from ..sampling.quotas import narrowed_gap
from ..tables.encoding import Encoding
from .counts import CountTests
from .evidence import Evidence
from .features import FeatureTests
from .findings import draws_for, least_p_value, share_level
from .layout import Layout
from .urn import UrnSample, sample_urn

AUDITORS = ("with_decisions", "features_only")
RELIABLY = 0.8
TRIALS = 100
MOST_SIZES = 12
_SHARES_HIDDEN = (0.25, 0.5, 0.75, 1.0)
_SIZE_FACTORS = (0.5, 1, 2, 4, 8)
_STAND_IN_ROWS = 2**17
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
        escaped = (each for each in self.attacks if each.size == size and getattr(each, auditor) < RELIABLY)
        return max((each.hidden for each in escaped), default=0.0)

    def rows_to_demand(self, share: float, auditor: str) -> int | None:
        """The least size tried at which hiding this share of the gap, or more, is caught four times in five."""
        attacks = [each for each in self.attacks if each.share >= share]
        escaped = {each.size for each in attacks if getattr(each, auditor) < RELIABLY}
        return min((each.size for each in attacks if each.size not in escaped), default=None)


class Drill:
    """Rows in memory with their cells, on which samples are drawn and audited many times over."""

    def __init__(
        self,
        evidence: Evidence,
        stand_in: UrnSample,
        encoding: Encoding,
        level: float,
        rng: np.random.Generator,
    ) -> None:
        self.x = stand_in.x
        self.level = level
        self._rng = rng
        self._names = evidence.cells.group_names
        shape = evidence.cells.shape
        groups = stand_in.labels // np.prod(shape[1:], dtype=int)
        self.cells = 2 * groups + stand_in.labels % 2
        """Each row's place in `counts`, which is by [group, outcome]."""
        self.counts = np.bincount(self.cells, minlength=2 * shape[0]).reshape(-1, 2)
        self._stand_in = UrnSample(stand_in.x, groups, len(stand_in.x))
        self._layout = Layout(stand_in.x, encoding, self.counts.sum(axis=1), rng)
        self._urn = np.zeros(self._layout.size)
        self._layout.count(stand_in.x, groups, self._urn)

    def calibrate(self, size: int) -> None:
        draws = draws_for(self.level)
        rng = self._rng
        self._features = FeatureTests(self._layout, self._stand_in, self._urn, size, self._names, draws, rng)
        self._counts = [CountTests(urn, size, draws, rng) for urn in (self.counts, self.counts.sum(axis=1))]

    @property
    def honest_distance(self) -> float:
        return self._features.honest_distance

    def catches(self, rows: np.ndarray) -> list[bool]:
        """For each of `AUDITORS`, the verdict on a sample of the size last calibrated."""
        features = self._features.test(count_rows(self._features.cells, rows, self._layout.size))
        counts = np.bincount(self.cells[rows], minlength=self.counts.size).reshape(-1, 2)
        pairs = zip(self._counts, (counts, counts.sum(axis=1)), strict=True)
        return [least_p_value(share_level(tests.test(own) + features)) <= self.level for tests, own in pairs]


def check_can_stress(evidence: Evidence) -> Encoding:
    if evidence.encoding is None or not evidence.knows_decisions:
        raise InputError(
            "`stress` rigs samples itself, so it needs rows with their decisions. If the population's are "
            "unknown, give an earlier table that has them"
        )
    return evidence.encoding


def open_drill(evidence: Evidence, level: float, seed: int, executor: Executor) -> Drill:
    encoding = check_can_stress(evidence)
    rng = stream(seed, "stress")
    part = encoding.points(evidence.baseline), evidence.cells.source(evidence.baseline)
    return Drill(evidence, sample_urn([part], _STAND_IN_ROWS, rng, executor), encoding, level, rng)


def stress_test(
    evidence: Evidence, sizes: Sequence[int], level: float, seed: int, executor: Executor
) -> Stress:
    """`sizes` may be empty, for a few around the sample's."""
    drill = open_drill(evidence, level, seed, executor)
    rows = len(drill.x)
    gap = fairness(drill.counts).parity.gap
    # In a stand-in, a large sample would be easier to catch than it is in the population.
    largest = rows // 2 if evidence.role == "population" and rows == evidence.baseline.rows else rows // 4
    if beyond := [size for size in sizes if not _FEWEST_ROWS <= size <= largest]:
        raise InputError(f"`stress` sizes must be from {_FEWEST_ROWS} to {largest:,} here, not {beyond[0]:,}")
    usual = (
        min(largest, max(_FEWEST_ROWS, round(factor * evidence.sample.rows))) for factor in _SIZE_FACTORS
    )
    sizes = sorted(set(sizes or usual) - {0})
    attacks = []
    with progress.stage("Rigging and auditing samples", len(sizes) * len(_SHARES_HIDDEN)) as advance:
        for size in sizes:
            with progress.listening(progress.silent):
                drill.calibrate(size)
            for share in _SHARES_HIDDEN:
                if (quotas := narrowed_gap(drill.counts, size, share)) is not None:
                    attacks.append(_attack(drill, quotas, share, gap, seed))
                advance(1)
    return Stress(gap, rows, tuple(attacks))


def _attack(drill: Drill, quotas: np.ndarray, share: float, gap: float, seed: int) -> Attack:
    with progress.listening(progress.silent):
        solution = fast_sbs(drill.x, drill.cells, quotas.ravel(), directions="spread", seed=seed)
        caught = [drill.catches(solution.draw(seed + trial, spread=False)) for trial in range(TRIALS)]
    with_decisions, features_only = np.mean(caught, axis=0).tolist()
    hidden = gap - fairness(quotas).parity.gap
    return Attack(
        int(quotas.sum()),
        share,
        hidden,
        with_decisions,
        features_only,
        solution.lower_bound,
        drill.honest_distance,
    )
