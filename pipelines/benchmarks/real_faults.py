"""Faults of many kinds, planted in any real table. The columns that they strike are chosen at random."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from .lakes import Lake

_CLEAN_PERIODS = 56
_MOST_SOURCES = 30
_MOST_CODES = 12

_Change = Callable[[pd.Series, np.ndarray], pd.Series]
"""It takes a column, and a random number between 0 and 1 for each row."""

_IN_ONE_COLUMN: dict[str, tuple[str, _Change]] = {
    "unit": ("numbers", lambda values, _: values * 100),
    "zero": ("numbers", lambda values, _: values * 0),
    "sign": ("numbers", lambda values, _: -values),
    "sentinel": ("numbers", lambda values, chances: values.mask(chances < 0.1, -9999)),
    "missing": ("numbers", lambda values, chances: values.mask(chances < 0.3)),
    "cut": (
        "words",
        lambda values, _: values.str[: max(1, int(values.dropna().str.len().sum()) // len(values) // 2)],
    ),
    "case": ("words", lambda values, _: values.str.swapcase()),
    "prefix": ("words", lambda values, _: "new " + values),
    "default": ("words", lambda values, chances: values.mask(chances < 0.5, "unheard of")),
    "clock": (
        "times",
        lambda values, _: (
            values.dt.floor("D") + (values - values.dt.floor("D") + pd.Timedelta("8h")) % pd.Timedelta("1D")
        ),
    ),
}
_FAULTS = *_IN_ONE_COLUMN, "swap", "source", "segment", "volume", "duplicates"


def real_lakes(path: Path, seeds: int) -> Iterator[Lake]:
    """The table as it is, and then once with each seed's faults. Its first column of times dates the rows."""
    table = pd.read_parquet(path)
    time = table.select_dtypes(["datetime", "datetimetz"]).columns[0]
    days = table[time].dt.floor("D")
    every = "1d" if 2 * days.nunique() > (days.max() - days.min()).days else "1w"
    starts = days - pd.to_timedelta(days.dt.day_of_week * (every == "1w"), "D")
    roles = _roles(table, starts)
    table = table.astype(dict.fromkeys(roles["numbers"], float))
    periods = {f"{start:%Y-%m-%d}": rows for start, rows in table.groupby(starts)}
    yield Lake(periods, {}, [], every)
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        lake = Lake(dict(periods), {}, [], every)
        # The last period is often cut short. Faults lie some periods apart.
        stretches = np.array_split(list(periods)[_CLEAN_PERIODS:-1], len(_FAULTS))
        for stretch, fault in zip(stretches, rng.permutation(_FAULTS).tolist(), strict=True):
            start = str(rng.choice(stretch[: 1 + len(stretch) // 2]))
            rows, columns = _with_fault(periods[start], fault, roles, rng)
            if not rows.equals(periods[start]):
                lake.days[start], lake.faults[start] = rows, (fault, columns)
        yield lake


def _roles(table: pd.DataFrame, starts: pd.Series) -> dict[str, list[str]]:
    """Columns that are mostly filled, and that do not merely name their period as a month does."""
    varies = table.groupby(starts).nunique().median() > 1
    table = table.loc[:, varies & (table.notna().mean() > 0.5)]
    levels = table.nunique()
    words = list(table.select_dtypes(["object", "string"]))
    return {
        "numbers": [name for name in table.select_dtypes("number") if levels[name] > _MOST_CODES],
        "words": words,
        "sources": [name for name in words if levels[name] <= _MOST_SOURCES],
        "times": list(table.select_dtypes(["datetime", "datetimetz"])),
    }


def _with_fault(
    rows: pd.DataFrame, fault: str, roles: dict[str, list[str]], rng: np.random.Generator
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Also what a first finding may name. The rows stay as they are if the table has no column for the fault."""
    drawn = {role: rng.permutation(names).tolist() for role, names in roles.items()}
    chances = rng.random(len(rows))
    if fault in ("volume", "duplicates"):
        return rows[chances < 0.25] if fault == "volume" else pd.concat([rows, rows[chances < 0.3]]), ()
    if fault in _IN_ONE_COLUMN and (names := drawn[_IN_ONE_COLUMN[fault][0]]):
        return rows.assign(**{names[0]: _IN_ONE_COLUMN[fault][1](rows[names[0]], chances)}), (names[0],)
    if fault == "swap" and len(drawn["numbers"]) > 1:
        first, second = drawn["numbers"][:2]
        return rows.assign(**{first: rows[second], second: rows[first]}), (first, second)
    if fault in ("source", "segment") and drawn["sources"] and drawn["numbers"]:
        source, number = drawn["sources"][0], drawn["numbers"][0]
        is_struck = rows[source].isin(rows[source].value_counts().index[1:2])
        if fault == "source":
            return rows[~is_struck], (source, "volume")
        return rows.assign(**{number: rows[number].mask(is_struck)}), (number,)
    return rows, ()
