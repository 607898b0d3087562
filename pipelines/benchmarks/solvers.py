"""The solvers on a cost matrix, beside POT's. Run as a module, it draws their error against time into a file."""

import base64
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.distance import cdist

import otdist

from ..report.charts import chart
from .measure import Bench, Figure, Kind, timed, warm

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Problem = tuple[np.ndarray, np.ndarray, np.ndarray]
TOLERANCE = 1e-4
_CURVES = [
    ("sinkhorn", None),
    ("greenkhorn", None),
    ("apdagd", "entropy"),
    ("apdagd", "squared"),
    ("smooth-dual", "entropy"),
    ("smooth-dual", "squared"),
    ("smooth-semi-dual", "squared"),
    ("semi-relaxed", "squared"),
    ("semi-relaxed", "kl"),
]


def palettes(colours: int) -> Problem:
    """The costs and weights of a colour transfer: a dark palette and an even one, in the unit cube."""
    rng = np.random.default_rng(0)
    dark, even = rng.random((2, colours, 3))
    a, b = 0.1 + rng.random((2, colours))
    return cdist(dark**2, even, "sqeuclidean"), a / a.sum(), b / b.sum()


def solvers(bench: Bench) -> Iterator[Figure]:
    with warnings.catch_warnings(action="ignore"):
        yield from _greenkhorn(palettes(bench.sized(40, 1000)), bench.sized(2, 20))
        for colours in bench.sized([30], [256], [256, 1000]):
            for gamma in bench.sized([1.0], [1.0, 10.0]):
                for method in ("smooth-dual", "smooth-semi-dual"):
                    yield from _smooth(palettes(colours), method, gamma)
    yield from _certified(palettes(bench.sized(30, 1000)))


def _greenkhorn(problem: Problem, steps: int) -> Iterator[Figure]:
    """Both times include making the kernel. Neither solver meets its tolerance, so both make every update."""
    import ot

    costs, a, b = problem
    ours = partial(otdist.solve, *problem, method="greenkhorn", tolerance=1e-15, max_iterations=steps)
    seconds, result = warm(ours, 3)
    updates = result.iterations * sum(costs.shape)
    case = f"Greenkhorn, n = {len(a):,}"
    theirs, _ = timed(partial(ot.bregman.greenkhorn, a, b, costs, result.epsilon, updates, stopThr=0), 3)
    yield Figure(case, "microseconds an update", 1e6 * seconds / updates, Kind.TIME)
    yield Figure(case, "times faster than POT an update", theirs / seconds, Kind.LEAD, at_least=5)


def _smooth(problem: Problem, method: str, gamma: float) -> Iterator[Figure]:
    """POT cannot stop on the marginal error, so it is timed at the loosest threshold that reaches ours."""
    import ot

    costs, a, b = problem
    peer = ot.smooth.smooth_ot_dual if method == "smooth-dual" else ot.smooth.smooth_ot_semi_dual
    seconds, ours = warm(
        partial(otdist.solve, *problem, method=method, epsilon=gamma, tolerance=TOLERANCE), 5
    )
    for threshold in 10.0 ** -np.arange(6, 15):
        theirs, plan = timed(partial(peer, a, b, costs, gamma, "l2", stopThr=threshold, numItermax=20_000))
        if (
            error := np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum()
        ) <= 2 * TOLERANCE:
            break
    case = f"{method}, n = {len(a):,}, gamma = {gamma:g}"
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "marginal error", ours.marginal_error, Kind.ERROR, at_most=TOLERANCE)
    yield Figure(case, "times faster than POT", theirs / seconds, Kind.LEAD, at_least=3)
    yield Figure(case, "marginal error of POT", error, Kind.CONTEXT)
    yield Figure(case, "share of zeros", 1 - ours.plan(sparse=True).nnz / costs.size, Kind.CONTEXT)


def _certified(problem: Problem) -> Iterator[Figure]:
    seconds, best = warm(partial(otdist.solve, *problem, method="exact"), 1)
    size = f"n = {len(problem[1]):,}"
    accuracy = 0.05 * best.cost
    yield Figure(f"exact, {size}", "seconds", seconds, Kind.TIME)
    for method in ("sinkhorn", "greenkhorn", "apdagd"):
        seconds, result = warm(partial(otdist.approximate_ot, *problem, accuracy=accuracy, method=method), 1)
        case = f"within 5% by {method}, {size}"
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(
            case, "error over the accuracy", (result.cost - best.cost) / accuracy, Kind.ERROR, at_most=1
        )


def _processor_time(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def _draw_errors(problem: Problem, axes: "Axes") -> None:
    """Each point is a whole solve, and a curve divides epsilon by 3 at a time. Rounding makes the plans comparable."""
    costs, a, b = problem
    solve = partial(otdist.solve, *problem, tolerance=TOLERANCE)
    solve(method="exact")  # imports POT
    seconds, best = _processor_time(partial(solve, method="exact"))
    axes.axvline(seconds, color="black", linestyle=":", label="exact")
    for method, regulariser in _CURVES:
        # Finding the default also compiles the method.
        points = []
        epsilon = 3 * solve(method=method, regulariser=regulariser).epsilon
        for power in range(5):
            work = partial(solve, method=method, regulariser=regulariser, epsilon=epsilon / 3**power)
            seconds, result = _processor_time(work)
            points.append((seconds, np.vdot(otdist.round_plan(result.plan(), a, b), costs) / best.cost - 1))
        style = "s--" if regulariser in ("squared", "kl") else "o-"
        axes.loglog(*zip(*points, strict=True), style, label=", ".join(filter(None, (method, regulariser))))
    axes.set(xlabel="Processor seconds", ylabel="Relative excess cost of the rounded plan")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid()
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


if __name__ == "__main__":
    image = chart(partial(_draw_errors, palettes(1000)), 4.6)
    Path(sys.argv[1]).write_bytes(base64.b64decode(image.partition(",")[2]))
