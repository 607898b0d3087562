"""The match job's settings."""

from typing import Annotated, Literal

from ...settings import Device, Seed, SidesSettings, option

SOLVER = "Solver"


class MatchSettings(SidesSettings):
    one_to_one: Annotated[
        bool,
        option(None, "Give each row of the smaller table its own partner, and leave the rest unmatched."),
    ] = False
    ratio: Annotated[
        int | None, option("K", "Give each row of A so many partners of its own in B.", ge=1, le=100)
    ] = None
    caliper: Annotated[
        tuple[str, ...],
        option("COL=WIDTH", "How far apart partners may lie, in the column's units or days. Repeatable."),
    ] = ()
    metric: Annotated[
        Literal["euclidean", "mahalanobis"],
        option("NAME", "euclidean, or mahalanobis to allow for correlations."),
    ] = "euclidean"
    tolerance: Annotated[
        float | None,
        option(
            "SHARE", "Prove the cost this near the best; by default 0.001, if that is quick.", SOLVER, gt=0
        ),
    ] = None
    rounds: Annotated[int | None, option("N", "Take so many rounds, and prove nothing.", SOLVER, ge=0)] = None
    time_limit: Annotated[
        float | None,
        option("SECONDS", "Take the best matching that is found in about this time.", SOLVER, gt=0),
    ] = None
    seed: Seed = 0
    device: Device = "cpu"
