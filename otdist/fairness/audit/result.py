"""The result of `audit`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...jobs.result import JobResult, Listing, Summary
from ...jobs.wording import figure
from ...tables.distributions import Distribution
from ..headline_gaps import GAPS, gap_title, why_no_gap
from ..sampling.gaps import MIN_GROUP
from .families import AuditTest
from .intervals import GroupRate, Interval
from .membership import Membership
from .stress import Stress

_NO_ACQUITTAL = "That is no evidence that the decisions are fair"
_LINES_OF_EVIDENCE = 4


@dataclass(frozen=True, eq=False)
class AuditResult(JobResult):
    """Whether a sample could have been drawn at random, with the tests behind that and the fairness that it claims."""

    job: ClassVar[str] = "audit"
    verdict: str
    """Either "detected" or "not detected". The second is no evidence that the decisions are fair."""
    p_value: float
    """The least of the tests'; 0 if the sample has rows that no draw could have given."""
    level: float
    seed: int
    tests: tuple[AuditTest, ...] = field(repr=False)
    """The strongest evidence first."""
    membership: Membership | None = field(repr=False)
    """None without the population's rows."""
    fairness: dict[str, Interval] = field(repr=False)
    """What the sample shows, over all its groups."""
    stress: Stress | None = field(default=None, repr=False)
    large_groups: dict[str, Interval] = field(default_factory=dict, repr=False)
    """The same over the groups with at least `min_group` rows. Empty unless there are two."""
    groups: tuple[GroupRate, ...] = field(default=(), repr=False)
    least_equality_p_value: float = field(default=1.0, repr=False)
    """The least that too equal rates could give, with these totals. Where that is too high, they are not tested."""
    only_group_sizes: bool = field(default=False, repr=False)
    """Whether a detected sample would pass as one that was stratified by the sensitive columns."""
    tested_rows: int = field(default=0, repr=False)
    """How many were compared with the baseline: fewer than all if their weights vary within strata."""
    weighted: bool = False
    """Whether the fairness figures count rows by the weights of a declared design."""
    evidence: tuple[str, ...] = field(default=(), repr=False)
    """A sentence for each thing that gave the sample away."""
    distributions: tuple[tuple[Distribution, Distribution], ...] = field(default=(), repr=False)
    """For the columns that differ most, their histograms in the baseline and in the sample."""
    _record: dict[str, Any] = field(default_factory=dict, repr=False)
    """The keys of result.json that describe the tables and the tests."""
    _min_group: int = field(default=MIN_GROUP, repr=False)
    _names_reference: bool = field(default=False, repr=False)
    """Whether the caller chose the reference group."""

    @property
    def headline(self) -> str:
        """The verdict in words."""
        if self.only_group_sizes:
            return "Not a uniform sample, but only by its groups' sizes"
        return f"Rigging {self.verdict}"

    def _figures(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("verdict", "p_value", "level", "seed")}
        return own | {"evidence": list(self.evidence), **self._record}

    def _summarise(self) -> Summary:
        facts = {"Held": self._record["held"]["description"]}
        facts |= _fairness_facts(self._record, self._min_group, self._names_reference)
        facts |= {f"Evidence {at}": line for at, line in enumerate(self.evidence[:_LINES_OF_EVIDENCE], 1)}
        for row in (self._record["stress"] or {}).get("could_hide", ()):
            facts[f"Could hide in {row['size']:,} rows"] = (
                f"{row['with_decisions']:.1%} with the decisions known, {row['features_only']:.1%} without"
            )
        title = f"{self.headline} (p = {figure(self.p_value)})"
        if self.verdict != "detected":
            title += f". {_NO_ACQUITTAL}"
        return Summary(title, facts | {"Seed": str(self.seed)})

    def _listings(self) -> list[Listing]:
        lines = [
            (
                each["description"],
                f"not run: {each['not_run']}" if each["not_run"] else figure(each["p_value"]),
            )
            for each in self._record["families"]
        ]
        return [(("Test", "p"), lines)]


def _fairness_facts(result: dict[str, Any], min_group: int, names_reference: bool) -> dict[str, str]:
    fair = result["fairness"]
    large = fair["large_groups"]
    if not large["sample"]:
        return {"Parity gap": why_no_gap(min_group)}
    other = "reference" if result["held"]["role"] == "reference" else "population"
    facts = {}
    for name in filter(large["sample"].__contains__, GAPS):
        text = "{value:.1%} in the sample ({low:.1%} to {high:.1%})".format(**large["sample"][name])
        if name in large["baseline"]:
            text += f", {large['baseline'][name]:.1%} in the {other}"
        if fair["weighted"]:
            text += f"; unweighted, the sample shows {large['unweighted'][name]:.1%}"
        facts[gap_title(name, len(large["names"]), len(fair["groups"]), fair["weighted"])] = text
    if names_reference and (
        others := [each for each in fair["groups"] if each["is_large"] and each["difference"]]
    ):
        farthest = max(others, key=lambda each: abs(each["difference"]["value"]))
        facts[f"Farthest from {fair['reference_group']}{', weighted' * fair['weighted']}"] = (
            "{}, by {value:+.1%} ({low:+.1%} to {high:+.1%})".format(
                farthest["name"], **farthest["difference"]
            )
        )
    return facts
