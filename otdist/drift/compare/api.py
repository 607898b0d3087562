"""Compare two tables, as users call it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...arguments import as_names, number, whole
from ...errors import InputError
from ...jobs.describing import describe_input
from ...jobs.reading import (
    options_for_each,
    paths_of,
    read_options,
    read_reference_table,
    read_shared_columns,
)
from ...jobs.run import Run, running
from ...tables.correspondence import check_kinds
from ...tables.names import resolve, simplified
from ...tables.opening import beside
from ...tables.readers.read_options import Purpose, ReadOptions
from ...tables.table import Table
from . import comparison
from .comparison import Drift
from .record import record_of
from .result import Comparison, Source
from .scheme import Choices, Scheme
from .stored import Reference, is_stored_reference, read_reference
from .summary import comparable, summarise_current, summarise_reference
from .wording import change_cautions, misreading_cautions

if TYPE_CHECKING:
    from distributed import Client

_OLD_REFERENCE = (
    "This stored reference gives findings about the schema only. Store it again to get the others."
)


def compare(
    reference: Any,
    current: Any,
    *,
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    by: Sequence[str] | str | None = (),
    where: Sequence[str] | str = (),
    id: Sequence[str] | str = (),
    fail_above: float | None = None,
    p: float = 1,
    slices: int | None = None,
    seed: int | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    **reading: Any,
) -> Comparison:
    """How far `current` has moved from `reference`, what has changed, and in which rows, as `otdist distance` says.

    The distance is `sliced_wasserstein` (Rabin et al., SSVM 2011), with the root. Numbers are measured in the
    reference's standard deviations, and categories are one-hot. A column that `current` lacks, or has with another
    type, is a finding, and counts as missing.

    Args:
        reference, current: Tables: paths, URLs, globs or stores, or pandas, Polars, Arrow or Dask frames.
            `reference` may also be the path of a stored reference, from `Comparison.save_reference`. That file fixes
            `features`, `exclude`, `by`, `where`, `slices` and `seed`.
        features: The columns to compare; by default all.
        exclude: Columns to leave out.
        by: Columns within whose combined values the distance is measured too. Findings do not need them.
        where: Conditions on the rows of both tables, such as "age >= 25".
        id: Columns that name a row, to show in `examples`.
        fail_above: A limit on the distance, beyond which `above_limit` is true. Nothing is raised.
        p: The order of the distance.
        slices: How many random directions; 128 by default.
        seed: Decides the directions, subsamples and permutations; 0 by default.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto".
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `distance` and its `p_value`, the ranked `findings` and `columns`, and each finding's `rows`.

    Examples:
        >>> price, weight = np.random.default_rng(0).normal(size=(2, 2000))
        >>> found = compare({"price": price, "weight": weight}, {"price": price + 1, "weight": weight})
        >>> found.findings[0].kind, found.findings[0].columns
        ('shift', ('price',))
    """
    p = number("p", p, 1)
    limit = None if fail_above is None else number("fail_above", fail_above)
    # Only the choices that the caller made, since a stored reference supplies the others.
    named = {"features": features, "exclude": exclude, "where": where, "by": by}
    chosen: dict[str, Any] = {name: names for name, value in named.items() if (names := as_names(value))}
    if slices is not None:
        chosen["slices"] = whole("slices", slices, 2, 1024)
    if seed is not None:
        chosen["seed"] = whole("seed", seed, 0)
    if is_stored_reference(current):
        raise InputError("A stored reference can only be the first of the two tables")
    is_stored = is_stored_reference(reference)
    options = options_for_each(read_options(reading), [current] if is_stored else [reference, current])
    ids = as_names(id)
    paths = (
        [each.url for each in reference.locations] if isinstance(reference, Table) else paths_of(reference)
    )

    with running(client, device) as run:
        if is_stored:
            before = run.stage(open_stored_reference, reference, chosen)
        else:
            before = _summarised_reference(reference, current, Choices(**chosen), options[0], run)
        scheme = before.scheme
        opened = run.stage(read_current_table, current, before, ids, options[-1], run)
        table, changes = comparable(scheme, opened)
        id_columns = [resolve(name, table.names, "`id`") for name in ids]
        selection, now = run.stage(summarise_current, table, scheme, run.executor)
        drift = run.stage(comparison.compare, scheme, before.summary, now, p, changes)
        assert now.sketch
        record = record_of(before, current, selection, drift, p)
        run.warn(*misreading_cautions(record), *[_OLD_REFERENCE] * (before.summary.sketch is None))
        breach = None if table is opened else _schema_breach(scheme, opened, drift)
        return Comparison(
            drift.distance.value,
            drift.p_value,
            drift.findings,
            drift.columns,
            drift.segments,
            drift.noise_floor.scaled if drift.noise_floor else None,
            drift.distance.standard_error,
            drift.error_estimate,
            drift.distance.error_bound,
            limit is not None and drift.distance.value > limit,
            breach is not None,
            Source(
                scheme, selection, now.sketch, run, before, paths, id_columns, drift.direction, limit, breach
            ),
            record,
            # Changes are what the caller asked about, so they are listed here without being raised as warnings.
            warnings=(*run.warnings, *change_cautions(record)),
        )


def _summarised_reference(
    given: Any, current: Any, choices: Choices, options: ReadOptions, run: Run
) -> Reference:
    purpose = beside(current, Purpose(reads_unused=False, where=choices.where))
    named = {"features": choices.features, "exclude": choices.exclude, "by": choices.by}
    table = run.stage(read_reference_table, given, named, choices.where, options, run, purpose)
    selection, scheme, summary = run.stage(summarise_reference, table, choices, run.executor)
    return Reference(scheme, summary, describe_input(given, selection), purpose.for_reference(table.reading))


def open_stored_reference(path: Any, chosen: dict[str, Any]) -> Reference:
    """Refuses a choice that disagrees with the one that the file was made with."""
    reference = read_reference(path)
    for name, given in chosen.items():
        stored = getattr(reference.scheme.choices, name)
        if _meaning(name, given) != _meaning(name, stored):
            shown = ", ".join(stored) if isinstance(stored, tuple) else stored
            made = f"without `{name}`" if shown in ("", None) else f"with `{name}` {shown}"
            raise InputError(
                f"The stored reference was made {made}. Leave `{name}` out, or store the reference again"
            )
    return reference


def _meaning(name: str, value: Any) -> Any:
    if name in ("features", "exclude", "by"):
        return set(map(simplified, value))
    return set(value) if name == "where" else value


def read_current_table(
    given: Any, reference: Reference, ids: Sequence[str], options: ReadOptions, run: Run
) -> Table:
    scheme = reference.scheme
    where = scheme.choices.where
    needed = [*(each.name for each in scheme.needed), *ids]
    return read_shared_columns(given, needed, where, options, run, reference.purpose)


def _schema_breach(scheme: Scheme, table: Table, drift: Drift) -> str:
    """Which of the reference's columns the table lacks or has with another type, and what to do about it."""
    try:
        check_kinds(scheme.needed, table.columns)
    except InputError as error:
        return str(error)
    # A vector whose length has changed is still of the same kind.
    return drift.findings[0].sentence.removesuffix(".")
