"""The sinkhorn job's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from ...settings import COLUMNS, Device, InputSettings, JobSettings, Seed, SelectionSettings, Url, option

SOLVER = "Solver"
HUGE = "Two huge tables"


class SinkhornSettings(JobSettings, InputSettings, SelectionSettings):
    reference: Annotated[
        Url,
        option("A", "The reference, which mass leaves: a file, a quoted glob or a store.", positional=True),
    ]
    current: Annotated[Url, option("B", "The current table, which it reaches.", positional=True)]
    matches: Annotated[
        int | None, option("K", "Also write the K rows of B that each row of A goes to most.", ge=1, le=256)
    ] = None
    divergence: Annotated[bool, option(None, "Also give the divergence, which is 0 for a copy.")] = False

    weight: Annotated[str | None, option("COL", "Each row's mass; equal by default.", COLUMNS)] = None
    by: Annotated[str | None, option("COL", "Also solve one problem for each value of it.", COLUMNS)] = None
    own_units: Annotated[bool, option(None, "Do not scale numbers, as for coordinates.", COLUMNS)] = False

    cost: Annotated[
        Literal["sqeuclidean", "euclidean", "l1", "cosine"],
        option("NAME", "sqeuclidean, euclidean, l1 or cosine.", SOLVER),
    ] = "sqeuclidean"
    epsilon: Annotated[
        float | None, option("X", "The blur, in units of cost; by default 5% of the mean cost.", SOLVER, gt=0)
    ] = None
    tolerance: Annotated[float, option("X", "The marginal error to stop at.", SOLVER, gt=0)] = 1e-4
    max_iterations: Annotated[int, option("N", "The most sweeps.", SOLVER, ge=1)] = 20_000

    minibatch: Annotated[
        int | None, option("SIZE", "Average over random batches of this size. Biased upward.", HUGE, ge=1)
    ] = None
    batches: Annotated[int | None, option("N", "How many pairs of batches; 64 by default.", HUGE, ge=2)] = (
        None
    )
    seed: Seed = 0
    device: Device = "cpu"

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.reference, self.current

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        single = {flag: (name,) for flag, name in (("--by", self.by), ("--weight", self.weight)) if name}
        return {"--features": self.features or (), "--exclude": self.exclude, **single}

    def solver_options(self) -> dict[str, Any]:
        return self.model_dump(include={"cost", "epsilon", "tolerance", "max_iterations"})

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.batches and not self.minibatch:
            raise ValueError("--batches needs --minibatch SIZE")
        if self.minibatch and (self.matches or self.divergence):
            raise ValueError(
                "--minibatch finds no plan for the whole tables: leave out --matches and --divergence"
            )
        if self.matches and self.by:
            raise ValueError("--matches would cross the segments of --by: match one at a time, with --where")
        return self
