"""What the transport solvers return."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...arguments import whole
from ...errors import InputError
from ...execution.outputs import check_output, deliver, within
from ...files.location import PathOrUrl
from ...points.conversion import as_points, as_rows, require_finite
from ...rows.row_array import RowArray
from ...rows.source import DerivedSource, MemorySource, Source
from ..geometry import MATRIX
from . import reductions
from .coupling import Coupling, ExplicitCoupling, too_large
from .extension import mapped
from .sides import PlanReduction

MAX_MATCHES = 256


class Iteration(NamedTuple):
    """One sweep."""

    number: int
    epsilon: float
    marginal_error: float
    on_all_rows: bool
    """False for a sweep over the subsample, or over merged points."""


class Matches(NamedTuple):
    """For each point of x, the points of y that take most of its mass, best first."""

    rows: RowArray
    """-1 where no further point takes any, as far as a float can tell."""
    shares: RowArray
    """The share of the point's mass that each takes."""


class Fate(NamedTuple):
    """What becomes of each point's weight, on one side of a plan that need not move it all."""

    unmatched: Source
    moved_share: Source


def fates_of(plan: Any, a: np.ndarray, b: np.ndarray) -> tuple[Fate, Fate]:
    """Of a plan in memory."""

    def fate(weights: np.ndarray, moved: np.ndarray) -> Fate:
        share = np.divide(moved, weights, out=np.ones(len(moved)), where=weights > 0)
        return Fate(MemorySource(weights - moved), MemorySource(share))

    return fate(a, plan.sum(axis=1)), fate(b, plan.sum(axis=0))


@dataclass(frozen=True, eq=False)
class TransportResult:
    """A plan P. Sinkhorn's is kept as its potentials: P[i, j] = a[i] b[j] exp((f[i] + g[j] - C[i, j]) / epsilon).

    Methods that give a result for each point of x take `out=`, a new Zarr array to write it to.
    """

    cost: float
    """`<P, C>`."""
    objective: float
    """What the method minimises: for Sinkhorn, `<P, C> + epsilon KL(P | a x b)`, and the penalties of `relax`."""
    f: RowArray
    g: RowArray
    converged: bool
    """Whether `marginal_error` is within the tolerance, and the misplaced mass could change `cost` by no more than
    about ten times that share. APDAGD and the semi-relaxed solver also wait for a duality gap."""
    marginal_error: float
    """The L1 distance of the plan's two marginals from a and b; with `relax` or `mass`, from those that its
    potentials ask for, as a share of its mass. It includes a bound on the mass of pairs that sweeps skipped."""
    iterations: int
    """Sweeps, or the method's own steps, including those at larger epsilons and over a subsample."""
    passes: int
    """Sweeps over all rows of the larger side."""
    epsilon: float
    history: tuple[Iteration, ...] = field(repr=False)
    _coupling: Coupling | ExplicitCoupling = field(repr=False)
    mass: float = field(default=1.0, kw_only=True)
    """The sum of P."""
    _fates: tuple[Fate, Fate] | None = field(default=None, kw_only=True, repr=False)

    def transposed(self) -> "TransportResult":
        """The same plan from y to x, whose methods give a result for each point of y."""
        fates = self._fates and self._fates[::-1]
        return replace(self, f=self.g, g=self.f, _coupling=self._coupling.transposed(), _fates=fates)

    def plan(self, sparse: bool = False) -> Any:
        """P itself, as an (n, m) array, or as a SciPy sparse array. Refused if it would not fit in memory.

        Sinkhorn's sparse plan leaves out the entries under 1e-12 times the product of their row's and column's sums.
        """
        import psutil

        free = psutil.virtual_memory().available
        if sparse:
            return self._coupling.sparse(free)
        if 1.25 * (needed := 8 * len(self.f) * len(self.g)) > free:
            raise too_large(f"{len(self.f):,} x {len(self.g):,}", needed, free)
        return self._coupling.dense()

    def apply(self, v: Any, out: PathOrUrl | None = None) -> RowArray:
        """P v, for `v` of shape (m,) or (m, k)."""
        values = as_rows(v, len(self.g), "v")
        if isinstance(values, MemorySource):
            require_finite(values.array, 0, "v")
        width = values.width if len(values.shape) > 1 else None
        return self._read("apply the plan", reductions.product(width), out, values)

    def barycentric_map(self, out: PathOrUrl | None = None) -> RowArray:
        """(n, d): where each point of x goes on average."""
        return self._read("barycentric map", reductions.barycentres(self._width()), out)

    def transform(self, new_x: Any, out: PathOrUrl | None = None) -> RowArray:
        """(k, d): where the plan's map sends any rows `new_x` (k, d). On x itself it is `barycentric_map`."""
        self._width()
        assert isinstance(self._coupling, Coupling)
        check_output(out)
        new = RowArray(as_points(new_x, "new_x"))
        return self._deliver(mapped(self._coupling, new), out, new.source)

    def unmatched(self, out: PathOrUrl | None = None) -> RowArray:
        """(n,): each point's weight less the mass that it sends. With `relax`, it may send more than it has."""
        return self._fate(0, out)

    def moved_share(self, out: PathOrUrl | None = None) -> RowArray:
        """(n,): the mass that each point sends, over its weight. It is near 0 for a point that found no partner."""
        return self._fate(1, out)

    def _fate(self, part: int, out: PathOrUrl | None) -> RowArray:
        check_output(out)
        whole = MemorySource(np.broadcast_to(float(part), len(self.f)))
        values = self._fates[0][part] if self._fates else whole
        return self._deliver(values, out)

    def gradient(self, out: PathOrUrl | None = None) -> RowArray:
        """(n, d): the gradient of `objective` in the points x."""
        return self._read("gradient", reductions.gradient(self._coupling.cost, self._width()), out)

    def best_matches(self, k: int = 1, out: PathOrUrl | None = None) -> Matches:
        """Two arrays (n, k). `out` is a folder for both."""
        check_output(out)
        k = whole("k", k, most=min(len(self.g), MAX_MATCHES))
        both = self._coupling.reduce("best matches", reductions.best_matches(k))
        parts = {"rows": (slice(k, None), np.int64), "shares": (slice(k), np.float64)}
        return Matches(
            *(
                self._deliver(
                    DerivedSource(partial(_columns, *how), [both], k, dtype=how[1]), within(out, name)
                )
                for name, how in parts.items()
            )
        )

    def _width(self) -> int:
        if isinstance(self._coupling, ExplicitCoupling) or self._coupling.cost == MATRIX:
            raise InputError("this needs points, and the problem was given as a cost matrix")
        return self._coupling.own.cloud.points.width

    def _read(
        self, stage: str, reduction: PlanReduction, out: PathOrUrl | None, values: Source | None = None
    ) -> RowArray:
        check_output(out)
        return self._deliver(self._coupling.reduce(stage, reduction, values), out, values)

    def _deliver(self, values: Source, out: PathOrUrl | None, given: Source | None = None) -> RowArray:
        origins = [*self._coupling.sources, *([] if given is None else [given])]
        return deliver("write rows", values, self._coupling.executor.or_local(), out, origins)


@dataclass(frozen=True, eq=False)
class CertifiedResult(TransportResult):
    """A feasible plan, with potentials for which f[i] + g[j] <= C[i, j]. No plan costs less than `<a, f> + <b, g>`."""

    gap: float
    """`cost` less that bound. `converged` says whether it is within the accuracy."""

    @property
    def lower_bound(self) -> float:
        return self.cost - self.gap


def _columns(part: slice, dtype: type, block: np.ndarray) -> np.ndarray:
    return block[:, part].astype(dtype)


@dataclass(frozen=True, eq=False)
class Divergence:
    """OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2, where each OT is an `objective` at the same epsilon."""

    value: float
    epsilon: float
    converged: bool
    between: TransportResult = field(repr=False)
    """The problem from x to y."""

    def __float__(self) -> float:
        return self.value
