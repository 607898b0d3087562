"""The distance job's stages, and their order."""

from itertools import chain
from typing import Any

import pyarrow as pa

from otdist.drift import (
    SUFFIX,
    Choices,
    Drift,
    Reference,
    Scheme,
    comparable,
    compare,
    has_rows,
    read_reference,
    rows_behind,
    summarise_current,
    summarise_reference,
    write_reference,
)
from otdist.errors import InputError
from otdist.files import Location
from otdist.jobs import Summary, describe_input, options_for_each, read_reference_table, read_shared_columns
from otdist.tables import (
    ROW,
    Purpose,
    ReadOptions,
    Selection,
    Table,
    beside,
    check_kinds,
    resolve,
    simplified,
)

from ...output.folder import REPORT, OutputFolder
from ...report.findings import ROWS, Evidence, write_rows
from ...runtime.run import HostedRun
from .report import distance_report
from .result import cautions, describe, summary_of
from .settings import DistanceSettings

STORED = f"reference{SUFFIX}"
_ILLUSTRATED = 10
_ROWS_A_FINDING = 100
_OLD_REFERENCE = (
    "This stored reference gives findings about the schema only. Store it again to get the others."
)


def distance(settings: DistanceSettings, run: HostedRun) -> Summary:
    output = run.output([ROWS, *[STORED] * settings.store_reference])
    options = _read_options(settings)
    if _is_stored(settings.reference):
        reference = run.stage(open_stored_reference, settings)
    else:
        purpose = beside(settings.current, Purpose(reads_unused=False, where=settings.where))
        table = run.stage(
            read_reference_table,
            settings.reference,
            settings.named_columns,
            settings.where,
            options[0],
            run,
            purpose,
        )
        selection, scheme, summary = run.stage(
            summarise_reference, table, Choices(**settings.frozen_options()), run.executor
        )
        reference = Reference(
            scheme,
            summary,
            describe_input([settings.reference], selection),
            purpose.for_reference(table.reading),
        )
    scheme = reference.scheme
    found = run.stage(read_current_table, settings, scheme, options[-1], run, reference.purpose)
    ids = [resolve(name, found.names, "--id") for name in settings.id]
    table, changes = comparable(scheme, found)
    selection, current = run.stage(summarise_current, table, scheme, run.executor)
    drift = run.stage(compare, scheme, reference.summary, current, settings.p, changes)
    evidence = run.stage(find_rows, drift, ids, scheme, selection, run)
    if settings.store_reference:
        run.stage(store_reference, reference, output)

    result = describe(settings, reference, selection, drift)
    run.warn(*cautions(result), *[_OLD_REFERENCE] * (scheme.gauges is None))
    run.stage(write_report, run.record(result), scheme, drift, evidence, output)
    run.stage(output.publish, run.record(result))
    if table is not found:
        raise InputError(
            f"{_why_not(scheme, found, drift)}. The other columns are compared in {output.show(REPORT)}"
        )
    return summary_of(run.record(result), output)


def _why_not(scheme: Scheme, table: Table, drift: Drift) -> str:
    try:
        check_kinds(scheme.needed, table.columns)
    except InputError as error:
        return str(error)
    return drift.findings[0].sentence.removesuffix(".")


def read_current_table(
    settings: DistanceSettings, scheme: Scheme, options: ReadOptions, run: HostedRun, purpose: Purpose
) -> Table:
    needed = [*(each.name for each in scheme.needed), *settings.id]
    return read_shared_columns(settings.current, needed, scheme.choices.where, options, run, purpose)


def find_rows(
    drift: Drift, ids: list[str], scheme: Scheme, current: Selection, run: HostedRun
) -> list[Evidence]:
    chosen = [(at, each) for at, each in enumerate(drift.findings) if has_rows(each.clue)][:_ILLUSTRATED]
    own = current.table.names
    shown = [
        [*ids, *(resolve(name, own, "The table") for name in each.columns)] or own[:4] for _, each in chosen
    ]
    names = list(dict.fromkeys(chain(*shown)))
    found = rows_behind([each for _, each in chosen], _ROWS_A_FINDING, names, scheme, current, run.executor)
    evidence = [
        Evidence(
            {"finding": at}, finding, rows.select([name for name in rows.schema.names if name in (*own, ROW)])
        )
        for (at, finding), own, rows in zip(chosen, shown, found, strict=True)
    ]
    write_rows(evidence, pa.schema({"finding": pa.int64()}), run.folder)
    return evidence


def _is_stored(url: str) -> bool:
    return str(Location(url)).endswith(SUFFIX)


def _read_options(settings: DistanceSettings) -> list[ReadOptions]:
    """For each of the two that is a table, rather than a stored reference."""
    if _is_stored(settings.current):
        raise InputError("A stored reference can only be REFERENCE, the first of the two tables")
    return options_for_each(settings.read_options(), [url for url in settings.inputs if not _is_stored(url)])


def open_stored_reference(settings: DistanceSettings) -> Reference:
    if settings.store_reference:
        raise InputError("REFERENCE is a stored reference already: leave out --store-reference")
    reference = read_reference(settings.reference)
    for name, given in settings.frozen_options().items():
        stored = getattr(reference.scheme.choices, name)
        if _meaning(name, given) != _meaning(name, stored):
            shown = ", ".join(stored) if isinstance(stored, tuple) else stored
            made = f"without --{name}" if shown in ("", None) else f"with --{name} {shown}"
            raise InputError(
                f"The stored reference was made {made}. Leave --{name} out, or store the reference again"
            )
    return reference


def _meaning(name: str, value: Any) -> Any:
    if name in ("features", "exclude", "by"):
        return set(map(simplified, value))
    return set(value) if name == "where" else value


def store_reference(reference: Reference, output: OutputFolder) -> None:
    with output.open(STORED) as file:
        write_reference(reference, file)


def write_report(
    result: dict[str, Any], scheme: Scheme, drift: Drift, evidence: list[Evidence], output: OutputFolder
) -> None:
    with output.open(REPORT) as file:
        file.write(distance_report(result, scheme.encoding, drift, evidence))
