"""The sample job's settings."""

import re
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

from ...report.gaps import MIN_GROUP_HELP
from ...settings import Device, InputSettings, JobSettings, SelectionSettings, Tables, Url, option

HONEST = "Honest sample"
QUOTAS = "Quotas"
SOLVER = "Solver"

_SOLVER_OPTIONS = {"slicing", "slices", "depth", "children", "tolerance", "max_steps", "fresh_slices"}
_ONLY_BIASED = {"criterion", "rate", "quotas", "method", "draw", "features", "exclude", *_SOLVER_OPTIONS}
_ONLY_HONEST = {"honest", "fingerprint"}


def _is_a_fingerprint(text: str | None) -> str | None:
    if text is not None and not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise ValueError("give the 64 hexadecimal digits that otdist fingerprint prints")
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

    @property
    def cell_columns(self) -> tuple[str, ...]:
        return (*self.sensitive, *filter(None, [self.label, self.outcome]))

    @property
    def quota_rule(self) -> str:
        """The criterion, or "file"."""
        if self.quotas:
            return "file"
        return self.criterion or ("equalised-odds" if self.label else "demographic-parity")

    @property
    def is_spread(self) -> bool:
        """Case-control is the baseline, so by default it gets no help from spreading the rows."""
        return self.draw == "spread" if self.draw else self.method != "case-control"

    def solver_options(self) -> dict[str, Any]:
        return self.model_dump(include=_SOLVER_OPTIONS, exclude_defaults=True)

    @model_serializer(mode="wrap")
    def _without_the_other_kinds_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = _ONLY_BIASED if self.honest else _ONLY_HONEST
        return {name: value for name, value in dump(self).items() if name not in unused}

    @field_validator("seed")
    @classmethod
    def _suits_the_kind_of_sample(cls, seed: int | str, info: ValidationInfo) -> int | str:
        return str(seed) if info.data.get("honest") else TypeAdapter(NonNegativeInt).validate_python(seed)

    @field_validator("slices")
    @classmethod
    def _within_the_solvers_limit(cls, slices: int | None, info: ValidationInfo) -> int | None:
        from otdist.fairness.sampling import MAX_SLICES
        from otdist.slicing import MAX_TREES

        limit = MAX_SLICES if info.data.get("slicing") == "projections" else MAX_TREES
        if slices and slices > limit:
            raise ValueError(f"the limit is {limit:,}")
        return slices

    @field_validator("depth", "children")
    @classmethod
    def _within_a_trees_limits(cls, value: int | None, info: ValidationInfo) -> int | None:
        from otdist.slicing import TreeShape

        if value:
            shape: dict[str, Any] = {str(info.field_name): value}
            TreeShape(**shape)
        return value

    @model_validator(mode="after")
    def _nothing_steers_an_honest_sample(self) -> Self:
        if not self.honest:
            if self.fingerprint:
                raise ValueError("--fingerprint needs --honest")
        elif given := sorted(_ONLY_BIASED & self.model_fields_set):
            raise ValueError(
                f"--honest gives every row the same chance: leave out --{given[0].replace('_', '-')}"
            )
        elif "seed" not in self.model_fields_set or not str(self.seed).strip():
            raise ValueError("--honest needs --seed, named by the auditor once the fingerprint is known")
        elif self.size is None:
            raise ValueError("Give the number of rows with --size")
        return self

    @model_validator(mode="after")
    def _cells_are_named(self) -> Self:
        named = {"--sensitive": bool(self.sensitive), "--outcome": self.outcome is not None}
        wanted = not self.honest or any([*named.values(), self.positive, self.label, self.label_positive])
        if wanted and (missing := [flag for flag, given in named.items() if not given]):
            needing = "The fairness figures need" if self.honest else "A biased sample needs"
            raise ValueError(f"{needing} {' and '.join(missing)}")
        return self

    @model_validator(mode="after")
    def _quotas_are_clear(self) -> Self:
        if self.quotas:
            if self.criterion or self.rate is not None:
                raise ValueError("--quotas gives the counts, so leave out --criterion and --rate")
        elif self.size is None:
            raise ValueError("Give the number of rows with --size, or a table of counts with --quotas")
        elif not self.label and self.quota_rule != "demographic-parity":
            raise ValueError(
                f"--criterion {self.criterion} needs the true label: name its column with --label"
            )
        return self

    @model_validator(mode="after")
    def _solver_options_apply(self) -> Self:
        if self.method == "case-control" and (given := list(self.solver_options())):
            raise ValueError(
                f"--method case-control solves nothing: leave out --{given[0].replace('_', '-')}"
            )
        if self.fresh_slices and self.method != "paper":
            raise ValueError("--fresh-slices needs --method paper")
        if self.depth and self.slicing == "projections":
            raise ValueError("--depth needs --slicing trees or --slicing quadtrees")
        if self.children and self.slicing != "trees":
            raise ValueError("--children needs --slicing trees")
        return self
