"""The sample command: call `sample`, and write its rows."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

import otdist
from otdist.jobs import Summary
from otdist.tables import spreadsheet_csv

from ...output.folder import OutputFolder
from ...runtime.run import HostedRun
from .report import biased_report, honest_report
from .settings import SampleSettings
from .verify_command import with_verify_command

PARQUET = "sample.parquet"
CSV = "sample.csv"
INCLUSION = "inclusion.zarr"


def sample(settings: SampleSettings, run: HostedRun) -> Summary:
    output = run.output([PARQUET, CSV, *[INCLUSION] * (not settings.honest)])
    inclusion_out = None if settings.honest else output.url(INCLUSION)
    drawn = otdist.sample(settings.tables, inclusion_out=inclusion_out, **settings.arguments(otdist.sample))
    if isinstance(drawn, otdist.HonestSample):
        drawn = with_verify_command(drawn, settings, PARQUET, output.show(PARQUET))
    return publish(drawn, run)


def publish(drawn: otdist.BiasedSample | otdist.HonestSample, run: HostedRun) -> Summary:
    run.stage(write_sample, drawn.rows, run.folder)
    if isinstance(drawn, otdist.HonestSample):
        return run.finish(drawn, honest_report)
    return run.finish(drawn, partial(biased_report, distributions=drawn.distributions))


def write_sample(rows: pa.Table, output: OutputFolder) -> None:
    with output.open(PARQUET) as file:
        pq.write_table(rows, file)
    with output.open(CSV) as file:
        file.write(spreadsheet_csv(rows))
