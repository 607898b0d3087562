"""The recolour job's settings."""

from typing import Annotated

from ...settings import JobSettings, Url, option

SOLVER = "Solver"


class RecolourSettings(JobSettings):
    source: Annotated[Url, option("SOURCE", "The picture to recolour.", positional=True)]
    palette: Annotated[Url, option("PALETTE", "The picture whose colours it takes.", positional=True)]
    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")] = "recolour-run"
    colours: Annotated[int, option("N", "What each picture is reduced to for the solver.", ge=1, le=256)] = (
        256
    )
    method: Annotated[
        str,
        option(
            "NAME",
            "exact, sinkhorn, greenkhorn, apdagd, smooth-dual, smooth-semi-dual or semi-relaxed.",
            SOLVER,
        ),
    ] = "exact"
    regulariser: Annotated[str | None, option("NAME", "For a method that has a choice of them.", SOLVER)] = (
        None
    )
    epsilon: Annotated[
        float | None, option("X", "Its strength; by default the method's own.", SOLVER, gt=0)
    ] = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source, self.palette
