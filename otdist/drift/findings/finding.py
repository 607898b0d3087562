"""What is said of a table that has changed."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .measures import Statistic

CERTAIN = 1000.0
"""The strength of what is no matter of chance."""


class Excess(NamedTuple):
    """A statistic beyond its limit."""

    statistic: Statistic
    strength: float
    sign: int


class Figures(Protocol):
    """A judge's view of one period, from which its findings are worded."""

    @property
    def against(self) -> str:
        """Words the comparison, as in "against {} in the reference"."""

    def observed(self, statistic: Statistic) -> float:
        """NaN if the period has no such statistic."""

    def expected(self, statistic: Statistic) -> float: ...

    def note(self, statistic: Statistic) -> str: ...


@dataclass(frozen=True)
class Finding:
    kind: str
    """schema, volume, duplicates, missing, stuck, format, levels, shift, time, segment, dependence or rule."""
    columns: tuple[str, ...]
    """The one that changed comes first."""
    sentence: str
    strength: float
    """How many times it exceeds its limit."""
    observed: float | None = None
    expected: float | None = None
    unit: str | None = None
    """What those two are, such as "mean" or "share of rows"."""
    since: str | None = field(default=None, repr=False)
    """In a monitor, the first of the successive periods that have had this finding."""
    statistic: Statistic = field(default=Statistic(""), repr=False)  # it is a tuple
    sign: int = field(default=0, repr=False)
    levels: tuple[str, ...] = field(default=(), repr=False)
    """Some of the values that it names."""

    @property
    def size(self) -> float | None:
        """In the data's own units."""
        return None if self.observed is None or self.expected is None else self.observed - self.expected

    @property
    def subject(self) -> str:
        """What it is about. Findings with one subject in one period, or in successive ones, tell of one matter."""
        return f"{self.kind} {self.columns[0] if self.columns else self.statistic.level}"

    def to_json(self) -> dict[str, Any]:
        names = (
            "kind",
            "sentence",
            "size",
            "observed",
            "expected",
            "unit",
            "strength",
            *["since"] * bool(self.since),
        )
        return {"columns": list(self.columns)} | {name: getattr(self, name) for name in names}
