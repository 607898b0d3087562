"""Pair the rows of two tables, as users call it."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import as_names, number, whole
from ..errors import InputError
from ..jobs.describing import in_segments
from ..jobs.reading import read_options
from ..jobs.run import Run, running
from ..tables.names import listed
from ..transport.matching.result import Matching
from .matched import TableMatching
from .matching import Group, groups_of
from .segments import count_segments
from .sides import SideChoices, by_columns, column_cautions, read_sides

if TYPE_CHECKING:
    from distributed import Client


def match_tables(
    a: Any,
    b: Any,
    *,
    one_to_one: bool = False,
    by: Sequence[str] | str = (),
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    weight: str | None = None,
    id: Sequence[str] | str = (),
    own_units: bool = False,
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
        by: Columns in all of which partners must agree.
        features: The columns that distances are measured on; by default all that are fit for it.
        exclude: Columns to leave out of the features.
        where: Conditions on the rows of both tables, such as "age >= 25".
        weight: The column of each row's mass; by default they are equal.
        id: Columns that name a row, to show in `pairs`.
        own_units: Do not scale numbers, as for coordinates.
        rounds, time_limit, seed, client, device: As for `match`.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `pairs`, their mean squared distance as `cost`, and a `lower_bound` on the best cost.

    Examples:
        >>> cases = {"age": [30, 60], "site": ["A", "B"]}
        >>> controls = {"age": [59, 31, 30, 45], "site": ["B", "A", "B", "A"]}
        >>> match_tables(cases, controls, one_to_one=True, by="site").pairs["b_row"].to_pylist()
        [1, 0]
    """
    if one_to_one and weight:
        raise InputError("`one_to_one` matches whole rows, so leave out `weight`")
    time_limit = None if time_limit is None else number("time_limit", time_limit, strictly=True)
    rounds = None if rounds is None else whole("rounds", rounds, 0)
    options = {"one_to_one": one_to_one, "rounds": rounds, "seed": whole("seed", seed, 0), "device": device}
    choices = SideChoices(
        as_names(features), as_names(exclude), as_names(where), as_names(by), as_names(id), weight, own_units
    )
    with running(client, device) as run:
        sides = read_sides(a, b, choices, read_options(reading), run)
        groups = [Group(None, sides, 1.0)]
        alone: dict[str, list[int]] = {}
        if choices.by:
            groups, alone = groups_of(run.stage(count_segments, sides, choices.by, run.executor))
            if not groups:
                raise InputError(f"`by`: no row of A agrees with a row of B in {listed(choices.by)}")
        if alone:
            rows = in_segments(by_columns(sides[0], choices), list(alone))
            run.warn(f"Only one table has rows {rows}. They stay unmatched.")
        matchings = run.stage(match_rows, groups, options, time_limit, run)
        run.warn(*column_cautions(sides))
        return TableMatching(
            (a, b), sides, choices, groups, matchings, alone, one_to_one, run, warnings=run.warnings
        )


def match_rows(
    groups: list[Group], options: dict[str, Any], time_limit: float | None, run: Run
) -> list[Matching]:
    """Each group has a share of the time that is left, by its size."""
    sizes = np.array([sum(each.selection.rows for each in group.tables) for group in groups])
    started = time.monotonic()
    matchings = []
    for at, group in enumerate(groups):
        limit = (
            time_limit and max(1e-6, time_limit + started - time.monotonic()) * sizes[at] / sizes[at:].sum()
        )
        scratch = run.scratch(f"pairs-{at}")
        matchings.append(group.match(**options, time_limit=limit, scratch=scratch, client=run.client))
    return matchings
