"""A column's distribution in a population and in a sample, arranged for templates/distributions.html."""

from dataclasses import dataclass

import numpy as np

from otdist.tables import Distribution, spelt

_MOST_LEVELS = 8
_FEWEST_BARS = 7


@dataclass(frozen=True)
class Bar:
    label: str
    population: float
    sample: float


@dataclass(frozen=True)
class Panel:
    name: str
    bars: list[Bar]
    difference: float
    """The share of rows that would have to change bins for the two to match."""
    ticks: tuple[str, ...] = ()
    """The ends of a histogram's axis; empty for a list of levels."""
    missing: Bar | None = None
    """For a histogram, which has no place for them."""

    @property
    def tallest(self) -> float:
        return max(max(bar.population, bar.sample) for bar in self.bars)


def panel(population: Distribution, sample: Distribution) -> Panel:
    shares = zip(population.labels, population.shares.tolist(), sample.shares.tolist(), strict=True)
    bars = [Bar(*each) for each in shares]
    difference = float(np.abs(population.shares - sample.shares).sum() / 2)
    if population.edges is None and not _make_an_axis(population):
        return Panel(population.name, _levels(bars), difference)
    *present, missing = bars
    first, last = np.flatnonzero(population.counts[:-1])[[0, -1]].tolist()
    ticks = _axis_ends(population, first, last)
    return Panel(
        population.name, present[first : last + 1], difference, ticks, missing if missing.population else None
    )


def _make_an_axis(distribution: Distribution) -> bool:
    """Whether there are enough values, evenly enough spaced, to stand side by side as a histogram's bars."""
    if distribution.kind == "category" or len(distribution.values) < _FEWEST_BARS:
        return False
    steps = np.diff(distribution.values)
    return bool(np.allclose(steps, steps[0]))


def _levels(bars: list[Bar]) -> list[Bar]:
    *levels, other, missing = bars
    rest = [*levels[_MOST_LEVELS:], other]
    other = Bar(other.label, sum(bar.population for bar in rest), sum(bar.sample for bar in rest))
    return [bar for bar in (*levels[:_MOST_LEVELS], other, missing) if bar.population]


def _axis_ends(distribution: Distribution, first: int, last: int) -> tuple[str, str]:
    labels = distribution.labels
    edges = distribution.edges
    if edges is None:
        return labels[first], labels[last]
    low = spelt(float(edges[first - 1]), distribution.kind) if first else labels[first]
    high = spelt(float(edges[last]), distribution.kind) if last < len(edges) else labels[last]
    return low, high
