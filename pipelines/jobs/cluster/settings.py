"""The cluster job's settings."""

from typing import Annotated, Literal

from ...settings import COLUMNS, Device, InputSettings, JobSettings, Seed, SelectionSettings, Tables, option

SOLVER = "Solver"


class ClusterSettings(JobSettings, InputSettings, SelectionSettings):
    tables: Tables
    clusters: Annotated[int, option("K", "How many clusters.", ge=1, le=2048)]
    assign: Annotated[
        Literal["balanced", "sinkhorn", "softmax"],
        option(
            "NAME", "balanced for equal sizes; sinkhorn for nearly equal; softmax for the nearest centroid."
        ),
    ] = "balanced"

    own_units: Annotated[bool, option(None, "Do not scale numbers, as for coordinates.", COLUMNS)] = False

    epsilon: Annotated[
        float | None, option("X", "The blur, as a squared distance; small by default.", SOLVER, gt=0)
    ] = None
    starts: Annotated[int, option("N", "Fit this many times, and keep the best.", SOLVER, ge=1)] = 1
    tolerance: Annotated[
        float, option("X", "Stop when a step lowers the cost by less than this share.", SOLVER, gt=0)
    ] = 1e-4
    max_steps: Annotated[int, option("N", "The most steps of each fit.", SOLVER, ge=1)] = 300
    seed: Seed = 0
    device: Device = "cpu"

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.tables
