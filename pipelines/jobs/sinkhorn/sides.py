"""The two tables as weighted points in one space."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from otdist.drift import comparing_encoding
from otdist.errors import InputError
from otdist.execution import Executor
from otdist.rows import Source
from otdist.tables import (
    ColumnProfile,
    Encoding,
    Kind,
    Profile,
    Selection,
    SelectionSource,
    Table,
    numbers,
    resolve,
    scans,
    unscaled,
)

from .settings import SinkhornSettings


class _Weights(SelectionSource):
    def __init__(self, selection: Selection, name: str) -> None:
        super().__init__(selection, np.float64)
        self.name = name

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for batch in self.selection.batches(start, stop, [self.name]):
            yield numbers(batch[self.name]).astype(np.float64)


@dataclass(frozen=True, eq=False)
class TableSide:
    selection: Selection
    profile: Profile
    encoding: Encoding
    weight: str | None
    """The column of weights, as this table spells it."""

    @property
    def points(self) -> Source:
        return self.encoding.points(self.selection)

    @property
    def weights(self) -> Source | None:
        return None if self.weight is None else _Weights(self.selection, self.weight)

    @property
    def mass(self) -> float:
        return self.selection.rows * (1 if self.weight is None else self.profile[self.weight].mean)

    def column(self, name: str) -> ColumnProfile:
        return self.profile[resolve(name, self.profile, "The table")]


Sides = tuple[TableSide, TableSide]


def arguments(a: TableSide, b: TableSide) -> tuple[Source, Source, Source | None, Source | None]:
    """As the solvers take them."""
    return a.points, b.points, a.weights, b.weights


def needed_columns(side: TableSide, settings: SinkhornSettings) -> dict[str, Kind]:
    names = [*side.encoding.columns, *filter(None, [settings.weight, settings.by])]
    return {column.name: column.kind for column in map(side.column, names)}


def survey_table(
    table: Table, settings: SinkhornSettings, executor: Executor, encoding: Encoding | None = None
) -> TableSide:
    """Without an `encoding`, one is chosen on this table."""
    names = [column.name for column in table.columns]
    weight = resolve(settings.weight, names, "--weight") if settings.weight else None
    selection = scans.select(table, settings.where, executor, required=[weight] if weight else [])
    profile = scans.profile(selection, names, executor)
    if weight:
        _check_weights(profile[weight], "B" if encoding else "A")
    return TableSide(selection, profile, encoding or _encoding(profile, settings, weight), weight)


def _check_weights(column: ColumnProfile, table: str) -> None:
    if column.kind != "number" or column.infinite or column.minimum < 0 or column.maximum == 0:
        raise InputError(
            f"--weight: {column.name!r} of {table} must hold finite numbers, none negative and not all 0"
        )


def _encoding(profile: Profile, settings: SinkhornSettings, weight: str | None) -> Encoding:
    if weight in {resolve(name, profile, "--features") for name in settings.features or ()}:
        raise InputError(f"Column {weight!r} is the weight, so leave it out of --features")
    weights = [weight] if weight else []
    encoding = comparing_encoding(profile, settings.features or (), [*settings.exclude, *weights])
    features = encoding.features
    if settings.own_units:
        features = tuple(unscaled(feature, settings.cost) for feature in features)
    return Encoding(features, {**encoding.left_out, **dict.fromkeys(weights, "the weight")})
