"""From the many statistics that one fault moves to the few findings that tell of it."""

from collections.abc import Sequence

from .findings import KINDS, Excess, Finding
from .sentences import finding_for
from .statistics import Statistic, Statistics


def explain(
    statistics: Statistics, period: int, excesses: Sequence[Excess], others: Sequence[Finding], against: str
) -> list[Finding]:
    """The strongest first. One fault moves many statistics, so each finding silences those that it accounts for.

    `others` are findings that need no statistic, and `against` words the comparison, as in "{} in the reference".
    """
    named = statistics.statistics
    located = _located(statistics, period, excesses)
    related = {
        name
        for each in excesses
        if named[each.place].measure == "correlation"
        for name in named[each.place].columns
    }
    ranked = sorted(
        excesses, key=lambda each: -each.strength * _preference(statistics, period, each, located, related)
    )
    retyped = {name for each in others if each.kind == "schema" for name in each.columns}
    found = list(others)
    for excess in ranked:
        statistic = named[excess.place]
        if not (
            retyped.intersection(statistic.columns) or any(_accounts_for(each, statistic) for each in found)
        ):
            found.append(finding_for(statistics, period, excess, against))
    return sorted(found, key=lambda each: -each.strength)


def _located(statistics: Statistics, period: int, excesses: Sequence[Excess]) -> set[str]:
    """The columns that have moved in one small segment, and much less in the segments beside it."""
    moves: dict[str, list[tuple[float, Statistic]]] = {}
    for each in sorted(excesses, key=lambda each: -each.strength):
        if (statistic := statistics.statistics[each.place]).measure == "segment mean":
            moves.setdefault(statistic.columns[0], []).append((each.strength, statistic))
    sums = statistics.sums[period]

    def is_small(statistic: Statistic) -> bool:
        return bool(sums.segment_rows[statistic.detail] < 0.4 * sums.rows)

    return {
        name
        for name, ((most, first), *rest) in moves.items()
        if is_small(first)
        and not any(2 * own > most and each.columns == first.columns and is_small(each) for own, each in rest)
    }


def _preference(
    statistics: Statistics, period: int, excess: Excess, located: set[str], related: set[str]
) -> float:
    """Between statistics that tell of one change, the one that says most about it.

    A segment says where a column's outliers are, and why its correlations have changed. But if the column has moved in
    many segments, it is its relation to other columns that has changed.
    """
    statistic = statistics.statistics[excess.place]
    if statistic.measure in ("outliers", "spread", "correlation") and located.intersection(statistic.columns):
        return 0.0
    if statistic.measure == "segment mean" and statistic.columns[0] in related - located:
        return 0.1
    if statistic.measure.startswith("segment"):
        sums = statistics.sums[period]
        return 1 - sums.segment_rows[statistic.detail] / sums.rows / 5
    if statistic.measure == "level":
        return 1.0 if statistics.shown[period, excess.place] else 3.0
    return {"new levels": 3.0, "correlation": 0.8, "spread": 0.7, "outliers": 0.7}.get(statistic.measure, 1.0)


def _accounts_for(finding: Finding, statistic: Statistic) -> bool:
    kind = KINDS[statistic.measure]
    if {kind, finding.kind} & {"volume", "duplicates", "schema"}:
        return kind == finding.kind
    if finding.kind == "dependence":
        shared = statistic.columns if kind == "dependence" else statistic.columns[: kind == "segment"]
        return bool(set(finding.columns).intersection(shared))
    if kind in ("dependence", "segment"):
        return finding.columns[0] in statistic.columns
    about_gaps = finding.clue is not None and "missing" in finding.clue.statistic.measure
    return finding.columns[0] == statistic.columns[0] and about_gaps == (kind == "missing")
