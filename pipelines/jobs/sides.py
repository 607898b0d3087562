"""Read and survey the two tables of a transport job."""

from dataclasses import replace

from otdist.applications import WeightedTable
from otdist.errors import InputError
from otdist.execution import Executor
from otdist.tables import (
    Column,
    ColumnProfile,
    Encoding,
    FeatureChoice,
    Purpose,
    Table,
    added_columns,
    beside,
    counts_as,
    listed,
    resolve,
    simplified,
    spelling_cautions,
    survey_table,
)

from ..running import Run
from ..settings import SidesSettings, recorded_by
from ..tables import options_for_each, read_current_table, read_reference_table

Sides = tuple[WeightedTable, WeightedTable]
_SHARE_WORTH_A_WARNING = 0.01


def read_sides(settings: SidesSettings, run: Run) -> Sides:
    options = options_for_each(settings.read_options(), settings.inputs)
    purposes = [beside(url, Purpose(reads_unused=False)) for url in (settings.current, settings.reference)]
    table = run.stage(
        read_reference_table,
        settings.reference,
        settings.named_columns,
        settings.where,
        options[0],
        run,
        purposes[0],
    )
    a = run.stage(survey_side, table, settings, run.executor)
    table = run.stage(
        read_current_table,
        settings.current,
        needed_columns(a, settings),
        settings.where,
        options[1],
        run,
        purposes[1],
    )
    return a, run.stage(survey_side, table, settings, run.executor, a.encoding)


def needed_columns(side: WeightedTable, settings: SidesSettings) -> list[Column]:
    names = [*side.encoding.columns, *filter(None, [settings.weight]), *settings.by, *settings.ids]
    return [side.column(name).column for name in names]


def by_columns(side: WeightedTable, settings: SidesSettings) -> str | list[str] | None:
    """Those of --by for result.json, once each, as the table spells them."""
    return recorded_by(list(dict.fromkeys(side.column(name).name for name in settings.by)))


def survey_side(
    table: Table, settings: SidesSettings, executor: Executor, encoding: Encoding | None = None
) -> WeightedTable:
    """Without an `encoding`, one is chosen on this table."""
    weights = [resolve(settings.weight, table.names, "--weight")] if settings.weight else []
    if not encoding and set(weights) & {
        resolve(name, table.names, "--features") for name in settings.features or ()
    }:
        raise InputError(f"Column {weights[0]!r} is the weight, so leave it out of --features")
    choice = FeatureChoice(
        settings.features,
        [*settings.exclude, *weights, *settings.ids],
        for_comparing=True,
        own_units_for=settings.own_units_for,
    )
    constants = (
        {simplified(name) for name, why in encoding.left_out.items() if why == "constant"} if encoding else ()
    )
    also = [*settings.by, *(name for name in table.names if simplified(name) in constants)]
    survey = survey_table(table, executor, encoding or choice, settings.where, weights, also)
    for name in weights:
        _check_weights(survey.profile[name], "B" if encoding else "A")
    left_out = {**survey.encoding.left_out, **dict.fromkeys(weights, "the weight")}
    chosen = encoding or replace(survey.encoding, left_out=left_out)
    return WeightedTable(survey.selection, survey.profile, chosen, weights[0] if weights else None)


def _check_weights(column: ColumnProfile, table: str) -> None:
    is_numeric = column.kind == "number" or column.column.is_coded
    if not is_numeric or column.infinite or column.minimum < 0 or column.maximum == 0:
        raise InputError(
            f"--weight: {column.name!r} of {table} must hold finite numbers, none negative and not all 0"
        )


def column_cautions(sides: Sides) -> list[str]:
    """What B holds that an encoding chosen on A cannot express."""
    a, b = sides
    found = []
    if added := added_columns(a.profile, b.selection.table.columns):
        found.append(f"Only B has {listed(added)}, which is no part of the cost.")
    others = {simplified(name): column for name, column in b.profile.items()}
    for name, reason in a.encoding.left_out.items():
        other = others.get(simplified(name))
        if (
            reason == "constant"
            and other
            and set(counts_as(a.profile[name].counts or (), other)) != set(a.profile[name].counts or ())
        ):
            found.append(
                f"{name!r} is constant in A, so it is left out, but B differs: name it in --features."
            )
    for name in a.encoding.columns:
        found += _value_cautions(a.column(name), b.column(name))
    return found


def _value_cautions(before: ColumnProfile, now: ColumnProfile) -> list[str]:
    if before.kind != "category":
        gaps = f"{before.name!r} is missing in {now.missing:,} rows of B and none of A. They count as typical of A."
        return [gaps] if now.missing and not before.missing else []
    seen = before.counts or {}
    counts = counts_as(seen, now)
    unseen = {str(level): count for level, count in counts.items() if level not in seen}
    rates = [each.missing / (each.count + each.missing) for each in (before, now)]
    found = spelling_cautions(
        before.name, [level for level in seen if level not in counts], unseen, rates[1] - rates[0]
    )
    if (share := sum(unseen.values()) / (now.count + now.missing)) >= _SHARE_WORTH_A_WARNING:
        found.append(
            f"{before.name!r} has values that A lacks, such as {listed(list(unseen)[:4])}, in {share:.1%} of B's rows."
        )
    return found
