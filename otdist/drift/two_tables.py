"""The findings between two tables, where the only yardstick is sampling error."""

from collections.abc import Sequence

import numpy as np

from ..tables.correspondence import Change
from .findings import ONE_SIDED, Excess, Finding
from .gauges import Gauges, content_of
from .limits import families_of, limits
from .ranking import explain
from .sentences import schema_finding
from .statistics import Statistics
from .sums import Sums

_AGAINST = "against {} in the reference"
_RATE = 0.01
_LEAST_CHANGES = {
    "rows": 0.12,
    "mean": 0.02,
    "spread": 0.02,
    "missing": 0.005,
    "level": 0.01,
    "correlation": 0.03,
    "segment mean": 0.1,
    "segment missing": 0.03,
}
"""On each statistic's own scale. In large tables, far smaller changes would be beyond chance."""
_LEAST_CHANGE = 0.003
# A reference is often made of many days, so a difference in size must not lead the findings.
_STRONGEST_VOLUME = 5.0


@np.errstate(invalid="ignore")
def findings_between(
    gauges: Gauges | None, reference: Sums | None, current: Sums | None, changes: Sequence[Change]
) -> list[Finding]:
    schema = [
        schema_finding(
            name, content_of(before) if before else None, content_of(now) if now else None, _AGAINST
        )
        for name, before, now in changes
    ]
    if not (gauges and reference and current):
        return schema
    statistics = Statistics.of(gauges, [reference, current])
    measures = np.array([each.measure for each in statistics.statistics])
    before, now = statistics.values.astype(np.float64)
    # Rows that repeat by chance do so more in a larger table.
    growth = np.sqrt(max(1, current.rows / reference.rows))
    before = np.where(measures == "repeats", np.arcsin((np.sin(before) * growth).clip(0, 1)), before)
    change = now - before
    alive = np.isfinite(change)
    by_chance = np.hypot(*statistics.errors) * limits(families_of(statistics), alive, _RATE)
    least = np.array([_LEAST_CHANGES.get(each, _LEAST_CHANGE) for each in measures])
    strengths = np.where(np.isin(measures, ONE_SIDED), change, np.abs(change)) / np.maximum(by_chance, least)
    strengths[0] = min(strengths[0], _STRONGEST_VOLUME)
    excesses = [
        Excess(at, float(strengths[at]), int(np.sign(change[at])), [0])
        for at in np.flatnonzero(strengths > 1).tolist()
    ]
    return explain(statistics, 1, excesses, schema, _AGAINST)
