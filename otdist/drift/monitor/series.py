"""Every statistic of a table over time, as matrices."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..findings.measures import MEASURES, Statistic
from ..findings.statistics import NAMES
from .periods import Calendar

_FOR_QUERIES_ONLY = "minimum", "median", "maximum"


@dataclass(frozen=True, eq=False)
class Series:
    """The matrices are (periods, statistics), with NaN where a period cannot tell."""

    periods: np.ndarray
    """Their numbers, in order."""
    statistics: list[Statistic]
    """First come those that are judged, and only they have scores, errors and units."""
    values: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    units: np.ndarray
    _notes: pa.ChunkedArray
    _noted_cells: np.ndarray

    @classmethod
    def of(
        cls, table: pa.Table, periods: np.ndarray, calendar: Calendar, ignored: Collection[str] = ()
    ) -> "Series":
        """From the statistics of any periods, but for those of the `ignored` columns."""
        coded = [table[name].dictionary_encode().unify_dictionaries().combine_chunks() for name in NAMES]
        sizes = [len(each.dictionary) for each in coded]
        keys = pa.array(
            np.ravel_multi_index([each.indices.to_numpy() for each in coded], sizes)
        ).dictionary_encode()
        parts = zip(coded, np.unravel_index(keys.dictionary.to_numpy(), sizes), strict=True)
        named = list(map(Statistic, *(each.dictionary.take(at).to_pylist() for each, at in parts)))
        statistics = sorted(
            (
                each
                for each in named
                if each.measure not in _FOR_QUERIES_ONLY
                and each.column not in ignored
                and each.other not in ignored
            ),
            key=lambda each: (each.measure not in MEASURES, each),
        )
        places = {each: at for at, each in enumerate(statistics)}
        across = np.array([places.get(each, -1) for each in named])[keys.indices.to_numpy()]
        numbers = calendar.holding(table["period"].to_numpy().view(np.int64))
        lines = np.full(periods[-1] - periods[0] + 3, -1)
        lines[periods - periods[0] + 1] = np.arange(len(periods))
        down = lines.take(numbers - (periods[0] - 1), mode="clip")
        shape = len(periods), len(statistics)
        # Whatever is not wanted goes to one spare cell.
        cells = np.where((across < 0) | (down < 0), shape[0] * shape[1], down * shape[1] + across)

        def matrix(name: str) -> np.ndarray:
            values = table[name].to_numpy()
            flat = np.full(shape[0] * shape[1] + 1, np.nan, values.dtype)
            flat[cells] = values
            return flat[:-1].reshape(shape)

        judged = sum(each.measure in MEASURES for each in statistics)
        scores, errors, units = (matrix(name)[:, :judged] for name in ("score", "error", "unit"))
        scores[~(np.isfinite(scores) & np.isfinite(errors) & np.isfinite(units))] = np.nan
        noted = cells[pc.is_valid(table["note"]).to_numpy()]
        series = cls(
            periods, statistics, matrix("value"), scores, errors, units, table["note"].drop_null(), noted
        )
        series._fill_absent_levels()
        return series

    def _fill_absent_levels(self) -> None:
        """Where a period lists all of a column's levels, any other has a share of 0."""
        for at, each in enumerate(self.statistics):
            if each.measure == "level":
                lacking = np.isnan(self.values[:, at]) & (
                    self.line(Statistic("levels listed", each.column)) > 0
                )
                self.values[lacking, at] = self.scores[lacking, at] = 0
                self.errors[lacking, at] = 0.8 / np.sqrt(self.rows[lacking])
                self.units[lacking, at] = 1

    @cached_property
    def places(self) -> dict[Statistic, int]:
        return {each: at for at, each in enumerate(self.statistics)}

    @cached_property
    def rows(self) -> np.ndarray:
        return np.nan_to_num(self.line(Statistic("rows")))

    @property
    def judged(self) -> list[Statistic]:
        return self.statistics[: self.scores.shape[1]]

    def line(self, statistic: Statistic) -> np.ndarray:
        """Its value in each period."""
        place = self.places.get(statistic)
        return np.full(len(self.periods), np.nan) if place is None else self.values[:, place]

    def note(self, period: int, statistic: Statistic) -> str:
        found = np.flatnonzero(self._noted_cells == period * len(self.statistics) + self.places[statistic])
        return self._notes[found[0]].as_py() if len(found) else ""
