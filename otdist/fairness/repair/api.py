"""Repair a table, as users call it."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from ...arguments import as_names, refuse_unused, whole
from ...errors import InputError
from ...execution.executor import Executor
from ...files.location import PathOrUrl
from ...jobs.reading import read_options, read_table, require_columns
from ...jobs.run import running
from ...tables.selection.groups import Groups, choose_groups
from ...tables.surveys import FeatureChoice, Survey, select_rows, survey_table
from ...tables.table import Table
from .fitted import FittedRepair, fit_for, load_repair, require_names, survey_new_rows
from .fitting import fit_repair
from .measuring import repair_table
from .result import TableRepair, cautions, describe

if TYPE_CHECKING:
    from distributed import Client


def repair(
    table: Any,
    *,
    sensitive: Sequence[str] | str = (),
    amount: float = 1.0,
    outcome: Sequence[str] | str = (),
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    apply: FittedRepair | PathOrUrl | None = None,
    seed: int = 0,
    client: "Client | None" = None,
    **reading: Any,
) -> TableRepair:
    """Move each group's numbers toward the groups' barycentre, as `otdist repair` does.

    The repaired numbers show less of the group, and every row stays a possible row: it keeps the sums, orders and
    other rules that the table's rows keep. The rows are labelled as repaired.

    Args:
        table: A path, URL, glob or store, a table in a lake or a database, a frame or an Arrow stream.
        sensitive: The columns whose values make the groups. Needed unless `apply` is given.
        amount: How far to move, from 0 for not at all to 1 for all the way.
        outcome: Decisions or labels, which stay as they are.
        features: The columns to repair; by default all the numbers that are not codes or copies of words.
        exclude: Columns to leave as they are.
        where: Conditions on the rows, such as "age >= 25". Other rows are left out.
        apply: An earlier result's `fitted`, or the path of a saved one, to use instead of fitting a new repair.
        seed: Decides how ties part and how values are rounded.
        client: A Dask client, to work on its cluster.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The repaired `rows`, and the means to `transform` new rows and to `save` the repair.

    Examples:
        >>> import numpy as np
        >>> pay = np.linspace(90, 110, 500)
        >>> staff = {"sex": ["F"] * 500 + ["M"] * 500, "pay": np.r_[pay, pay + 40]}
        >>> later = repair(staff, sensitive="sex").transform({"sex": ["F", "M"], "pay": [100, 140]})
        >>> [round(each) for each in later["pay"].to_pylist()]
        [120, 120]
    """
    if isinstance(amount, bool) or not isinstance(amount, Real) or not 0 <= float(amount) <= 1:
        raise InputError(f"`amount` must be a number from 0 to 1, not {amount!r}")
    seed, where, options = whole("seed", seed, 0), as_names(where), read_options(reading)
    given = {"features": features, "exclude": exclude, "sensitive": sensitive, "outcome": outcome}
    named = {role: as_names(names) for role, names in given.items()}
    if apply is not None:
        settled = {**named, "amount": amount != 1, "seed": seed}
        refuse_unused(
            "`apply` repeats a repair as it was fitted",
            **{f"`{name}`": bool(each) for name, each in settled.items()},
        )
    elif not named["sensitive"]:
        raise InputError("Name the columns that make the groups in `sensitive`, or a saved repair in `apply`")

    with running(client) as run:
        if apply is None:
            opened = run.stage(read_table, table, options, run, partial(_check_names, named))
            columns = require_columns(named, opened.names)
            survey, groups = run.stage(survey_rows, opened, columns, where, run.executor)
            fit, judged = run.stage(
                fit_repair, survey, groups, columns["features"], float(amount), seed, run.executor
            )
            selection, fitted = survey.selection, FittedRepair(fit, opened.locations)
        else:
            fitted = _fitted(apply)
            opened = run.stage(read_table, table, options, run, partial(require_names, fitted._fit))
            fit = fit_for(fitted._fit, opened)
            selection = run.stage(select_rows, opened, where, run.executor)
            judged = run.stage(survey_new_rows, selection, fit, run.executor)
        measured = run.stage(repair_table, selection, fit, judged, run.scratch("repaired.zarr"), run.executor)
        figures = describe(table, selection, fit, measured) | {"applied": apply is not None}
        run.warn(*cautions(figures))
        return TableRepair(
            fitted, figures, selection, fit.repairer, measured.values, run, warnings=run.warnings
        )


def _fitted(given: Any) -> FittedRepair:
    if isinstance(given, str | os.PathLike):
        return load_repair(given)
    if not isinstance(fitted := getattr(given, "fitted", given), FittedRepair):
        raise InputError(
            f"`apply` must be a repair, or the path of a saved one, not a {type(given).__name__}"
        )
    return fitted


def _check_names(named: Mapping[str, Sequence[str]], columns: Sequence[str]) -> None:
    """Returns no list of columns to read, since the repaired rows have them all."""
    require_columns(named, columns)


def survey_rows(
    table: Table, named: Mapping[str, Sequence[str]], where: Sequence[str], executor: Executor
) -> tuple[Survey, Groups]:
    if clash := set(named["features"]) & set(named["sensitive"]):
        raise InputError(f"Column {min(clash)!r} makes the groups, so leave it out of `features`")
    # A copy of a column would give the group away as well as the column did.
    choice = FeatureChoice(
        named["features"] or None,
        [*named["exclude"], *named["sensitive"]],
        named["outcome"],
        for_comparing=True,
    )
    survey = survey_table(table, executor, choice, where, also=named["sensitive"])
    return survey, choose_groups(survey.profile, named["sensitive"])
