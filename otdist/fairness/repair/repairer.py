"""Move a batch of rows: through the maps, onto each column's possible values, and back within the rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...kernels.cpu.picking import uniforms_of
from ...randomness import row_key
from ...tables.selection.groups import Groups
from ...tables.selection.rows import ROW
from ...tables.values import numbers
from .domains import Columns, Domain
from .maps import Maps, Sample
from .rules import Rules

ROWS_AT_ONCE = 2**14
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def columns_of(batch: pa.RecordBatch, names: Iterable[str]) -> dict[str, np.ndarray]:
    """An infinity, which a column that is no feature may hold, counts as a gap and so binds nothing."""
    lines = {name: numbers(batch[name]).astype(np.float64, copy=False) for name in names}
    return {name: np.where(np.isinf(x), np.nan, x) if np.isinf(x).any() else x for name, x in lines.items()}


def sample_of(
    batch: pa.RecordBatch, rows: Columns, domains: dict[str, Domain], rules: Rules, groups: Groups
) -> Sample:
    """As the maps take them: the columns of `domains`, with the flags of categories as 0 and 1."""
    flags = flags_in(rules.categories)
    lines = [
        (rows[name] - each.low) / (each.high - each.low) if name in flags else each.closed_up(rows[name])
        for name, each in domains.items()
    ]
    return Sample(np.array(lines).T, groups.of(batch), _draw_keys(batch[ROW].to_numpy(), lines))


def _draw_keys(numbers: np.ndarray, lines: Sequence[np.ndarray]) -> np.ndarray:
    """A hash of each row's number and values. By number alone, rows that come one at a time would all draw alike."""
    keys = numbers.astype(np.uint64)
    for line in lines:
        keys *= _ODD_MULTIPLIER
        keys ^= np.where(np.isnan(line), np.inf, line + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(32)
    return (keys >> np.uint64(1)).astype(np.int64)


def flags_in(categories: Sequence[Sequence[str]]) -> set[str]:
    return {name for names in categories for name in names}


@dataclass(frozen=True, eq=False)
class Repairer:
    domains: dict[str, Domain]
    """Of the columns that are repaired."""
    groups: Groups
    maps: Maps
    rules: Rules
    amount: float
    seed: int

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys([*self.domains, *self.rules.columns, *self.groups.columns, ROW]))

    def __call__(self, batch: pa.RecordBatch, dtype: type = np.float64) -> np.ndarray:
        """With 0 for a missing value."""
        lines: np.ndarray = np.empty((len(self.domains), len(batch)), dtype)
        for start in range(0, len(batch), ROWS_AT_ONCE):
            moved = self.moved(batch[start : start + ROWS_AT_ONCE])
            lines[:, start : start + ROWS_AT_ONCE] = np.nan_to_num(moved.T, copy=False)
        return lines.T

    def moved(self, batch: pa.RecordBatch) -> np.ndarray:
        """The repaired columns as (n, d), with NaN where missing."""
        before = columns_of(batch, [*self.domains, *self.rules.columns])
        after = {name: values.copy() for name, values in before.items() if name not in self.domains}
        if not self.amount:
            return np.array([before[name] for name in self.domains]).T
        sample = sample_of(batch, before, self.domains, self.rules, self.groups)
        flags = flags_in(self.rules.categories)
        # A row takes all its new flags or none, since half of them might not go together.
        takes_flags = uniforms_of(row_key(self.seed, "repair's flags"), sample.rows) < self.amount
        for k, ((name, domain), end) in enumerate(
            zip(self.domains.items(), self.maps(sample).T, strict=True)
        ):
            start = before[name]
            if name in flags:
                new = np.where(takes_flags, np.where(end > 0, domain.high, domain.low), start)
            else:
                uniforms = uniforms_of(row_key(self.seed, f"repair's rounding {k}"), sample.rows)
                origin = domain.closed_up(start)
                reached = end if self.amount == 1 else origin + self.amount * (end - origin)
                new = domain.rounded(reached := domain.opened_out(reached), uniforms)
                # A new row may start outside the range, and then moves only its share of the way in.
                if self.amount < 1 and (is_outside := (start < domain.low) | (start > domain.high)).any():
                    is_outside &= (reached < domain.low) | (reached > domain.high)
                    new = np.where(is_outside, domain.rounded_beyond(reached), new)
            after[name] = np.where(np.isnan(start), np.nan, new)
        self.rules.restore(before, after, self.domains)
        return np.array([after[name] for name in self.domains]).T
