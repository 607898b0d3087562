"""The results of `fingerprint` and `verify`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...jobs.result import JobResult, Summary


@dataclass(frozen=True, eq=False)
class Fingerprint(JobResult):
    """The commitment of a population's owner to its column names, its values and the order of its rows."""

    job: ClassVar[str] = "fingerprint"
    fingerprint: str
    """64 hexadecimal digits, which show none of the values."""
    rows: int
    """How many rows it covers: those that meet `where`."""
    _population: dict[str, Any] = field(repr=False)

    def _figures(self) -> dict[str, Any]:
        return self._population

    def _summarise(self) -> Summary:
        facts = {"Rows": f"{self.rows:,}", "Fingerprint": self.fingerprint}
        return Summary("Fingerprinted the population", facts)


@dataclass(frozen=True, eq=False)
class Verification(JobResult):
    """Whether a sample is the honest one that a population, a seed and a size fix. Its truth value is `verified`."""

    job: ClassVar[str] = "verify"
    verified: bool
    differences: tuple[str, ...]
    """A line for each way in which the sample is not the honest one."""
    fingerprint: str = field(repr=False)
    """The population's."""
    seed: str = field(repr=False)
    size: int = field(repr=False)
    _population: dict[str, Any] = field(repr=False)

    def __bool__(self) -> bool:
        # Otherwise `if verify(...)` would pass every sample.
        return self.verified

    def _figures(self) -> dict[str, Any]:
        own = {"verified": self.verified, "differences": list(self.differences)}
        return own | {"size": self.size, "seed": self.seed, **self._population}

    def _summarise(self) -> Summary:
        drawn = (
            f"the honest sample of {self.size:,} out of {self._population['input']['selected_rows']:,} rows"
        )
        title = (
            f"Verified: the file is {drawn}" if self.verified else f"Not verified: the file is not {drawn}"
        )
        facts = {"Fingerprint": self.fingerprint, "Seed": self.seed}
        return Summary(title, facts, finding="\n".join(self.differences) or None)
