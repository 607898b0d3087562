"""Put a statistic that stands out into one plain sentence, in the data's own units."""

import json
import math
from collections.abc import Callable
from typing import NamedTuple

from ...tables.names import listed
from ...tables.sketch.columns import HOUR, NUMBERS, TIMES
from ...tables.sketch.table import LENGTH
from ...tables.values import spelt
from .finding import CERTAIN, Excess, Figures, Finding
from .measures import MEASURES, Statistic
from .statistics import ESTIMATED

_SPANS = (
    ("years", 8766 * HOUR),
    ("days", 24 * HOUR),
    ("hours", HOUR),
    ("minutes", HOUR / 60),
    ("seconds", 1e6),
)
_SPREAD_OF_STAND_INS = 200 * _SPANS[0][1]
"""The year 9999 in one row of a thousand gives times a wider standard deviation than this."""


class _Told(NamedTuple):
    sentence: str
    unit: str
    observed: float
    expected: float


def finding_for(excess: Excess, figures: Figures) -> Finding:
    statistic = excess.statistic
    measure = MEASURES[statistic.measure]
    told = (_share if measure.phrase else _SENTENCES[statistic.measure])(statistic, excess.sign, figures)
    kind = (
        "levels" if statistic.measure == "level" and not (told.observed and told.expected) else measure.kind
    )
    observed, expected = (each if math.isfinite(each) else None for each in (told.observed, told.expected))
    columns = tuple(filter(None, (statistic.column, statistic.other)))
    strength = float(f"{min(excess.strength, CERTAIN):.4g}")
    levels = (
        json.loads(figures.note(statistic))[1:] if statistic.measure == "new levels" else [statistic.level]
    )
    return Finding(
        kind,
        columns,
        told.sentence,
        strength,
        observed,
        expected,
        told.unit,
        None,
        statistic,
        excess.sign,
        tuple(levels),
    )


def schema_finding(name: str, usual: str | None, now: str | None, against: str) -> Finding:
    """`usual` and `now` are what the column holds, or None if there is no such column."""
    if usual is None or now is None:
        sentence = f"There is a new column {name!r}, of {now}." if now else f"The column {name!r} is absent."
    else:
        sentence = f"{name!r} holds {now}, {against.format(usual)}."
    return Finding("schema", (name,), sentence, CERTAIN, statistic=Statistic("holds", name, level=now or ""))


def percent(share: float) -> str:
    """Three digits, or as many more as keep it from reading as all."""
    digits = 3 if share == 1 else max(3, math.ceil(-math.log10(1 - share)) + 1)
    return f"{100 * share:.{digits}g}%" if share >= 1e-6 or not share else "under 0.0001%"


def _numbers(observed: float, expected: float, against: str) -> str:
    """With as many digits as tell them apart."""
    largest = max(abs(observed), abs(expected))
    ratio = largest / (abs(observed - expected) or math.inf)
    digits = min(max(3, int(math.log10(ratio if ratio > 1 else 1)) + 2), 10)
    first, second = (
        format(each, ",.0f" if 10 ** (digits - 1) <= abs(each) < 1e10 else f",.{digits}g")
        for each in (observed, expected)
    )
    return f"{first}, {against.format(second)}."


def _subject(statistic: Statistic) -> str:
    name = repr(statistic.column)
    if statistic.other or statistic.measure in ("level", "shape", "hours") or not statistic.level:
        return name
    return f"The length of {name}" if statistic.level == LENGTH else f"Along one direction, {name}"


def _holds(figures: Figures, name: str, content: str) -> bool:
    return figures.observed(Statistic("holds", name, level=content)) > 0


def _where(statistic: Statistic, figures: Figures) -> str:
    share = figures.observed(Statistic("segment share", statistic.other, level=statistic.level))
    level = statistic.level if _holds(figures, statistic.other, NUMBERS) else repr(statistic.level)
    size = f"{100 * share:.2g}%" if share < 0.1 else percent(share)
    return f"Where {statistic.other!r} is {level} ({size} of rows), "


def _share(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    measure, note = statistic.measure, figures.note(statistic)
    observed, expected = figures.observed(statistic), figures.expected(statistic)
    phrase = (
        "{column} is blank" if measure == "shape" and statistic.level == "blank" else MEASURES[measure].phrase
    )
    if measure == "level" and _holds(figures, statistic.column, NUMBERS):
        phrase = "{column} is {level}"
    elif measure == "new levels":
        count, *some = json.loads(note)
        more = f" and {count - len(some):,} more" * (count > len(some))
        note = f"{'a new value' if count == 1 else 'new values'}, {listed(some)}{more},"
    what = phrase.format(
        column=_subject(statistic),
        other=repr(statistic.other),
        level=statistic.level,
        note="one and the same word" if note.startswith(ESTIMATED) else note,
    )
    has_gaps = any(
        side(Statistic("missing", name)) > 0
        for name in (statistic.column, statistic.other)
        for side in (figures.observed, figures.expected)
    )
    of = "its values" if has_gaps and measure != "missing" else "rows"
    if measure == "segment missing":
        what, of = _where(statistic, figures) + what, "them"
    elif measure == "order" and has_gaps:
        of = "the rows that have both"
    elif measure.startswith("recurring"):
        of = "its distinct values" if statistic.column else "distinct rows"
    now, usual = percent(observed), percent(expected)
    if note.startswith(ESTIMATED):
        now, usual = note, f"{100 * expected:.0f}% or so"
    ending = f", {figures.against.format(usual)}."
    if measure == "commonest":
        ending = ", which is far more than one value usually fills."
    elif measure == "new levels":
        ending = f", where about {usual} would be usual." if expected else "."
    return _Told(f"{what} in {now} of {of}{ending}", "share of rows", observed, expected)


def _rows(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    observed, expected = figures.observed(statistic), figures.expected(statistic)
    rows = "is 1 row" if observed == 1 else f"are {observed:,.0f} rows"
    return _Told(f"There {rows}, {figures.against.format(f'{expected:,.0f}')}.", "rows", observed, expected)


def _plain(statistic: Statistic, figures: Figures, opening: str, unit: str) -> _Told:
    observed, expected = figures.observed(statistic), figures.expected(statistic)
    return _Told(f"{opening} {_numbers(observed, expected, figures.against)}", unit, observed, expected)


def _has_stand_ins(statistic: Statistic, figures: Figures) -> bool:
    """Whether times such as 9999-12-31 or "infinity" sway the column's moments, now or as a rule."""
    spread = Statistic("spread", statistic.column)
    return any(each(spread) > _SPREAD_OF_STAND_INS for each in (figures.observed, figures.expected))


def _without_figures(statistic: Statistic, change: str, unit: str) -> _Told:
    sentence = (
        f"{statistic.column!r} {change}, counting times that lie centuries from the rest, "
        "as stand-ins such as 9999-12-31 do."
    )
    return _Told(sentence, unit, math.nan, math.nan)


def _mean(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    if _holds(figures, statistic.column, TIMES):
        if _has_stand_ins(statistic, figures):
            return _without_figures(statistic, "is later" if sign > 0 else "is earlier", "mean")
        observed, expected = figures.observed(statistic), figures.expected(statistic)
        now, usual = (spelt(round(each, -6), "time") for each in (observed, expected))
        sentence = f"{statistic.column!r} is {'later' if sign > 0 else 'earlier'}: its mean is {now}, "
        return _Told(f"{sentence}{figures.against.format(usual)}.", "mean", observed, expected)
    opening = f"{_subject(statistic)} is {'higher' if sign > 0 else 'lower'}: its mean is"
    return _plain(statistic, figures, opening, "mean")


def _size(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    """By the mean, which everyone knows, unless that tells another story."""
    mean = statistic._replace(measure="mean")
    before, now = figures.expected(mean), figures.observed(mean)
    change = math.log(figures.observed(statistic) / figures.expected(statistic))
    if before * now > 0 and math.log(now / before) / (change or math.inf) > 0.5:
        return _mean(mean, 1 if now > before else -1, figures)
    how = "larger" if sign > 0 else "smaller"
    opening = f"{_subject(statistic)} is {how}: without signs and zeros, its geometric mean is"
    return _plain(statistic, figures, opening, "geometric mean")


def _spread(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    opening = f"{_subject(statistic)} varies {'more' if sign > 0 else 'less'}: its standard deviation is"
    if _holds(figures, statistic.column, TIMES):
        if _has_stand_ins(statistic, figures):
            change = "varies more" if sign > 0 else "varies less"
            return _without_figures(statistic, change, "standard deviation in seconds")
        return _spans(statistic, figures, opening, "standard deviation")
    return _plain(statistic, figures, opening, "standard deviation")


def _lag(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    if _has_stand_ins(statistic, figures):
        return _without_figures(statistic, "is later" if sign > 0 else "is earlier", "mean lag in seconds")
    opening = f"{statistic.column!r} is {'later' if sign > 0 else 'earlier'}: from the period's start, its mean lies at"
    return _spans(statistic, figures, opening, "mean lag")


def _spans(statistic: Statistic, figures: Figures, opening: str, unit: str) -> _Told:
    observed, expected = figures.observed(statistic), figures.expected(statistic)
    now, usual = (
        next(
            (f"{each / span:,.4g} {name}" for name, span in _SPANS if abs(each) >= 2 * span),
            f"{each / 1e6:.3g} seconds",
        )
        for each in (observed, expected)
    )
    return _Told(
        f"{opening} {now}, {figures.against.format(usual)}.",
        f"{unit} in seconds",
        observed / 1e6,
        expected / 1e6,
    )


def _length(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    opening = f"{statistic.column!r} is {'longer' if sign > 0 else 'shorter'}: its mean length is"
    return _plain(statistic, figures, opening, "mean length")


def _correlation(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    observed, expected = figures.observed(statistic), figures.expected(statistic)
    both = f"{observed:z.2f}, {figures.against.format(f'{expected:z.2f}')}."
    sentence = f"The correlation of {statistic.column!r} and {statistic.other!r} is {both}"
    return _Told(sentence, "correlation", observed, expected)


def _segment_mean(statistic: Statistic, sign: int, figures: Figures) -> _Told:
    return _plain(
        statistic, figures, f"{_where(statistic, figures)}the mean of {statistic.column!r} is", "mean"
    )


_SENTENCES: dict[str, Callable[[Statistic, int, Figures], _Told]] = {
    "rows": _rows,
    "mean": _mean,
    "size": _size,
    "spread": _spread,
    "lag": _lag,
    "length": _length,
    "correlation": _correlation,
    "segment ratio": _segment_mean,
    "segment difference": _segment_mean,
}
