"""From the many statistics that one fault moves to the few findings that tell of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .finding import Excess, Figures, Finding
from .measures import MEASURES, OF_KEYS, SEGMENT_MEANS, Statistic
from .sentences import finding_for

_EXPLAINED_BY_A_SEGMENT = "mean", "size", "spread", "high outliers", "low outliers", "whole"
_EXPLAINED_BY_A_LEVEL = "shape", "length", "commonest"
_OF_THE_VALUES_LEFT = "mean", "size", "zeros", "negatives", "commonest", "new levels", "shape", "correlation"
"""Gaps in a column do not explain these away."""


def explain(excesses: Sequence[Excess], certain: Sequence[Finding], figures: Figures) -> list[Finding]:
    """The most telling first, after those that are `certain`. Each finding silences the statistics it accounts for."""
    located = _located(excesses, figures)
    priorities = _priorities(excesses, located)
    found = list(certain)
    for excess in sorted(excesses, key=lambda each: (-priorities[each.statistic], each.statistic)):
        is_located = located.get(excess.statistic.column) == excess.statistic
        if not any(_accounts_for(each, excess.statistic, is_located, figures) for each in found):
            found.append(_with_key(finding_for(excess, figures), excesses, figures))
    return found


def _with_key(finding: Finding, excesses: Sequence[Excess], figures: Figures) -> Finding:
    """Rows that repeat are best known by a key of theirs: a column that usually never does."""
    measure = OF_KEYS.get(finding.statistic.measure)
    keys = (each.statistic for each in excesses if each.statistic.measure == measure)
    unique = [each.column for each in keys if not figures.expected(each)]
    # Times and measurements may never repeat either, but a key is whole numbers or words.
    unique.sort(
        key=lambda name: (
            not figures.observed(Statistic("length", name)) > 0
            and figures.observed(Statistic("whole", name)) != 1
        )
    )
    return replace(finding, columns=(unique[0],)) if unique else finding


def _located(excesses: Sequence[Excess], figures: Figures) -> dict[str, Statistic]:
    """For each column whose change lies in one small segment, the statistic of that segment."""
    moves: dict[tuple[str, bool], list[Excess]] = {}
    for each in sorted(excesses, key=lambda each: (-each.strength, each.statistic)):
        if each.statistic.measure.startswith("segment"):
            moves.setdefault((each.statistic.column, each.statistic.measure in SEGMENT_MEANS), []).append(
                each
            )

    def share(excess: Excess) -> float:
        return figures.observed(
            Statistic("segment share", excess.statistic.other, level=excess.statistic.level)
        )

    def added(statistic: Statistic) -> float:
        return figures.observed(statistic) - figures.expected(statistic)

    found: dict[str, Statistic] = {}
    for (name, is_mean), own in moves.items():
        whole = Statistic("mean" if is_mean else "missing", name)
        for each in (each for each in own if share(each) < 0.4):
            # The rest of the column has hardly moved, beside this segment.
            rest = (added(whole) - share(each) * added(each.statistic)) / (1 - share(each))
            if abs(rest) < 0.1 * abs(added(each.statistic)):
                found.setdefault(name, each.statistic)
    return found


def _priorities(excesses: Sequence[Excess], located: dict[str, Statistic]) -> dict[Statistic, float]:
    """By weight and strength. But a statistic that explains others of its column goes ahead of them."""
    own = {each.statistic: MEASURES[each.statistic.measure].weight * each.strength for each in excesses}
    firsts: dict[tuple[str, bool], float] = {}
    for statistic, priority in own.items():
        if statistic.measure in (*_EXPLAINED_BY_A_SEGMENT, *_EXPLAINED_BY_A_LEVEL):
            key = statistic.column, statistic.measure in _EXPLAINED_BY_A_SEGMENT
            firsts[key] = max(priority, firsts.get(key, 0))
    for each in excesses:
        statistic = each.statistic
        is_located = located.get(statistic.column) == statistic and statistic.measure in SEGMENT_MEANS
        if is_located or statistic.measure in ("level", "new levels"):
            own[statistic] += firsts.get((statistic.column, is_located), 0)
        elif statistic.measure == "rows" and each.sign < 0:
            # Whatever rows have been lost, every column differs for the lack of them.
            own[statistic] = math.inf
    return own


def _accounts_for(finding: Finding, statistic: Statistic, is_located: bool, figures: Figures) -> bool:
    told = finding.statistic
    if not statistic.column or finding.kind == "rule":
        return statistic.measure == told.measure
    if not told.column:
        return OF_KEYS.get(told.measure) == statistic.measure
    if "missing" in told.measure and statistic.measure in _OF_THE_VALUES_LEFT:
        return False
    if is_located and told.column == statistic.other and told.measure in ("missing", "level", "new levels"):
        # Other levels that come or go do not move this segment alone.
        return told.level == statistic.level
    if statistic.other:
        return bool(
            {told.column, *finding.columns[: 2 * (finding.kind == "dependence")]}
            & {statistic.column, statistic.other}
        )
    if told.column != statistic.column:
        return False
    if told.measure == "new levels" and statistic.measure == "level":
        # Far more rows may have gone from an old level than have come to the new ones.
        return figures.observed(statistic) > 0 or figures.expected(statistic) < 2 * figures.observed(told)
    if told.measure == "whole" and statistic.measure == "size":
        # Miles that have become kilometres gain decimals too, which alone would sound harmless.
        return False
    return statistic.measure != "missing" or "missing" in told.measure or finding.kind == "schema"
