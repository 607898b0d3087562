"""Read and survey the two tables of a transport job."""

from dataclasses import replace

from otdist.errors import InputError
from otdist.execution import Executor
from otdist.table_transport import WeightedTable
from otdist.tables import (
    Column,
    ColumnProfile,
    FeatureChoice,
    Purpose,
    Table,
    added_columns,
    beside,
    counts_as,
    listed,
    resolve,
    select_rows,
    spelling_cautions,
    survey_together,
)

from ..runtime.run import Run
from ..runtime.tables import options_for_each, read_current_table, read_reference_table
from ..settings import SidesSettings, recorded_by

Sides = tuple[WeightedTable, WeightedTable]
_SHARE_WORTH_A_WARNING = 0.01


def read_sides(settings: SidesSettings, run: Run, cost: str = "sqeuclidean") -> Sides:
    options = options_for_each(settings.read_options(), settings.inputs)
    purposes = [beside(url, Purpose(reads_unused=False)) for url in (settings.current, settings.reference)]
    first = run.stage(
        read_reference_table,
        settings.reference,
        settings.named_columns,
        settings.where,
        options[0],
        run,
        purposes[0],
    )
    choice = _feature_choice(first, settings, cost)
    second = run.stage(
        read_current_table,
        settings.current,
        _needed_columns(first, choice, settings),
        choice.columns(first.names),
        settings.where,
        options[1],
        run,
        purposes[1],
    )
    return run.stage(survey_sides, (first, second), choice, settings, run.executor)


def by_columns(side: WeightedTable, settings: SidesSettings) -> str | list[str] | None:
    """Those of --by for result.json, once each, as the table spells them."""
    return recorded_by(list(dict.fromkeys(side.column(name).name for name in settings.by)))


def _needed_columns(table: Table, choice: FeatureChoice, settings: SidesSettings) -> list[Column]:
    """Those that the flags ask for. The others that both tables need are known once the features are."""
    named = [*_profiled(settings), *settings.ids, *(choice.columns(table.names) if choice.features else ())]
    names = {resolve(name, table.names, "The table") for name in named}
    return [each for each in table.columns if each.name in names]


def _profiled(settings: SidesSettings) -> list[str]:
    """The columns whose values matter, whether or not they are features."""
    return [*filter(None, [settings.weight]), *settings.by]


def _feature_choice(table: Table, settings: SidesSettings, cost: str) -> FeatureChoice:
    weights = [resolve(settings.weight, table.names, "--weight")] if settings.weight else []
    if set(weights) & {resolve(name, table.names, "--features") for name in settings.features or ()}:
        raise InputError(f"Column {weights[0]!r} is the weight, so leave it out of --features")
    excluded = [*settings.exclude, *weights, *settings.ids]
    return FeatureChoice(settings.features, excluded, own_units=settings.own_units, cost=cost)


def survey_sides(
    tables: tuple[Table, Table], choice: FeatureChoice, settings: SidesSettings, executor: Executor
) -> Sides:
    weights = [
        resolve(settings.weight, each.names, "--weight") if settings.weight else None for each in tables
    ]
    first, second = (
        select_rows(table, settings.where, executor, [weight] if weight else [])
        for table, weight in zip(tables, weights, strict=True)
    )
    surveys = survey_together(first, second, executor, choice, _profiled(settings))
    encoding = surveys[0].encoding
    if weights[0]:
        encoding = replace(encoding, left_out={**encoding.left_out, weights[0]: "the weight"})
    a, b = (
        WeightedTable(survey.selection, survey.profile, encoding, weight)
        for survey, weight in zip(surveys, weights, strict=True)
    )
    for side, label in (a, "A"), (b, "B"):
        if side.weight:
            _check_weights(side.profile[side.weight], label)
    return a, b


def _check_weights(column: ColumnProfile, table: str) -> None:
    is_numeric = column.kind == "number" or column.column.is_coded
    if not is_numeric or column.infinite or column.minimum < 0 or column.maximum == 0:
        raise InputError(
            f"--weight: {column.name!r} of {table} must hold finite numbers, none negative and not all 0"
        )


def column_cautions(sides: Sides) -> list[str]:
    """Signs that the two tables were not written alike."""
    a, b = sides
    found = []
    if added := added_columns(a.profile, b.selection.table.columns):
        found.append(f"Only B has {listed(added)}, which is no part of the cost.")
    for name in a.encoding.columns:
        found += _value_cautions(a.column(name), b.column(name))
    return found


def _value_cautions(before: ColumnProfile, now: ColumnProfile) -> list[str]:
    if before.kind != "category" or now.counts is None:
        gaps = f"{before.name!r} is missing in {now.missing:,} rows of B and none of A."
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
