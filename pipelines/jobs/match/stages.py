"""The match command: call `match_tables`, and write its pairs."""

import pyarrow.parquet as pq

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
    batches = result.pair_batches()
    first = next(batches)
    with run.folder.open(MATCHES) as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in batches:
            writer.write_table(table)
