"""Survey the two tables as the settings ask."""

from dataclasses import replace

from otdist.applications import WeightedTable
from otdist.errors import InputError
from otdist.execution import Executor
from otdist.tables import (
    Column,
    ColumnProfile,
    Encoding,
    FeatureChoice,
    Table,
    resolve,
    simplified,
    survey_table,
)

from .settings import SinkhornSettings

Sides = tuple[WeightedTable, WeightedTable]


def needed_columns(side: WeightedTable, settings: SinkhornSettings) -> list[Column]:
    names = [*side.encoding.columns, *filter(None, [settings.weight, settings.by])]
    return [side.column(name).column for name in names]


def survey_side(
    table: Table, settings: SinkhornSettings, executor: Executor, encoding: Encoding | None = None
) -> WeightedTable:
    """Without an `encoding`, one is chosen on this table."""
    weights = [resolve(settings.weight, table.names, "--weight")] if settings.weight else []
    if not encoding and set(weights) & {
        resolve(name, table.names, "--features") for name in settings.features or ()
    }:
        raise InputError(f"Column {weights[0]!r} is the weight, so leave it out of --features")
    cost = settings.cost if settings.own_units else None
    choice = FeatureChoice(
        settings.features, [*settings.exclude, *weights], for_comparing=True, own_units_for=cost
    )
    constants = (
        {simplified(name) for name, why in encoding.left_out.items() if why == "constant"} if encoding else ()
    )
    also = [*filter(None, [settings.by]), *(name for name in table.names if simplified(name) in constants)]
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
