"""What is said of a table that has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .statistics import Statistic

KINDS = {
    "rows": "volume",
    "missing": "missing",
    "repeats": "duplicates",
    "mean": "shift",
    "spread": "shift",
    "outliers": "shift",
    "level": "shift",
    "new levels": "levels",
    "correlation": "dependence",
    "segment mean": "segment",
    "segment missing": "segment",
}
ONE_SIDED = "repeats", "new levels", "outliers"
CERTAIN = 1000.0
"""The strength of what is no matter of chance."""


class Clue(NamedTuple):
    """Which rows a finding is about."""

    statistic: Statistic
    sign: int
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    kind: str
    """shift, missing, levels, dependence, segment, schema, volume or duplicates."""
    columns: tuple[str, ...]
    """The one that changed comes first."""
    sentence: str
    strength: float
    """How many times it exceeds its limit."""
    observed: float | None = None
    expected: float | None = None
    unit: str | None = None
    """What those two are, such as "mean" or "share of rows"."""
    clue: Clue | None = field(default=None, repr=False)
    place: int | None = field(default=None, repr=False)
    """Its statistic's, among all."""

    @property
    def size(self) -> float | None:
        """In the data's own units."""
        return None if self.observed is None or self.expected is None else self.observed - self.expected

    def to_json(self) -> dict[str, Any]:
        names = "kind", "sentence", "size", "observed", "expected", "unit", "strength"
        return {"columns": list(self.columns)} | {name: getattr(self, name) for name in names}


class Excess(NamedTuple):
    """A statistic beyond its limit."""

    place: int
    strength: float
    sign: int
    like: Sequence[int]
    """The periods that it was set against."""
    span: int = 1
    """Over how many periods it has built up."""
