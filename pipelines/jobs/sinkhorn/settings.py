"""The sinkhorn job's settings."""

from typing import Annotated, Literal

from ...settings import Device, Seed, SidesSettings, option

SOLVER = "Solver"
HUGE = "Two huge tables"
STAYING = "Rows that may find no partner"


class SinkhornSettings(SidesSettings):
    matches: Annotated[
        int | None, option("K", "Also write the K rows of B that each row of A goes to most.", ge=1, le=256)
    ] = None
    divergence: Annotated[bool, option(None, "Also give the divergence, which is 0 for a copy.")] = False

    cost: Annotated[
        Literal["sqeuclidean", "euclidean", "l1", "cosine"],
        option("NAME", "sqeuclidean, euclidean, l1 or cosine.", SOLVER),
    ] = "sqeuclidean"
    epsilon: Annotated[
        float | None,
        option(
            "X", "The blur, in units of cost; by default small beside what decides the plan.", SOLVER, gt=0
        ),
    ] = None
    tolerance: Annotated[
        float, option("X", "The marginal error to stop at, once the cost is sure too.", SOLVER, gt=0)
    ] = 1e-4
    max_iterations: Annotated[int, option("N", "The most sweeps.", SOLVER, ge=1)] = 20_000

    relax: Annotated[
        float | None,
        option(
            "RHO",
            "Let mass stay or grow, at this price in units of cost. --weight then keeps its sum.",
            STAYING,
            gt=0,
        ),
    ] = None
    hold: Annotated[
        Literal["a", "b"] | None,
        option("SIDE", "With --relax, still move all of a, or fill all of b.", STAYING),
    ] = None
    mass: Annotated[
        float | None, option("SHARE", "Move only this share of the mass.", STAYING, gt=0, le=1)
    ] = None

    minibatch: Annotated[
        int | None, option("SIZE", "Average over random batches of this size. Biased upward.", HUGE, ge=1)
    ] = None
    batches: Annotated[int | None, option("N", "How many pairs of batches; 64 by default.", HUGE, ge=2)] = (
        None
    )
    seed: Seed = 0
    device: Device = "cpu"
