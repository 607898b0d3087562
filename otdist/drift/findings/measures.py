"""Everything that is measured in a sketch, with how it is judged and how it is worded."""

from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple


class Statistic(NamedTuple):
    """A measure of one thing."""

    measure: str
    column: str = ""
    other: str = ""
    """A pair's second column, or the column that makes a segment."""
    level: str = ""
    """A level, a segment, a shape of words, some hours of the day, or a facet of vectors."""


@dataclass(frozen=True)
class Measure:
    """Sizes are on the scale of the *score*: the arcsine root of a share, the logarithm of a count or a size, and
    standard deviations for a mean."""

    kind: str
    """Of its findings."""
    phrase: str = ""
    """For a share, what its rows have in common."""
    least: float = 0.05
    """A smaller change is never a finding."""
    ample: float = inf
    """A change of this size counts in a statistic that has been steadier than chance, whatever its sampling error."""
    is_rare: bool = False
    """Whether a share that has always been 0 or 1 may yet stray by a row or two, so that no change is `ample`."""
    only_rises: bool = False
    breaks: Literal[-1, 0, 1, 2] = 0
    """The direction in which a change can be a breakage, which never becomes the new normal by itself; 2 for either."""
    breakage: float = 0.5
    """The size of a breakage."""
    weight: float = 1.0
    """Among statistics that one fault moves, those that say more about it have more weight."""
    caution: float = 1.0
    """Scales its limits. A table has thousands of some statistics, and only one of others."""
    needs_whole_period: bool = False

    def is_broken_by(self, miss: float) -> bool:
        return self.breaks in (1 if miss > 0 else -1, 2) and abs(miss) > self.breakage


def _share(kind: str, phrase: str, **details: object) -> Measure:
    return Measure(kind, phrase, **{"ample": 0.15, "is_rare": True} | details)  # type: ignore[arg-type]


MEASURES = {
    "rows": Measure(
        "volume", least=0.1, ample=0.1, breaks=-1, breakage=2, caution=0.7, needs_whole_period=True
    ),
    "repeated rows": _share(
        "duplicates", "An earlier row is repeated", is_rare=False, only_rises=True, breaks=1, weight=3
    ),
    "recurring rows": _share(
        "duplicates",
        "A row of an earlier period comes again, but for its times,",
        only_rises=True,
        breaks=1,
        weight=3,
    ),
    "missing": _share("missing", "{column} is missing", is_rare=False, breaks=1, weight=3),
    "repeated values": _share(
        "duplicates", "{column} repeats", only_rises=True, breaks=1, weight=0.5, needs_whole_period=True
    ),
    "recurring": _share(
        "duplicates", "{column} has a value from an earlier period", only_rises=True, breaks=1
    ),
    "commonest": _share(
        "stuck", "{column} is {note}", only_rises=True, breaks=1, weight=2, needs_whole_period=True
    ),
    "level": _share("shift", "{column} is {level!r}", needs_whole_period=True),
    "new levels": _share("levels", "{column} has {note}", only_rises=True, weight=3),
    "shape": _share("format", "{column} has {level}", breaks=2),
    "length": Measure("format", ample=0.1, breaks=-1),
    "mean": Measure("shift", ample=0.1),
    "size": Measure("shift", ample=0.1, breaks=2, breakage=2),
    "spread": Measure("shift", least=0.1, weight=0.5, needs_whole_period=True),
    "zeros": _share("shift", "{column} is 0", breaks=1),
    "negatives": _share("shift", "{column} is negative", is_rare=False),
    "whole": _share("format", "{column} is a whole number", weight=0.5),
    "infinite": _share("shift", "{column} is infinite", is_rare=False, only_rises=True, breaks=1),
    "high outliers": _share(
        "shift", "{column} lies far above its other values, up to {note},", only_rises=True
    ),
    "low outliers": _share(
        "shift", "{column} lies far below its other values, down to {note},", only_rises=True
    ),
    "lag": Measure("time", ample=0.1, needs_whole_period=True),
    "hours": _share("time", "{column} lies {level}", needs_whole_period=True),
    "correlation": Measure("dependence", least=0.1, weight=0.3, needs_whole_period=True),
    "order": _share(
        "dependence", "{column} is {level} {other}", is_rare=False, only_rises=True, breaks=1, weight=0.1
    ),
    "segment ratio": Measure("segment", least=0.1, ample=0.5, weight=0.3, caution=2),
    "segment difference": Measure("segment", least=0.1, ample=0.5, weight=0.3, caution=2),
    "segment missing": _share("segment", "{column} is missing", only_rises=True, breaks=1, weight=0.3),
}
"""A sketch also gives statistics that are never judged so, such as `holds`, `minimum` and `median`."""
SEGMENT_MEANS = "segment ratio", "segment difference"
OF_KEYS = {"repeated rows": "repeated values", "recurring rows": "recurring"}
"""The measures of whole rows, each with its like for one column."""
