"""Find columns that alone nearly determine the outcome. Quotas on the outcome will show in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..execution.fold import Fold
from ..execution.subsample import at_rates, subsampling
from ..randomness import row_key
from .selection.groups import Classes
from .selection.rows import Selection
from .values import kind_of, level_codes, numbers

THRESHOLD = 0.9
_ROWS_PER_OUTCOME = 4096
_BINS_PER_OUTCOME = 32
_ROWS_PER_BIN = 10
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Leak:
    name: str
    accuracy: float
    """Balanced accuracy of guessing the outcome from this column, on unseen rows: 0.5 is chance."""


def finding_leaks(selection: Selection, outcome: Classes, counts: np.ndarray, names: Sequence[str]) -> Fold:
    """The fold that tries the named columns on a few thousand rows of each outcome, which have these `counts`."""
    outcomes = selection.derived(outcome.of, [outcome.name], np.int32)
    choose = at_rates(row_key(0, "leakage"), _ROWS_PER_OUTCOME / np.maximum(counts, 1))
    fold = subsampling(choose, [selection.columns(names), outcomes])

    def finish(pieces: list) -> list[Leak]:
        rows, classes = fold.finish(pieces).values
        return find_leaks(pa.table(rows.select(list(names))), classes)

    return replace(fold, finish=finish)


def find_leaks(rows: pa.Table, outcomes: np.ndarray) -> list[Leak]:
    """The columns of `rows` that give `outcomes` away, the worst first."""
    if np.bincount(outcomes, minlength=2).min() < _FEWEST_ROWS:
        return []
    scored = (
        Leak(name, _accuracy(_binned(name, rows.column(name).combine_chunks(), outcomes), outcomes))
        for name in rows.column_names
        if kind_of(name, rows[name].type) != "vector"
    )
    return sorted((each for each in scored if each.accuracy >= THRESHOLD), key=lambda each: -each.accuracy)


def _binned(name: str, array: pa.Array, outcomes: np.ndarray) -> np.ndarray:
    if kind_of(name, array.type) in ("category", "text"):
        return level_codes(array.dictionary_encode()).astype(np.intp)
    values = numbers(array).astype(np.float64)
    # Quantiles of each outcome in turn, so that the rarer one gets bins too. NaN sorts last, on its own.
    sides = [np.sort(values[outcomes == outcome]) for outcome in (0, 1)]
    cuts = [side[:: -max(_ROWS_PER_BIN, len(side) // _BINS_PER_OUTCOME)] for side in sides]
    return np.searchsorted(np.unique(np.concatenate([*cuts, [np.inf]])), values)


def _accuracy(bins: np.ndarray, outcomes: np.ndarray) -> float:
    """Guess each row's outcome from the other rows in its bin, with the two outcomes weighted equally."""
    counts = np.bincount(2 * bins + outcomes, minlength=2 * bins.max() + 2).reshape(-1, 2)
    totals = counts.sum(axis=0)
    lead = (counts - 1) / (totals - 1) - (counts / totals)[:, ::-1]
    return float((counts / totals * (np.sign(lead) + 1) / 2).sum() / 2)
