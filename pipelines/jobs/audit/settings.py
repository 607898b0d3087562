"""The audit job's settings."""

from typing import Annotated, Self

from pydantic import model_validator

from otdist.fairness.audit import check_held

from ...runtime.flags import as_flag_errors
from ...settings import InputSettings, JobSettings, SelectionSettings, Url, option
from ..sample.settings import MIN_GROUP_HELP

HELD = "What you hold (at most one)"
DECISIONS = "Decisions"
DESIGN = "How the sample is said to have been drawn"
FIGURES = "Fairness figures"
TESTS = "Tests"


class AuditSettings(JobSettings, InputSettings, SelectionSettings):
    sample: Annotated[Url, option("SAMPLE", "The sample that you were handed.", positional=True)]
    population: Annotated[
        Url | None, option("TABLE", "The rows that it is said to come from, decisions or not.", HELD)
    ] = None
    reference: Annotated[Url | None, option("TABLE", "An independent random sample of them.", HELD)] = None
    counts: Annotated[Url | None, option("FILE", "The population's rows in each cell.", HELD)] = None

    sensitive: Annotated[
        tuple[str, ...],
        option("COL,...", "The columns whose values make the groups.", DECISIONS, commas=True, min_length=1),
    ]
    outcome: Annotated[str, option("COL", "The column of decisions.", DECISIONS)]
    positive: Annotated[
        tuple[str, ...], option("VALUE,...", "The outcomes that count as positive.", DECISIONS, commas=True)
    ] = ()
    label: Annotated[str | None, option("COL", "The column of true labels.", DECISIONS)] = None
    label_positive: Annotated[
        tuple[str, ...], option("VALUE,...", "The labels that count as positive.", DECISIONS, commas=True)
    ] = ()

    strata: Annotated[
        tuple[str, ...],
        option("COL,...", "At random within each of these columns' values.", DESIGN, commas=True),
    ] = ()
    weights: Annotated[
        str | None, option("COL", "With chances of one over this column of the sample.", DESIGN)
    ] = None

    min_group: Annotated[int, option("N", MIN_GROUP_HELP, FIGURES, ge=1)] = 30
    reference_group: Annotated[
        str | None,
        option("VALUE", "The group that the others are set against; by default the largest.", FIGURES),
    ] = None

    level: Annotated[
        float, option("SHARE", "How often an honest sample may be accused.", TESTS, ge=0.001, le=0.2)
    ] = 0.05
    seed: Annotated[
        int | None, option("N", "To repeat an audit; random by default, and recorded.", TESTS, ge=0)
    ] = None
    fail_on_detection: Annotated[bool, option(None, "Exit with code 3 if rigging is detected.", TESTS)] = (
        False
    )
    stress: Annotated[bool, option(None, "Also find how much a rigged sample could hide.", TESTS)] = False
    stress_sizes: Annotated[
        tuple[int, ...],
        option("K,...", "With --stress: the sizes to try.", TESTS, commas=True, max_length=12),
    ] = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.sample, *filter(None, [self.population, self.reference, self.counts]))

    @model_validator(mode="after")
    def _is_one_audit(self) -> Self:
        """The function's own check, made early for a dry run and for a schedule."""
        with as_flag_errors(type(self).model_fields):
            check_held(dict(self), self.stress)
        return self
