"""Commit to a population, and check an honest sample of it, as users call them."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from ...arguments import as_names, whole
from ...jobs.reading import read_options
from ...jobs.run import running
from .arguments import checked_fingerprint, checked_seed
from .commitment import Commitment, draw_rows, read_population
from .differences import compare_rows, read_sample
from .results import Fingerprint, Verification

if TYPE_CHECKING:
    from distributed import Client


def fingerprint(
    table: Any, *, where: Sequence[str] | str = (), client: "Client | None" = None, **reading: Any
) -> Fingerprint:
    """Commit to a population before an auditor names the seed of its honest sample, as `otdist fingerprint` does.

    The fingerprint depends on the column names, the values and the order of the rows, and not on the file's format.

    Args:
        table: Paths, URLs, globs or a store, or a pandas, Polars, Arrow or Dask frame.
        where: Conditions that choose the population's rows, such as "age >= 25".
        client: A Dask client. Without one, the work runs on threads, with the same result.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `fingerprint` to send to the auditor, and the number of `rows` that it covers.

    Examples:
        >>> committed = fingerprint({"age": [19, 30, 60]}, where="age >= 25")
        >>> committed.rows, committed.fingerprint == fingerprint({"age": [30, 60]}).fingerprint
        (2, True)
    """
    with running(client) as run:
        population = read_population(table, as_names(where), read_options(reading), run)
        rows = population.selection.rows
        return Fingerprint(population.fingerprint, rows, population.describe(table), warnings=run.warnings)


def verify(
    table: Any,
    *,
    sample: Any,
    seed: str | int,
    size: int,
    fingerprint: str | None = None,
    where: Sequence[str] | str = (),
    client: "Client | None" = None,
    **reading: Any,
) -> Verification:
    """Check that `sample` is the honest sample that a population, a seed and a size fix, as `otdist verify` does.

    It must hold each drawn row once, unchanged, and nothing else. The order of its rows and columns does not count.

    Args:
        table: The population: paths, URLs, globs or a store, or a pandas, Polars, Arrow or Dask frame.
        sample: One Parquet or CSV file, or a frame, with the column `otdist_row`.
        seed, size: As the auditor named them. They are never read from the sample, whose maker could choose them.
        fingerprint: The one that the owner gave before the seed was named. Any other population is refused.
        where: The conditions that the fingerprint was taken with.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        reading: How to read the population's files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        Whether it is `verified`, and otherwise the `differences`.

    Examples:
        >>> table = {"age": range(20, 70)}
        >>> agreed = {"seed": "5f0c9e2ab1d4773e", "size": 5, "fingerprint": fingerprint(table).fingerprint}
        >>> rows = sample(table, honest=True, **agreed).rows
        >>> verify(table, sample=rows, **agreed).verified, verify(table, sample=rows[1:], **agreed).verified
        (True, False)
    """
    text, size, expected = checked_seed(seed), whole("`size`", size), checked_fingerprint(fingerprint)
    options = read_options(reading)
    with running(client) as run:
        handed_over = run.stage(read_sample, sample)

        @cache
        def differences_from(population: Commitment) -> tuple[str, ...]:
            drawn = run.stage(draw_rows, population, text, size, run.executor)
            return tuple(run.stage(compare_rows, handed_over, drawn))

        population = read_population(
            table,
            as_names(where),
            options,
            run,
            expected,
            explains_sample=lambda each: not differences_from(each),
        )
        differences = differences_from(population)
        if not expected:
            run.warn(
                "Without `fingerprint`, nothing shows that the table is as it was before the seed was named."
            )
        described = population.describe(table)
        return Verification(
            not differences, differences, population.fingerprint, text, size, described, warnings=run.warnings
        )
