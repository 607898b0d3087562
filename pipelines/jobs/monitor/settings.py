"""The monitor job's settings."""

from typing import Annotated, ClassVar

from ...settings import Ids, JobSettings, ReadSettings, Seed, SelectionSettings, Url, option

PERIODS = "Periods"
ALARMS = "Alarms"


class MonitorSettings(JobSettings, ReadSettings, SelectionSettings):
    renews_its_output: ClassVar[bool] = True

    table: Annotated[
        Url,
        option(
            "TABLE",
            "A folder of partitions, a quoted glob, a file, a store, or a table in a lake or a database.",
            positional=True,
        ),
    ]
    time: Annotated[
        tuple[str, ...],
        option(
            "COL",
            "The column or partition key with each row's time; or year,month,day.",
            PERIODS,
            commas=True,
            min_length=1,
        ),
    ]
    every: Annotated[str, option("SPAN", "The length of a period: 15min, 1h, 1d, 1w or 1mo.", PERIODS)] = "1d"
    timezone: Annotated[
        str | None,
        option("ZONE", "Where periods start at midnight; by default, in the column's own zone.", PERIODS),
    ] = None
    wait: Annotated[
        str | None,
        option(
            "SPAN",
            "Judge the periods that ended this long ago, with rows or not, and no later ones.",
            PERIODS,
        ),
    ] = None
    false_alarms: Annotated[
        float, option("SHARE", "The share of ordinary periods that may alarm.", ALARMS, ge=1e-6, le=0.25)
    ] = 0.02
    rules: Annotated[
        Url | None,
        option("FILE", "A YAML file of holidays, muted columns, a least change and fixed rules.", ALARMS),
    ] = None
    notify: Annotated[
        str | None,
        option("BLOCK", "Send new alarms through this Prefect block, such as slack-webhook/data.", ALARMS),
    ] = None
    forget: Annotated[
        bool, option(None, "Delete the history first, with the periods that the table no longer has.")
    ] = False
    id: Ids = ()
    seed: Seed = 0

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.table,)
