"""The match command: call `match_tables`, and write its pairs."""

import otdist
from otdist.jobs import Summary
from otdist.tables import spreadsheet_csv

from ...runtime.run import HostedRun
from .report import match_report
from .settings import MatchSettings

MATCHES = "matches.parquet"
BALANCE = "balance.csv"


def match(settings: MatchSettings, run: HostedRun) -> Summary:
    run.output([MATCHES, BALANCE])
    result = otdist.match_tables(
        settings.reference, settings.current, **settings.arguments(otdist.match_tables)
    )
    run.stage(write_matches, result, run)
    return run.finish(result, match_report, {"Pairs": MATCHES, "Balance": BALANCE})


def write_matches(result: otdist.TableMatching, run: HostedRun) -> None:
    with run.folder.open(BALANCE) as file:
        file.write(spreadsheet_csv(result.balance))
    with run.folder.open(MATCHES) as file:
        result.write_parquet(file)
