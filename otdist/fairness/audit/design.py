"""How a sample is said to have been drawn: within strata, with unequal chances, or both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...tables.names import listed, resolve
from ...tables.selection.groups import Cells, Groups, choose_groups
from ...tables.selection.rows import Selection, load_rows
from ...tables.surveys import profile_columns
from ...tables.values import column_of, is_missing, numbers
from .alignment import counterpart, table_like
from .deciding_strata import decides_outcome, weight_bands
from .hidden_gaps import HiddenGap, hidden_by_allocation, hidden_by_weights
from .inputs import COUNT, NOUNS, AuditInputs, merged_profile

MAX_STRATA = 256
# Weights that were rounded for a file still count as equal.
_SAME_WEIGHT = 1e-3
_WEIGHTS_MAY_MISS = 0.05


@dataclass(frozen=True, eq=False)
class Design:
    """A uniform draw is the design with one stratum. Counts are by stratum, and then by cell."""

    strata: Groups
    weights: str | None
    sample_counts: np.ndarray
    pool_counts: np.ndarray
    claims: np.ndarray
    """Three tables of the sample, by stratum and cell: its rows, their weights and their squared weights."""
    shares_kept: np.ndarray | None = None
    """Where weights vary within a stratum, each row's weight over the largest there."""
    are_weights_off: bool = False
    """Whether the weights give the strata other shares than the population does."""
    is_weighted: bool = False
    """Whether rows count unequally in the fairness figures."""

    @property
    def is_declared(self) -> bool:
        return bool(self.strata.parts or self.weights)

    @property
    def sizes(self) -> np.ndarray:
        return _by_stratum(self.sample_counts)

    @property
    def pool_sizes(self) -> np.ndarray:
        return _by_stratum(self.pool_counts)

    @property
    def sums(self) -> list[np.ndarray]:
        """In each of the sample's own cells: the rows, or if weighted the sums of their weights and of the squares."""
        rows, *weighted = self.claims.sum(axis=1)
        return weighted if self.is_weighted else [rows]


def _by_stratum(counts: np.ndarray) -> np.ndarray:
    return counts.reshape(len(counts), -1).sum(axis=1)


def declared_design(
    inputs: AuditInputs, strata: Sequence[str], weights: str | None, executor: Executor
) -> Design:
    sample = load_rows(inputs.sample) if strata or weights else None
    if sample is None:
        claims = np.array([inputs.claimed_counts[None]] * 3, np.float64)
        return Design(Groups(()), None, inputs.sample_counts[None], inputs.pool_counts[None], claims)
    weights = weights and _own_name(weights, sample.column_names, "`weights`")
    given = _checked_weights(sample, weights) if weights else None
    names = [_own_name(name, sample.column_names, "`strata`") for name in strata]
    if inputs.cells.outcome.name in names:
        raise InputError("`strata`: rows that were chosen by their outcome are what an audit looks for")
    if (
        given is not None
        and not names
        and np.ptp(given) > 0
        and _even_shares(given, inputs.groups.of(sample)) is None
    ):
        names = inputs.groups.columns
    chosen = _strata(inputs, names, executor)
    codes = chosen.of(sample)
    own = _tally(chosen, inputs.cells, sample)
    baseline = _baseline_counts(inputs, chosen, executor)
    pool = baseline + own * (inputs.role == "reference")
    # The sample's own rows say nothing of the strata's sizes. One that a reference lacks counts as half a row.
    by_stratum = np.maximum(_by_stratum(baseline), 0.5) / np.maximum(_by_stratum(own), 1)
    implied = by_stratum[codes]
    used = implied if given is None else given

    cells = inputs.claimed_cells
    is_decided = np.all([~is_missing(sample[name].combine_chunks()) for name in cells.columns], axis=0)
    decided = sample.filter(is_decided)
    claims = np.array(
        [_tally(chosen, cells, decided, (used[is_decided] / used.mean()) ** power) for power in range(3)]
    )
    if decides_outcome(*((pool, own) if inputs.knows_decisions else (claims[0].astype(np.int64),) * 2)):
        raise _deciding_error(f"`strata`: the values of {listed(chosen.columns)}", cells)
    shares_kept = None if given is None else _even_shares(given, codes)
    if shares_kept is not None and _weights_decide(used[is_decided], codes[is_decided], cells, decided):
        raise _deciding_error(f"`weights`: the values of {weights!r}", cells)
    if inputs.knows_decisions:
        hidden = hidden_by_allocation(
            pool, _by_stratum(own), _by_stratum(baseline), inputs.role == "reference"
        )
    else:
        hidden = hidden_by_weights([(claims[0].T * by_stratum**power).T for power in range(3)])
    if hidden:
        raise _hiding_error(f"`strata`: the numbers of rows drawn by {listed(chosen.columns)}", hidden, cells)
    if weights and (hidden := hidden_by_weights(list(claims))):
        raise _hiding_error(f"`weights`: the unequal chances in {weights!r}", hidden, cells)
    declared, known = (np.bincount(codes, each) / each.sum() for each in (used, implied))
    is_off = inputs.role in ("population", "counts") and np.abs(declared - known).sum() > _WEIGHTS_MAY_MISS
    return Design(chosen, weights, own, pool, claims, shares_kept, is_off, bool(np.ptp(used) > 0))


def _weights_decide(weights: np.ndarray, strata: np.ndarray, cells: Cells, rows: pa.Table) -> bool:
    """Alone, or together with the strata."""
    own, size = cells.of(rows), math.prod(cells.shape)
    bands = weight_bands(weights, own // (size // cells.shape[0]))
    for classes in bands, np.unique(strata * (bands.max() + 1) + bands, return_inverse=True)[1]:
        counts = np.bincount(classes * size + own, minlength=(classes.max() + 1) * size).reshape(
            -1, *cells.shape
        )
        if decides_outcome(counts, counts):
            return True
    return False


def _deciding_error(culprit: str, cells: Cells) -> InputError:
    return InputError(
        f"{culprit} decide the outcome {cells.outcome.name!r}, or nearly. Rows that were chosen by their outcome are "
        "what an audit looks for, so audit the sample without this design"
    )


def _hiding_error(culprit: str, gap: HiddenGap, cells: Cells) -> InputError:
    high, low = (cells.group_names[group] for group in gap.groups)
    return InputError(
        f"{culprit} themselves hide most of the {gap.name} in the outcome {cells.outcome.name!r}. Between {high} and "
        f"{low} it is {gap.true:.1%}, and this design leaves {gap.shown:z.1%}. Choosing such a design is choosing the "
        "rates, so audit the sample without it"
    )


def with_equal_chances(
    inputs: AuditInputs, design: Design, rng: np.random.Generator
) -> tuple[AuditInputs, Design]:
    """Thin a sample whose weights vary within strata, so that it can be compared with equal-chance samples.

    Each row is kept with a chance in proportion to its weight, which undoes its unequal chance of being drawn.
    """
    if design.shares_kept is None:
        return inputs, design
    rows = load_rows(inputs.sample).filter(rng.random(inputs.sample.rows) < design.shares_kept)
    own = _tally(design.strata, inputs.cells, rows)
    pool = design.pool_counts + (own - design.sample_counts) * (inputs.role == "reference")
    sample = Selection.whole(table_like(inputs.baseline.table, rows))
    return (
        replace(inputs, sample=sample, sample_counts=own.sum(axis=0)),
        replace(design, sample_counts=own, pool_counts=pool, shares_kept=None),
    )


def _own_name(name: str, columns: Sequence[str], flag: str) -> str:
    return resolve(counterpart(name, columns) or name, columns, f"{flag}, in the sample")


def _checked_weights(sample: pa.Table, name: str) -> np.ndarray:
    column = sample[name].combine_chunks()
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    weights = numbers(column).astype(np.float64) if is_numeric else np.zeros(1)
    if not np.all((weights > 0) & (weights < np.inf)):
        raise InputError(f"`weights`: {name!r} must hold a finite number above 0 in every row of the sample")
    return weights / weights.max()


def _even_shares(weights: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
    """Each weight over the largest of its code. None if they are all the same."""
    largest = np.zeros(codes.max() + 1)
    np.maximum.at(largest, codes, weights)
    shares = weights / largest[codes]
    return shares if shares.min() < 1 - _SAME_WEIGHT else None


def _strata(inputs: AuditInputs, names: Sequence[str], executor: Executor) -> Groups:
    for name in names:
        resolve(name, inputs.baseline.table.names, f"`strata`, in the {NOUNS[inputs.role]}")
    if not names:
        return Groups(())
    own, theirs = (
        profile_columns(inputs.sample, names, executor.local()),
        profile_columns(inputs.baseline, names, executor),
    )
    return choose_groups(
        {name: merged_profile(own[name], theirs[name]) for name in names}, names, "`strata`", MAX_STRATA
    )


def _tally(
    strata: Groups, cells: Cells, rows: pa.Table | pa.RecordBatch, weights: np.ndarray | None = None
) -> np.ndarray:
    size = math.prod(cells.shape)
    counts = np.bincount(strata.of(rows) * size + cells.of(rows), weights, len(strata.names) * size)
    return counts.reshape(-1, *cells.shape)


def _tally_batch(strata: Groups, cells: Cells, start: int, batch: pa.RecordBatch) -> np.ndarray:
    return _tally(strata, cells, batch)


def _baseline_counts(inputs: AuditInputs, strata: Groups, executor: Executor) -> np.ndarray:
    cells = inputs.cells
    if inputs.role == "counts":
        rows = load_rows(inputs.baseline)
        counts = numbers(column_of(rows, resolve(COUNT, rows.column_names, "`counts`"), "number"))
        return _tally(strata, cells, rows, counts).astype(np.int64)
    columns = inputs.baseline.columns([*strata.columns, *cells.columns])
    return run(Rows(executor, columns), Fold("counting strata", partial(_tally_batch, strata, cells)))[0]
