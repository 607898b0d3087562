"""The distance job's settings."""

from typing import Annotated

from ...settings import COLUMNS, By, Device, Ids, InputSettings, JobSettings, SelectionSettings, Url, option

MEASURE = "Measure"


class DistanceSettings(JobSettings, InputSettings, SelectionSettings):
    reference: Annotated[
        Url, option("REFERENCE", "A table as for CURRENT, or a reference.otdist.", positional=True)
    ]
    current: Annotated[
        Url,
        option(
            "CURRENT", "A file, a quoted glob, a store, or a table in a lake or a database.", positional=True
        ),
    ]
    fail_above: Annotated[
        float | None, option("X", "Exit with code 3 if the distance is above this.", ge=0)
    ] = None
    store_reference: Annotated[
        bool, option(None, "Also write reference.otdist, which later runs take as REFERENCE.")
    ] = False
    by: Annotated[
        By, option("COL,...", "Also compare within each combination of their values.", COLUMNS, commas=True)
    ] = ()
    id: Ids = ()

    p: Annotated[float, option("P", "The order of the Wasserstein distance.", MEASURE, ge=1)] = 1
    slices: Annotated[
        int | None, option("N", "Random directions; 128 by default.", MEASURE, ge=2, le=1024)
    ] = None
    seed: Annotated[
        int | None, option("N", "The same seed gives the same result; 0 by default.", MEASURE, ge=0)
    ] = None
    device: Device = "cpu"

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.reference, self.current
