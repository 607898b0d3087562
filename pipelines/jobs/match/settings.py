"""The match job's settings."""

from typing import Annotated

from ...settings import Device, Seed, SidesSettings, option

SOLVER = "Solver"


class MatchSettings(SidesSettings):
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
