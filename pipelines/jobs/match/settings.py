"""The match job's settings."""

from typing import Annotated, ClassVar, Self

from pydantic import model_validator

from ...settings import Device, Seed, SidesSettings, option

SOLVER = "Solver"


class MatchSettings(SidesSettings):
    keeps_stores: ClassVar[bool] = False

    one_to_one: Annotated[
        bool,
        option(None, "Give each row of the smaller table its own partner, and leave the rest unmatched."),
    ] = False
    rounds: Annotated[int | None, option("N", "How many; by default, while they pay.", SOLVER, ge=0)] = None
    time_limit: Annotated[
        float | None, option("SECONDS", "Start no round after matching for this long.", SOLVER, gt=0)
    ] = None
    seed: Seed = 0
    device: Device = "cpu"

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.one_to_one and self.weight:
            raise ValueError("--one-to-one matches whole rows, so leave out --weight")
        return self
