"""The sample job's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import ValidationInfo, field_validator, model_validator

from ...settings import JobSettings, ReadSettings, Seed, SelectionSettings, Tables, Url, option

QUOTAS = "Quotas"
SOLVER = "Solver"

_SOLVER_OPTIONS = {"slicing", "slices", "depth", "children", "tolerance", "max_steps", "fresh_slices"}


class SampleSettings(JobSettings, ReadSettings, SelectionSettings):
    tables: Tables
    sensitive: Annotated[
        tuple[str, ...],
        option("COL,...", "The columns whose values make the groups.", commas=True, min_length=1),
    ]
    outcome: Annotated[str, option("COL", "The column of decisions.")]
    size: Annotated[int | None, option("K", "Rows in the sample. Required without --quotas.", ge=1)] = None
    seed: Seed = 0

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

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.tables, self.quotas) if self.quotas else self.tables

    @property
    def cell_columns(self) -> tuple[str, ...]:
        return (*self.sensitive, *([self.label] if self.label else []), self.outcome)

    @property
    def quota_rule(self) -> str:
        """The criterion, or "file"."""
        if self.quotas:
            return "file"
        return self.criterion or ("equalised-odds" if self.label else "demographic-parity")

    def solver_options(self) -> dict[str, Any]:
        return self.model_dump(include=_SOLVER_OPTIONS, exclude_defaults=True)

    @field_validator("slices")
    @classmethod
    def _within_the_solvers_limit(cls, slices: int | None, info: ValidationInfo) -> int | None:
        from otdist.sampling.fast import MAX_SLICES
        from otdist.slicing.trees import MAX_TREES

        limit = MAX_SLICES if info.data.get("slicing") == "projections" else MAX_TREES
        if slices and slices > limit:
            raise ValueError(f"the limit is {limit:,}")
        return slices

    @field_validator("depth", "children")
    @classmethod
    def _within_a_trees_limits(cls, value: int | None, info: ValidationInfo) -> int | None:
        from otdist.slicing.trees import TreeShape

        if value:
            shape: dict[str, Any] = {str(info.field_name): value}
            TreeShape(**shape)
        return value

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
