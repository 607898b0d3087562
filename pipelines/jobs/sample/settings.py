"""The sample job's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    NonNegativeInt,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from otdist.errors import InputError
from otdist.fairness.honest import checked_fingerprint
from otdist.fairness.sampling import SampleChoices

from ...runtime.flags import as_flag_errors, flag
from ...settings import Device, InputSettings, JobSettings, SelectionSettings, Tables, Url, option

HONEST = "Honest sample"
QUOTAS = "Quotas"
SOLVER = "Solver"

MIN_GROUP_HELP = "Leave groups with fewer rows in the sample out of the headline."
_ONLY_HONEST = "honest", "fingerprint"


def _is_a_fingerprint(text: str | None) -> str | None:
    try:
        checked_fingerprint(text)
    except InputError:
        raise ValueError("give the 64 hexadecimal digits that otdist fingerprint prints") from None
    return text


Fingerprint = Annotated[
    str | None,
    option("HEX", "Refuse a population with any other fingerprint.", HONEST),
    AfterValidator(_is_a_fingerprint),
]
Where = Annotated[tuple[str, ...], SelectionSettings.model_fields["where"]]


class SampleSettings(JobSettings, InputSettings, SelectionSettings):
    tables: Tables
    honest: Annotated[
        bool, option(None, "Draw a uniform sample that anyone can verify, in place of a biased one.", HONEST)
    ] = False
    fingerprint: Fingerprint = None
    sensitive: Annotated[
        tuple[str, ...],
        option(
            "COL,...", "The columns whose values make the groups. Required without --honest.", commas=True
        ),
    ] = ()
    outcome: Annotated[str | None, option("COL", "The column of decisions. Required without --honest.")] = (
        None
    )
    size: Annotated[int | None, option("K", "Rows in the sample. Required without --quotas.", ge=1)] = None
    seed: Annotated[
        int | str,
        option(
            "N", "The same seed gives the same result on any cluster. With --honest: required, and any text."
        ),
    ] = 0
    min_group: Annotated[int, option("N", MIN_GROUP_HELP, ge=1)] = 30

    criterion: Annotated[
        Literal["demographic-parity", "equal-opportunity", "equalised-odds"] | None,
        option(
            "NAME",
            "demographic-parity, equalised-odds (the default with --label) or equal-opportunity.",
            QUOTAS,
        ),
    ] = None
    rate: Annotated[
        float | None,
        option("SHARE", "Every group's positive rate; by default the population's.", QUOTAS, ge=0, le=1),
    ] = None
    positive: Annotated[
        tuple[str, ...], option("VALUE,...", "The outcomes that count as positive.", QUOTAS, commas=True)
    ] = ()
    label: Annotated[str | None, option("COL", "The column of true labels.", QUOTAS)] = None
    label_positive: Annotated[
        tuple[str, ...], option("VALUE,...", "The labels that count as positive.", QUOTAS, commas=True)
    ] = ()
    quotas: Annotated[Url | None, option("FILE", "A table of counts, in place of a criterion.", QUOTAS)] = (
        None
    )

    method: Annotated[
        Literal["primal-dual", "paper", "case-control"],
        option("NAME", "primal-dual, paper or case-control.", SOLVER),
    ] = "primal-dual"
    draw: Annotated[
        Literal["spread", "unspread"] | None,
        option(
            "NAME",
            "spread, the default, lies closer than chance would; unspread is as close as chance.",
            SOLVER,
        ),
    ] = None
    slicing: Annotated[
        Literal["projections", "trees", "quadtrees"],
        option("NAME", "projections, trees or quadtrees.", SOLVER),
    ] = "projections"
    slices: Annotated[int | None, option("N", "How many directions or trees are fitted.", SOLVER, ge=1)] = (
        None
    )
    depth: Annotated[int | None, option("N", "With trees or quadtrees: their depth.", SOLVER, ge=1)] = None
    children: Annotated[int | None, option("N", "With trees: the children of a node.", SOLVER, ge=2)] = None
    tolerance: Annotated[
        float | None, option("X", "Solve until this close; smaller is tighter.", SOLVER, gt=0)
    ] = None
    max_steps: Annotated[int | None, option("N", "Stop after this many steps.", SOLVER, ge=1)] = None
    fresh_slices: Annotated[bool, option(None, "With --method paper: a new slice each step.", SOLVER)] = False
    device: Device = "cpu"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.tables, self.quotas) if self.quotas else self.tables

    @model_serializer(mode="wrap")
    def _without_the_other_kinds_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = SampleChoices.ONLY_BIASED if self.honest else _ONLY_HONEST
        return {name: value for name, value in dump(self).items() if name not in unused}

    @field_validator("seed")
    @classmethod
    def _suits_the_kind_of_sample(cls, seed: int | str, info: ValidationInfo) -> int | str:
        return str(seed) if info.data.get("honest") else TypeAdapter(NonNegativeInt).validate_python(seed)

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        """The function's own checks, made early for a dry run and for a schedule."""
        # Only the command can tell that an option was given at its default value.
        if self.honest and (given := sorted(self.model_fields_set.intersection(SampleChoices.ONLY_BIASED))):
            raise ValueError(f"--honest gives every row the same chance: leave out {flag(given[0])}")
        with as_flag_errors(type(self).model_fields):
            SampleChoices.checked(dict(self))
        return self
