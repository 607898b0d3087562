"""Judge a run's ratios against earlier runs'."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean, median
from typing import Any

Row = dict[str, Any]

PASSED = "passed"
REGRESSED = "regressed"
ACCEPTED = "accepted"
FEWEST_RUNS = 3
_RUNS_A_MEDIAN = 7
# Two timings that are each a quarter out, in opposite directions, move their ratio by 1.25 x 1.25.
_FIRST_TOLERANCE = 0.6
_LEAST_TOLERANCE = 0.1
_RUNS_OF_NOISE = 30
_FALSE_ALARMS = 1e-3


def series_of(row: Row) -> tuple:
    """What two figures must share to be comparable."""
    return tuple(row[name] for name in ("machine", "size", "public_data", "suite", "case", "measure"))


def by_series(rows: Iterable[Row]) -> defaultdict[tuple, list[Row]]:
    series = defaultdict(list)
    for row in rows:
        series[series_of(row)].append(row)
    return series


def with_verdict(row: Row, earlier: list[Row], tolerance: float | None, accept: bool) -> Row:
    """The row with its baseline and verdict, which are None unless it is a ratio with enough history."""
    values = _sound_values(earlier)
    if row["kind"] != "ratio" or len(values) < FEWEST_RUNS:
        return row | {"baseline": None, "verdict": None}
    baseline = _baseline(values, row["better"])
    tolerance = _noise(values) if tolerance is None else tolerance
    low, high = (row["value"], baseline) if row["better"] == "higher" else (baseline, row["value"])
    is_worse = high > low * (1 + tolerance)
    return row | {
        "baseline": baseline,
        "verdict": (ACCEPTED if accept else REGRESSED) if is_worse else PASSED,
    }


def _sound_values(earlier: list[Row]) -> list[float]:
    """Leaving out the runs that regressed keeps a sudden loss from becoming the norm. Accepting one starts afresh."""
    start = max((index for index, row in enumerate(earlier) if row["verdict"] == ACCEPTED), default=0)
    return [row["value"] for row in earlier[start:] if row["verdict"] != REGRESSED]


def _baseline(values: list[float], better: str) -> float:
    """The median of the latest runs, or of the first if that is better, so that no gradual loss becomes the norm."""
    medians = median(values[:_RUNS_A_MEDIAN]), median(values[-_RUNS_A_MEDIAN:])
    return max(medians) if better == "higher" else min(medians)


def _noise(values: list[float]) -> float:
    """How much worse than its baseline chance makes one run in a thousand.

    It is taken from the steps between successive runs, which a gradual loss hardly lengthens.
    """
    from scipy.stats import t

    if len(values) < _RUNS_A_MEDIAN or min(values) <= 0:
        return _FIRST_TOLERANCE
    steps = [math.log(later / former) for former, later in pairwise(values[-_RUNS_OF_NOISE:])]
    deviation = math.sqrt(fmean(step**2 for step in steps) / 2)
    # Successive steps share a run, and the baseline, as the better of two medians, is about half a deviation out.
    deviations = t.isf(_FALSE_ALARMS, 2 * len(steps) / 3) + 0.5
    return max(_LEAST_TOLERANCE, math.expm1(deviations * deviation))
