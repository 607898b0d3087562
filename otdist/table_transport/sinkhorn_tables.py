"""The entropic transport plan between two tables, as users call it."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..arguments import as_names, number, one_of, whole
from ..errors import InputError
from ..execution.outputs import check_output, within
from ..files.location import PathOrUrl
from ..jobs.reading import read_options
from ..jobs.row_outputs import at_rows
from ..jobs.run import Run, running
from ..tables.names import listed
from ..transport.batches.minibatch import sinkhorn_minibatch
from ..transport.batches.result import MinibatchResult
from ..transport.geometry import KINDS
from ..transport.plan.result import MAX_MATCHES
from ..transport.sinkhorn.api import MAX_ITERATIONS
from ..transport.sinkhorn.problem import most_columns
from .movement import follow_rows
from .partnerless import find_partnerless
from .plan_rows import PlanRows, group_names
from .segments import Segment, Segments, count_segments
from .sides import SideChoices, Sides, column_cautions, read_sides
from .table_plan import TablePlan, figures_of_minibatches, figures_of_solution
from .weighted_tables import TableTransport, solve_tables

if TYPE_CHECKING:
    from distributed import Client

_BATCHES = 64


def sinkhorn_tables(
    a: Any,
    b: Any,
    *,
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    weight: str | None = None,
    by: Sequence[str] | str = (),
    id: Sequence[str] | str = (),
    own_units: bool = False,
    matches: int | None = None,
    divergence: bool = False,
    cost: str = "sqeuclidean",
    epsilon: float | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    relax: float | None = None,
    hold: str | None = None,
    mass: float | None = None,
    minibatch: int | None = None,
    batches: int | None = None,
    seed: int = 0,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    **reading: Any,
) -> TablePlan:
    """Find the entropic transport plan between two tables, and where its mass moves, as `otdist sinkhorn` does.

    Both tables are encoded alike, with numbers in the scales of `a`, and `sinkhorn` then solves for their points.

    Args:
        a, b: Tables: paths, URLs, globs or stores, or pandas, Polars, Arrow or Dask frames. Mass leaves `a`.
        features: The columns that the cost is measured on; by default all that are fit for it.
        exclude: Columns to leave out of the features.
        where: Conditions on the rows of both tables, such as "age >= 25".
        weight: The column of each row's mass; by default they are equal.
        by: Also solve one problem for each combination of these columns' values, at the same epsilon.
        id: Columns that name a row, to show beside the rows that found no partner.
        own_units: Do not scale numbers, as for coordinates.
        matches: Also find this many rows of `b` that each row of `a` sends most to.
        divergence: Also give the Sinkhorn divergence, which is 0 between a table and its copy.
        cost: "sqeuclidean", "euclidean", "l1" or "cosine".
        epsilon, tolerance, max_iterations, client, device: As for `sinkhorn`.
        relax: Let mass stay or grow, at this price in units of cost. Weights then keep their sum.
        hold: With `relax`, "a" still moves all of `a`, and "b" still fills all of `b`.
        mass: Move only this share of the mass.
        minibatch: Average over random batches of this size, for two huge tables. The cost is biased upward.
        batches: How many pairs of batches; 64 by default.
        seed: Draws the batches.
        out: A folder in which the workers write the per-row results, as the command's Zarr groups.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `cost`, whether it `converged`, and per-row results that are numbered as the tables' rows are.

    Examples:
        >>> before = {"age": [30, 60], "site": ["A", "B"]}
        >>> after = {"age": [61, 31], "site": ["B", "A"]}
        >>> sinkhorn_tables(before, after, matches=1).matches.rows[:].tolist()
        [[1], [0]]
    """
    choices = SideChoices(
        as_names(features), as_names(exclude), as_names(where), as_names(by), as_names(id), weight, own_units
    )
    options = {
        "cost": one_of("`cost`", cost, KINDS),
        "epsilon": None if epsilon is None else number("`epsilon`", epsilon, strictly=True),
        "tolerance": number("`tolerance`", tolerance, strictly=True),
        "max_iterations": whole("`max_iterations`", max_iterations),
        **_relaxation(relax, hold, mass),
    }
    is_relaxed = bool(relax or mass)
    matches = None if matches is None else whole("`matches`", matches, most=MAX_MATCHES)
    drawing = _drawing(minibatch, batches, seed)
    if minibatch and (matches or divergence):
        raise InputError(
            "`minibatch` finds no plan for the whole tables: leave out `matches` and `divergence`"
        )
    if is_relaxed and (minibatch or divergence):
        raise InputError("`minibatch` and `divergence` move all the mass: leave out `relax` and `mass`")
    if matches and choices.by:
        raise InputError("`matches` would cross the segments of `by`: match one at a time, with `where`")
    if minibatch and out is not None:
        raise InputError("`minibatch` gives nothing for each row: leave out `out`")
    for name in group_names(not minibatch, bool(matches), is_relaxed):
        check_output(within(out, name))

    with running(client, device) as run:
        sides = read_sides(a, b, choices, read_options(reading), run, cost, many_passes=not minibatch)
        _check_sizes(sides, bool(minibatch), divergence, matches)
        segments = run.stage(count_segments, sides, choices.by, run.executor) if choices.by else None
        options |= {"client": run.client, "device": device}
        if minibatch:
            estimate = run.stage(solve_minibatches, sides, drawing | options)
            run.warn(f"The cost is biased upward. {estimate.bias}")
            found = figures_of_minibatches(estimate)
        else:
            solution = run.stage(solve, sides, divergence, options)
            rows = PlanRows(solution.result, sides, run.executor, out)
            found = figures_of_solution(solution) | _read_plan(rows, matches, is_relaxed, cost, choices, run)
        options["epsilon"] = found["epsilon"]
        solved = run.stage(solve_segments, segments, divergence, options) if segments else []
        found["converged"] &= all(each.converged is not False for each in solved)
        run.warn(*_cautions(solved, sides))
        return TablePlan(
            **found,
            segments=solved,
            _given=(a, b),
            _sides=sides,
            _choices=choices,
            _cost_name=cost,
            warnings=run.warnings,
        )


def _relaxation(relax: float | None, hold: str | None, mass: float | None) -> dict[str, Any]:
    """The arguments of `sinkhorn` that let mass stay."""
    if relax is not None and mass is not None:
        raise InputError("Give `relax` or `mass`, not both")
    if hold is not None and relax is None:
        raise InputError("`hold` needs `relax`")
    if hold is not None:
        one_of("`hold`", hold, ("a", "b"))
    if relax is not None:
        price = number("`relax`", relax, strictly=True)
        return {"relax": tuple(None if side == hold else price for side in "ab")}
    if mass is not None and number("`mass`", mass, strictly=True) > 1:
        raise InputError(f"`mass` is a share, so it must be at most 1, not {mass!r}")
    return {} if mass is None else {"mass": mass}


def _drawing(minibatch: int | None, batches: int | None, seed: int) -> dict[str, Any]:
    """The arguments of `sinkhorn_minibatch` that draw the batches."""
    if batches is not None and minibatch is None:
        raise InputError("`batches` needs `minibatch`")
    return {
        "batch_size": None if minibatch is None else whole("`minibatch`", minibatch),
        "batches": _BATCHES if batches is None else whole("`batches`", batches, 2),
        "seed": whole("`seed`", seed, 0),
    }


def _check_sizes(sides: Sides, in_batches: bool, divergence: bool, matches: int | None) -> None:
    fewer, more = sorted(side.selection.rows for side in sides)
    most = most_columns(sides[0].points.width)
    if fewer > most and not in_batches:
        raise InputError(
            f"Both tables have over {most:,} rows: use `minibatch` or `where`, or pair their rows with "
            "otdist match (match_tables in Python)"
        )
    if more > most and divergence:
        raise InputError(f"`divergence` solves each table against itself, so its limit is {most:,} rows")
    if (matches or 0) > (rows := sides[1].selection.rows):
        raise InputError(f"`matches={matches}` is more than the {rows:,} rows of B")


def solve(sides: Sides, divergence: bool, options: dict[str, Any]) -> TableTransport:
    return solve_tables(*sides, divergence, **options)


def solve_segments(segments: Segments, divergence: bool, options: dict[str, Any]) -> list[Segment]:
    return segments.solve(divergence, **options)


def solve_minibatches(sides: Sides, options: dict[str, Any]) -> MinibatchResult:
    a, b = sides
    return sinkhorn_minibatch(a.points, b.points, a.weights, b.weights, **options)


def _read_plan(
    rows: PlanRows, matches: int | None, is_relaxed: bool, cost: str, choices: SideChoices, run: Run
) -> dict[str, Any]:
    """The fields of `TablePlan` that only a plan for the whole tables has."""
    result, sides, executor = rows.result, rows.sides, run.executor
    f, g = run.stage(rows.write_potentials)
    found: dict[str, Any] = {"f": f, "g": g}
    if matches:
        found["matches"] = run.stage(rows.write_matches, matches)
    read_moved_share = None
    if is_relaxed:
        found["unmatched"] = run.stage(rows.write_unmatched)
        found["_partnerless"] = run.stage(find_partnerless, result, sides, choices.ids, executor)
        read_moved_share = partial(at_rows, found["unmatched"].a_moved_share, executor)
        if found["_partnerless"][0].total == sides[0].selection.rows:
            run.warn("No row of A found a partner. Raise `relax` or `mass`.")
    read_f = partial(at_rows, f, executor)
    found["movement"] = run.stage(follow_rows, result, *sides, cost, read_f, executor, read_moved_share)
    return found


def _cautions(segments: list[Segment], sides: Sides) -> list[str]:
    found = []
    if names := [each.name for each in segments if each.converged is False]:
        found.append(f"These segments did not converge: {listed(names)}.")
    if names := [each.name for each in segments if each.cost is None]:
        found.append(f"These segments lack mass in one of the tables, and were not solved: {listed(names)}.")
    for label, side in zip("AB", sides, strict=True):
        if count := side.selection.incomplete:
            found.append(f"{count:,} rows of {label} have no {side.weight!r}, and were left out.")
    return found + column_cautions(sides)
