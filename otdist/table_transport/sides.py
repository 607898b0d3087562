"""Read and survey the two tables of a transport job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arguments import recorded_by
from ..errors import InputError
from ..execution.executor import Executor
from ..jobs.reading import options_for_each, read_current_table, read_reference_table
from ..jobs.run import Run
from ..tables.correspondence import added_columns, counts_as, spelling_cautions
from ..tables.encoding.points import Encoding
from ..tables.names import listed, resolve
from ..tables.opening import beside
from ..tables.profile import ColumnProfile
from ..tables.readers.read_options import Purpose, ReadOptions
from ..tables.schema import Column
from ..tables.surveys import FeatureChoice, select_rows, survey_together
from ..tables.table import Table
from .weighted_tables import WeightedTable

Sides = tuple[WeightedTable, WeightedTable]
_SHARE_WORTH_A_WARNING = 0.01


@dataclass(frozen=True)
class SideChoices:
    """Which rows and columns of the two tables count, and what they stand for."""

    features: tuple[str, ...]
    exclude: tuple[str, ...]
    where: tuple[str, ...]
    by: tuple[str, ...]
    id: tuple[str, ...]
    weight: str | None
    own_units: bool
    calipers: tuple[str, ...] = ()

    @property
    def ids(self) -> tuple[str, ...]:
        """Columns that both tables must have, but that are no features."""
        return tuple(dict.fromkeys(self.id))

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        named = {role: getattr(self, role) for role in ("features", "exclude", "id", "by")}
        return named | {"weight": (self.weight,) if self.weight else (), "caliper": self.calipers}


def read_sides(
    a: Any,
    b: Any,
    choices: SideChoices,
    reading: ReadOptions,
    run: Run,
    cost: str = "sqeuclidean",
    many_passes: bool = False,
) -> Sides:
    options = options_for_each(reading, [a, b])
    purposes = [beside(other, Purpose(reads_unused=False)) for other in (b, a)]
    first = run.stage(
        read_reference_table,
        a,
        choices.named_columns,
        choices.where,
        options[0],
        run,
        purposes[0],
        many_passes,
    )
    choice = _feature_choice(first, choices, cost)
    needed, wanted = _needed_columns(first, choice, choices), choice.columns(first.names)
    second = run.stage(
        read_current_table, b, needed, wanted, choices.where, options[1], run, purposes[1], many_passes
    )
    return run.stage(survey_sides, (first, second), choice, choices, run.executor)


def by_columns(side: WeightedTable, choices: SideChoices) -> str | list[str] | None:
    """Those of `by` for result.json, once each, as the table spells them."""
    return recorded_by(list(dict.fromkeys(side.column(name).name for name in choices.by)))


def _needed_columns(table: Table, choice: FeatureChoice, choices: SideChoices) -> list[Column]:
    """Those that the arguments ask for. The others that both tables need are known once the features are."""
    named = [*_profiled(choices), *choices.ids, *(choice.columns(table.names) if choice.features else ())]
    names = {resolve(name, table.names, "The table") for name in named}
    return [each for each in table.columns if each.name in names]


def _profiled(choices: SideChoices) -> list[str]:
    """The columns whose values matter, whether or not they are features."""
    return [*filter(None, [choices.weight]), *choices.by, *choices.calipers]


def _feature_choice(table: Table, choices: SideChoices, cost: str) -> FeatureChoice:
    weights = [resolve(choices.weight, table.names, "`weight`")] if choices.weight else []
    if set(weights) & {resolve(name, table.names, "`features`") for name in choices.features}:
        raise InputError(f"Column {weights[0]!r} is the weight, so leave it out of `features`")
    excluded = [*choices.exclude, *weights, *choices.ids]
    return FeatureChoice(choices.features or None, excluded, own_units=choices.own_units, cost=cost)


def survey_sides(
    tables: tuple[Table, Table], choice: FeatureChoice, choices: SideChoices, executor: Executor
) -> Sides:
    weights = [resolve(choices.weight, each.names, "`weight`") if choices.weight else None for each in tables]
    first, second = (
        select_rows(table, choices.where, executor, [weight] if weight else [])
        for table, weight in zip(tables, weights, strict=True)
    )
    surveys = survey_together(first, second, executor, choice, _profiled(choices))
    encoding = surveys[0].encoding
    if weights[0]:
        encoding = replace(encoding, left_out={**encoding.left_out, weights[0]: "the weight"})
    ids = {resolve(name, tables[0].names, "`id`"): "named in `id`" for name in choices.ids}
    encoding = replace(encoding, left_out={**encoding.left_out, **ids})
    a, b = (
        WeightedTable(survey.selection, survey.profile, encoding, weight)
        for survey, weight in zip(surveys, weights, strict=True)
    )
    for side, label in (a, "A"), (b, "B"):
        if side.weight:
            _check_weights(side.profile[side.weight], label)
    return a, b


def without_markers(sides: Sides, named: Sequence[str]) -> Sides:
    """Leave out the columns that have one value in each table, as `treat` has. They add the same to every pair."""
    encoding = sides[0].encoding

    def is_marker(name: str) -> bool:
        return all(
            len(each.column(name).counts or ()) == 1 and not each.column(name).missing for each in sides
        )

    markers = [] if named else list(filter(is_marker, encoding.columns))
    if not (kept := tuple(each for each in encoding.features if each.name not in markers)):
        return sides
    encoding = Encoding(
        kept, {**encoding.left_out, **dict.fromkeys(markers, "it has one value in each table")}
    )
    return replace(sides[0], encoding=encoding), replace(sides[1], encoding=encoding)


def _check_weights(column: ColumnProfile, table: str) -> None:
    is_numeric = column.kind == "number" or column.column.is_coded
    if not is_numeric or column.infinite or column.minimum < 0 or column.maximum == 0:
        raise InputError(
            f"`weight`: {column.name!r} of {table} must hold finite numbers, none negative and not all 0"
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
