"""Put a statistic that stands out into one plain sentence, in the data's own units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..tables.names import listed
from ..tables.values import holds, spelt
from .findings import CERTAIN, Clue, Excess, Finding
from .gauges import Gauge
from .statistics import Statistic, Statistics


def finding_for(statistics: Statistics, period: int, excess: Excess, against: str) -> Finding:
    statistic = statistics.statistics[excess.place]
    line = statistics.shown[:, excess.place]
    earlier = line[list(excess.like)]
    observed = float(line[period])
    expected = float(np.median(earlier[np.isfinite(earlier)])) if np.isfinite(earlier).any() else np.nan
    told = _Telling(statistics, period, excess, statistic, observed, expected, against)
    kind, unit, sentence = _SENTENCES[statistic.measure](told)
    sentence += f" It has built up over {excess.span} periods." * (excess.span > 1)
    now, usual = (each if np.isfinite(each) else None for each in (told.observed, told.expected))
    clue = Clue(statistic, excess.sign, told.levels)
    return Finding(kind, statistic.columns, sentence, excess.strength, now, usual, unit, clue, excess.place)


@dataclass
class _Telling:
    statistics: Statistics
    period: int
    excess: Excess
    statistic: Statistic
    observed: float
    expected: float
    against: str
    levels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return repr(self.statistic.columns[0])

    @property
    def gauge(self) -> Gauge:
        return self.statistics.gauges.gauges[self.statistic.gauges[0]]

    def shares(self, of: str = "rows") -> str:
        observed, expected = (f"{100 * each:.3g}%" for each in (self.observed, self.expected))
        return f"{observed} of {of}, {self.against.format(expected)}."

    def numbers(self) -> str:
        """With as many digits as tell them apart."""
        if (
            self.statistic.gauges
            and self.gauge.content == holds("time")
            and self.statistic.measure != "correlation"
        ):
            observed, expected = (spelt(round(each, -6), "time") for each in (self.observed, self.expected))
        else:
            largest = max(abs(self.observed), abs(self.expected))
            ratio = largest / (abs(self.observed - self.expected) or np.inf)
            digits = int(np.clip(np.nan_to_num(np.log10(max(ratio, 1)) + 2), 3, 12))
            form = ",.0f" if 10 ** (digits - 1) <= largest < 1e15 else f",.{digits}g"
            observed, expected = (format(each, form) for each in (self.observed, self.expected))
        return f"{observed}, {self.against.format(expected)}."

    def use_bins(self, figure: Callable[[np.ndarray], float]) -> None:
        """Take the figures from each period's histogram."""
        place = self.statistic.gauges[0]
        sums = self.statistics.sums
        figures = [figure(sums[at].bins[place]) for at in (self.period, *self.excess.like)]
        self.observed = float(figures[0])
        self.expected = float(np.median(figures[1:]))


def quantiles(gauge: Gauge, bins: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    below = bins[: len(gauge.edges)].cumsum() / max(bins.sum(), 1)
    return np.interp(shares, below + 1e-12 * np.arange(len(below)), gauge.edges)


def _rows(told: _Telling) -> tuple[str, str, str]:
    return (
        "volume",
        "rows",
        f"There are {told.observed:,.0f} rows, {told.against.format(f'{told.expected:,.0f}')}.",
    )


def _missing(told: _Telling) -> tuple[str, str, str]:
    return "missing", "share of rows", f"{told.name} is missing in {told.shares()}"


def _repeats(told: _Telling) -> tuple[str, str, str]:
    what = f"{told.name} repeats" if told.statistic.detail else "An earlier row is repeated"
    return "duplicates", "share of rows", f"{what} in about {told.shares()}"


def _mean(told: _Telling) -> tuple[str, str, str]:
    unit = "mean"
    # A few huge values can move the mean against the bulk.
    if not (told.observed - told.expected) * told.excess.sign > 0:
        unit = "median"
        told.use_bins(lambda bins: quantiles(told.gauge, bins, [0.5])[0])
    if told.gauge.direction:
        return (
            "shift",
            unit,
            f"The vectors in {told.name} have moved: along one direction their {unit} is {told.numbers()}",
        )
    return (
        "shift",
        unit,
        f"{told.name} is {'higher' if told.excess.sign > 0 else 'lower'}: its {unit} is {told.numbers()}",
    )


def _spread(told: _Telling) -> tuple[str, str, str]:
    how = "more" if told.excess.sign > 0 else "less"
    where = " along one direction" * bool(told.gauge.direction)
    # Quantiles say nothing of a column that is mostly one value.
    centre = np.searchsorted(told.gauge.edges, told.gauge.centre)
    told.use_bins(lambda bins: bins[centre] / max(bins.sum(), 1))
    if max(told.observed, told.expected) > 0.5 and (told.expected - told.observed) * told.excess.sign > 0:
        sentence = f"{told.name} varies {how}{where}: it is about {told.gauge.centre:,.4g} in {told.shares()}"
        return "shift", "share of rows", sentence
    told.use_bins(lambda bins: np.ptp(quantiles(told.gauge, bins, [0.05, 0.95])))
    span = f"{told.observed:,.4g}, {told.against.format(f'{told.expected:,.4g}')}."
    return "shift", "span of the middle 90%", f"{told.name} varies {how}{where}: its middle 90% spans {span}"


def _outliers(told: _Telling) -> tuple[str, str, str]:
    gauge = told.gauge
    is_high = told.statistic.detail > 0
    edge = gauge.edges[gauge.far[1] if is_high else gauge.far[0] - 1]
    limit = spelt(edge, "time") if gauge.content == holds("time") else f"{edge:,.6g}"
    where = "far out along one direction" if gauge.direction else f"{'above' if is_high else 'below'} {limit}"
    return "shift", "share of rows", f"{told.name} is {where} in {told.shares()}"


def _level(told: _Telling) -> tuple[str, str, str]:
    told.levels = (level := told.statistic.detail,)
    kind = "shift" if told.observed and told.expected else "levels"
    return kind, "share of rows", f"{told.name} is {level!r} in {told.shares()}"


def _new_levels(told: _Telling) -> tuple[str, str, str]:
    told.levels = tuple(told.statistics.novelties[told.period][told.statistic.columns[0]])
    what = "a new value" if len(told.levels) == 1 else "new values"
    shown = listed(told.levels[:4]) + f" and {len(told.levels) - 4:,} more" * (len(told.levels) > 4)
    rest = told.shares() if told.expected else f"{100 * told.observed:.3g}% of rows."
    return "levels", "share of rows", f"{told.name} has {what}, {shown}, in {rest}"


def _correlation(told: _Telling) -> tuple[str, str, str]:
    first, second = (_described(told.statistics.gauges.gauges[at]) for at in told.statistic.gauges)
    figures = f"{told.observed:z.2f}, {told.against.format(f'{told.expected:z.2f}')}."
    return "dependence", "correlation", f"The correlation of {first} and {second} is {figures}"


def _described(gauge: Gauge) -> str:
    return repr(gauge.column) + ("" if gauge.level is None else f" being {gauge.level!r}")


def _where(told: _Telling) -> str:
    segmenter, value = told.statistics.gauges.segments[told.statistic.detail]
    sums = told.statistics.sums[told.period]
    share = sums.segment_rows[told.statistic.detail] / sums.rows
    shown = repr(value) if isinstance(value, str) else spelt(value, "number")
    return f"Where {segmenter.column!r} is {shown} ({100 * share:.2g}% of rows)"


def _segment_mean(told: _Telling) -> tuple[str, str, str]:
    if (level := told.gauge.level) is not None:
        return (
            "segment",
            "share of rows",
            f"{_where(told)}, {told.name} is {level!r} in {told.shares('them')}",
        )
    return "segment", "mean", f"{_where(told)}, the mean of {told.name} is {told.numbers()}"


def _segment_missing(told: _Telling) -> tuple[str, str, str]:
    return "segment", "share of rows", f"{_where(told)}, {told.name} is missing in {told.shares('them')}"


_SENTENCES = {
    "rows": _rows,
    "missing": _missing,
    "repeats": _repeats,
    "mean": _mean,
    "spread": _spread,
    "outliers": _outliers,
    "level": _level,
    "new levels": _new_levels,
    "correlation": _correlation,
    "segment mean": _segment_mean,
    "segment missing": _segment_missing,
}


def schema_finding(name: str, usual: str | None, now: str | None, against: str) -> Finding:
    """`usual` and `now` are what the column holds, or None if there is no such column."""
    if usual is None or now is None:
        sentence = f"There is a new column {name!r}, of {now}." if now else f"The column {name!r} is absent."
    else:
        sentence = f"{name!r} holds {now}, {against.format(usual)}."
    return Finding("schema", (name,), sentence, CERTAIN)
