"""Pair the rows of two tables, as users call it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .. import progress
from ..arguments import as_names, number, one_of, refuse_unused, whole
from ..errors import InputError
from ..jobs.describing import in_segments
from ..jobs.reading import read_options
from ..jobs.run import Run, running
from ..tables.names import listed
from ..transport.matching.api import checked_limits
from .balance import Balance
from .calipers import calipers_of, check_calipers
from .mahalanobis import fit_whitening
from .matched import TableMatching
from .matching import Group, Pairing, groups_of
from .outcomes import Outcome
from .segments import count_segments
from .sides import SideChoices, Sides, by_columns, column_cautions, read_sides, without_markers

if TYPE_CHECKING:
    from distributed import Client

METRICS = "euclidean", "mahalanobis"
_MOST_PARTNERS = 100


def match_tables(
    a: Any,
    b: Any,
    *,
    one_to_one: bool = False,
    ratio: int | None = None,
    caliper: Mapping[str, float] | Sequence[str] | str = (),
    metric: str = "euclidean",
    by: Sequence[str] | str = (),
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    weight: str | None = None,
    id: Sequence[str] | str = (),
    own_units: bool = False,
    tolerance: float | None = None,
    rounds: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
    **reading: Any,
) -> TableMatching:
    """Pair the rows of two tables so that partners lie close, as `otdist match` does.

    Both tables are encoded alike, with numbers in the scales of `a`, and their points are then paired by `match`.

    Args:
        a, b: Tables: paths, URLs, globs or stores, or pandas, Polars, Arrow or Dask frames.
        one_to_one: Give each row of the smaller table its own partner, and leave the rest unmatched.
        ratio: Give each row of `a` so many partners of its own in `b`. Too few are shared out evenly.
        caliper: How far apart partners may lie in a column, in its own units or in days: `{"age": 5}` or "age=5". Whole
            rows are then matched, and as many as can be.
        metric: "euclidean" between the encoded rows, or "mahalanobis", which also allows for correlations.
        by: Columns in all of which partners must agree.
        features: The columns that distances are measured on; by default all that are fit for it.
        exclude: Columns to leave out of the features.
        where: Conditions on the rows of both tables, such as "age >= 25".
        weight: The column of each row's mass; by default they are equal.
        id: Columns that name a row, to show in `pairs`.
        own_units: Do not scale numbers, as for coordinates.
        tolerance, rounds, time_limit, seed, client, device: As for `match`.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `pairs`, their mean squared distance as `cost`, a `lower_bound` on the best cost, and the `balance`.

    Examples:
        >>> cases = {"age": [30, 60], "site": ["A", "B"]}
        >>> controls = {"age": [59, 31, 30, 45], "site": ["B", "A", "B", "A"]}
        >>> match_tables(cases, controls, one_to_one=True, by="site").pairs["b_row"].to_pylist()
        [1, 0]
    """
    calipers = calipers_of(caliper)
    ratio = None if ratio is None else whole("ratio", ratio, 1, _MOST_PARTNERS)
    pairing = Pairing(
        one_to_one, ratio, calipers, None, *checked_limits(tolerance, rounds), whole("seed", seed, 0), device
    )
    _check_options(pairing, weight, own_units, one_of("metric", metric, METRICS))
    time_limit = None if time_limit is None else number("time_limit", time_limit, strictly=True)
    choices = SideChoices(
        as_names(features),
        as_names(exclude),
        as_names(where),
        as_names(by),
        as_names(id),
        weight,
        own_units,
        tuple(calipers),
    )
    with running(client, device) as run:
        sides = without_markers(read_sides(a, b, choices, read_options(reading), run), choices.features)
        check_calipers(sides, calipers)
        if metric == "mahalanobis":
            pairing = replace(pairing, whitening=run.stage(fit_whitening, sides, run.executor))
        groups, alone = _groups(sides, choices, run) if choices.by else ([Group(None, sides, 1.0)], {})
        outcomes = run.stage(match_rows, groups, pairing, time_limit, run)
        if calipers:
            _check_pairs(outcomes, run)
        balance = run.stage(measure_balance, sides, groups, outcomes, pairing, run)
        run.warn(*column_cautions(sides))
        return TableMatching(
            (a, b), sides, choices, groups, outcomes, alone, pairing, balance, run, warnings=run.warnings
        )


def _check_options(pairing: Pairing, weight: str | None, own_units: bool, metric: str) -> None:
    if pairing.takes_whole_rows and weight:
        option = "ratio" if pairing.ratio else "caliper" if pairing.calipers else "one_to_one"
        raise InputError(f"`{option}` matches whole rows, so leave out `weight`")
    has_several = (pairing.ratio or 1) > 1
    refuse_unused(
        "`ratio` gives a row several partners", **{"`one_to_one`": has_several and pairing.one_to_one}
    )
    refuse_unused(
        "With a `ratio` or a `caliper`, the matching is always proved",
        **{"`rounds`": pairing.rounds is not None and bool(has_several or pairing.calipers)},
    )
    refuse_unused(
        "The Mahalanobis `metric` has no units", **{"`own_units`": own_units and metric == "mahalanobis"}
    )


def _groups(sides: Sides, choices: SideChoices, run: Run) -> tuple[list[Group], dict[str, list[int]]]:
    groups, alone = groups_of(run.stage(count_segments, sides, choices.by, run.executor))
    if not groups:
        raise InputError(f"`by`: no row of A agrees with a row of B in {listed(choices.by)}")
    if alone:
        rows = in_segments(by_columns(sides[0], choices), list(alone))
        run.warn(f"Only one table has rows {rows}. They stay unmatched.")
    return groups, alone


def _check_pairs(outcomes: list[Outcome], run: Run) -> None:
    """Under calipers, there may be none or too few."""
    was_cut_short = any(each.may_lack_pairs for each in outcomes)
    if not any(each.pairs for each in outcomes):
        raise InputError(
            "`time_limit`: it ran out before any pair within the calipers was found"
            if was_cut_short
            else "`caliper`: no row of A lies that near a row of B. Widths are in the columns' own units"
        )
    if was_cut_short:
        run.warn("The time ran out early, so many more rows may have a partner within the calipers.")


def match_rows(groups: list[Group], pairing: Pairing, time_limit: float | None, run: Run) -> list[Outcome]:
    """Each group has a share of the time that is left, by its size."""
    sizes = np.array([sum(each.selection.rows for each in group.tables) for group in groups])
    started = time.monotonic()
    outcomes = []
    for at, group in enumerate(groups):
        limit = (
            time_limit and max(1e-6, time_limit + started - time.monotonic()) * sizes[at] / sizes[at:].sum()
        )
        outcomes.append(pairing.match(group, limit, run.scratch(f"pairs-{at}"), run))
    return outcomes


def measure_balance(
    sides: Sides, groups: list[Group], outcomes: list[Outcome], pairing: Pairing, run: Run
) -> pa.Table:
    balance = Balance(sides, list(pairing.calipers), run.executor)
    if groups[0].name is None and not outcomes[0].matched:
        return balance.table(balance.before)
    # In both tables, a group weighs as much as its matched rows of A.
    masses = [
        len(own.matched[0].positions) if own.matched else group.mass
        for group, own in zip(groups, outcomes, strict=True)
    ]
    with progress.listening(progress.silent):
        after = [
            sum(
                mass * balance.sums(group.tables[side], own.matched and own.matched[side])
                for mass, group, own in zip(masses, groups, outcomes, strict=True)
            )
            for side in range(2)
        ]
    return balance.table(list(map(np.asarray, after)))
