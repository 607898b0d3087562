"""The distance job's stages, and their order."""

from typing import Any

from otdist.drift import (
    SUFFIX,
    Choices,
    Drift,
    Reference,
    Scheme,
    compare,
    read_reference,
    summarise_current,
    summarise_reference,
    write_reference,
)
from otdist.errors import InputError
from otdist.files import Location
from otdist.tables import Purpose, ReadOptions, beside, read_differently, simplified

from ...output import REPORT, OutputFolder
from ...report.distance import distance_report
from ...running import Run
from ...summary import Summary
from ...tables import (
    describe_input,
    is_text,
    options_for_each,
    read_current_table,
    read_reference_table,
)
from .result import cautions, describe, summary_of
from .settings import DistanceSettings

STORED = f"reference{SUFFIX}"


def distance(settings: DistanceSettings, run: Run) -> Summary:
    output = run.output([REPORT, STORED] if settings.store_reference else [REPORT])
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
            table.is_literal or bool(purpose.literal),
        )
    scheme = reference.scheme
    literal = read_differently(scheme.needed) if reference.is_literal else ()
    purpose = Purpose(reads_unused=False, where=scheme.choices.where, literal=literal)
    table = run.stage(
        read_current_table, settings.current, scheme.needed, scheme.choices.where, options[1], run, purpose
    )
    selection, current = run.stage(summarise_current, table, scheme, run.executor)
    drift = run.stage(compare, scheme, reference.summary, current, settings.p)
    if settings.store_reference:
        run.stage(store_reference, reference, output)

    result = describe(settings, reference, selection, drift)
    run.warn(*cautions(result))
    run.stage(write_report, run.record(result), scheme, drift, output)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def _is_stored(url: str) -> bool:
    return str(Location(url)).endswith(SUFFIX)


def _read_options(settings: DistanceSettings) -> list[ReadOptions]:
    if _is_stored(settings.current):
        raise InputError("A stored reference can only be REFERENCE, the first of the two tables")
    texts = [not _is_stored(url) and is_text(url) for url in settings.inputs]
    return options_for_each(settings.read_options(), texts)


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
    if name in ("features", "exclude"):
        return set(map(simplified, value))
    return simplified(value) if name == "by" and value else value


def store_reference(reference: Reference, output: OutputFolder) -> None:
    with output.open(STORED) as file:
        write_reference(reference, file)


def write_report(result: dict[str, Any], scheme: Scheme, drift: Drift, output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(distance_report(result, scheme.encoding, drift))
