"""Judge a run's ratios against earlier runs'."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Any

Row = dict[str, Any]

PASSED = "passed"
REGRESSED = "regressed"
ACCEPTED = "accepted"
FEWEST_RUNS = 3
_RUNS_A_MEDIAN = 7


def series_of(row: Row) -> tuple:
    """What two figures must share to be comparable."""
    return tuple(row[name] for name in ("machine", "size", "public_data", "suite", "case", "measure"))


def by_series(rows: Iterable[Row]) -> defaultdict[tuple, list[Row]]:
    series = defaultdict(list)
    for row in rows:
        series[series_of(row)].append(row)
    return series


def with_verdict(row: Row, earlier: list[Row], tolerance: float, accept: bool) -> Row:
    """The row with its baseline and verdict, which are None unless it is a ratio with enough history."""
    baseline = _baseline(earlier, row["better"]) if row["kind"] == "ratio" else None
    if baseline is None:
        return row | {"baseline": None, "verdict": None}
    low, high = (row["value"], baseline) if row["better"] == "higher" else (baseline, row["value"])
    is_worse = high > low * (1 + tolerance)
    return row | {
        "baseline": baseline,
        "verdict": (ACCEPTED if accept else REGRESSED) if is_worse else PASSED,
    }


def _baseline(earlier: list[Row], better: str) -> float | None:
    """The median of the latest runs, or of the first if that is better.

    Leaving out the runs that regressed keeps a sudden loss from becoming the norm, and the first runs do the same
    for a gradual one. Accepting a regression starts afresh.
    """
    start = max((index for index, row in enumerate(earlier) if row["verdict"] == ACCEPTED), default=0)
    values = [row["value"] for row in earlier[start:] if row["verdict"] != REGRESSED]
    if len(values) < FEWEST_RUNS:
        return None
    medians = median(values[:_RUNS_A_MEDIAN]), median(values[-_RUNS_A_MEDIAN:])
    return max(medians) if better == "higher" else min(medians)
