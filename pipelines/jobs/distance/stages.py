"""The distance command: call `compare`, and write its example rows and its reference."""

from functools import partial

import otdist
from otdist.drift import is_stored_reference
from otdist.errors import InputError
from otdist.jobs import Summary

from ...report.findings import ROWS, write_rows
from ...runtime.run import HostedRun
from .report import distance_report
from .settings import DistanceSettings

STORED = "reference.otdist"


def distance(settings: DistanceSettings, run: HostedRun) -> Summary:
    if settings.store_reference and is_stored_reference(settings.reference):
        raise InputError("REFERENCE is a stored reference already: leave out --store-reference")
    run.output([ROWS, *[STORED] * settings.store_reference])
    result = otdist.compare(settings.reference, settings.current, **settings.arguments(otdist.compare))
    run.warn(*result.warnings)
    run.stage(find_rows, result, run)
    if settings.store_reference:
        run.stage(store_reference, result, run)
    return run.finish(result, partial(distance_report, result))


def find_rows(result: otdist.Comparison, run: HostedRun) -> None:
    write_rows(result.examples, run.folder)


def store_reference(result: otdist.Comparison, run: HostedRun) -> None:
    # A run that was interrupted may have left the file behind.
    result.save_reference(run.folder.url(STORED), overwrite=True)
