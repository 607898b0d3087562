"""The audit, as users call it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...arguments import as_names, whole
from ...errors import InputError
from ...execution.executor import Executor
from ...jobs.reading import read_options
from ...jobs.run import running
from ...tables.distributions import Distribution, distributions_of
from ...tables.selection.rows import load_rows
from ..sampling.gaps import MIN_GROUP
from .arguments import check_held
from .describing import cautions, describe
from .design import declared_design
from .examination import checked_level, examine, fresh_seed
from .inputs import AuditChoices, AuditInputs, prepare_inputs
from .reading import read_tables
from .result import AuditResult
from .stress import MOST_SIZES, check_can_stress, stress_test
from .wording import reasons

if TYPE_CHECKING:
    from distributed import Client

_COLUMNS_DRAWN = 9


def audit(
    sample: Any,
    population: Any = None,
    *,
    reference: Any = None,
    counts: Any = None,
    sensitive: str | Sequence[str],
    outcome: str,
    positive: Any = (),
    label: str | None = None,
    label_positive: Any = (),
    features: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    strata: str | Sequence[str] = (),
    weights: str | None = None,
    min_group: int = MIN_GROUP,
    reference_group: Any = None,
    level: float = 0.05,
    stress: bool | Sequence[int] = False,
    stress_sizes: Sequence[int] = (),
    seed: int | None = None,
    client: "Client | None" = None,
    **reading: Any,
) -> AuditResult:
    """Test whether `sample` could have been drawn at random, without replacement, as `otdist audit` does.

    Each table is paths, URLs, globs or a store, or a pandas, Polars, Arrow or Dask frame. Give at most one of
    `population`, `reference` and `counts`. With none, only rates that are too equal can be found. The rigging that it
    looks for is that of Fukuchi, Hara and Maehara (AAAI 2020).

    Args:
        sample: The published rows, with their decisions.
        population: The rows that the sample is said to come from, with or without their decisions.
        reference: An independent random sample of them, with or without decisions.
        counts: The population's rows by cell: the sensitive columns, perhaps the outcome and label, and `count`.
        sensitive, outcome, label: The columns of groups, decisions and true labels.
        positive, label_positive: The values that count as positive, unless they are 1, yes or true.
        features, exclude: Test only these columns; ignore these columns.
        where: Conditions, such as "age >= 25", that choose the rows of both tables.
        strata: The columns within whose values the sample is said to have been drawn. Strata or weights that decide
            the outcome, or that themselves hide most of a gap, are refused.
        weights: The sample's column of survey weights, each one over the row's chance of being drawn.
        min_group: The rows that a group needs in the sample to count among `large_groups`.
        reference_group: The group whose rate the others' are set against; by default the largest.
        level: The most that an honest sample's chance of "detected" may be.
        stress: Also find how much a rigged sample could hide: True, or the sample sizes to try.
        stress_sizes: With `stress=True`, the sizes to try; by default from half to eight times the sample's.
        seed: Random by default, so that no sample can be fitted to the tests. The result records it.
        client: A Dask client, for the passes over a large population.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `verdict` and its `p_value`, every test, and the sample's fairness figures with their intervals.

    Examples:
        >>> sample = {"group": list("abcd") * 250, "hired": [0] * 600 + [1] * 400}
        >>> found = audit(sample, sensitive="group", outcome="hired", seed=0)
        >>> found.verdict, found.tests[0].family
        ('detected', 'equality')
    """
    held = {"population": population, "reference": reference, "counts": counts}
    sizes = [] if isinstance(stress, bool) else _sizes("`stress`", stress)
    is_stressed = stress is True or bool(sizes)
    more_sizes = _sizes("`stress_sizes`", stress_sizes)
    role = check_held(held | {"features": features, "stress_sizes": more_sizes}, is_stressed)
    if sizes and more_sizes:
        raise InputError("`stress` already lists the sizes: leave out `stress_sizes`")
    level, min_group = checked_level(level), whole("`min_group`", min_group)
    seed = fresh_seed() if seed is None else whole("`seed`", seed, 0)
    if not as_names(sensitive):
        raise InputError("`sensitive` must name a column")
    choices = AuditChoices(
        as_names(sensitive),
        str(outcome),
        as_names(positive),
        _as_name(label),
        as_names(label_positive),
        as_names(features),
        as_names(exclude),
        as_names(where),
    )
    given = sample, held.get(role, sample)
    options = read_options(reading)
    with running(client) as run:
        tables = run.stage(read_tables, *given, role, choices, options, run)
        executor = run.executor
        inputs = run.stage(prepare_inputs, *tables, role, choices, executor)
        if is_stressed:
            check_can_stress(inputs)
        design = run.stage(declared_design, inputs, as_names(strata), _as_name(weights), executor)
        found = run.stage(
            examine, inputs, design, level, seed, executor, min_group, _as_name(reference_group)
        )
        if is_stressed:
            found = replace(
                found, stress=run.stage(stress_test, inputs, sizes or more_sizes, level, seed, executor)
            )
        distributions = run.stage(compare_columns, inputs, found, executor)
        run.warn(*cautions(inputs, design, found))
        return replace(
            found,
            evidence=tuple(reasons(inputs, design, found)),
            distributions=distributions,
            _record=describe(given, inputs, design, found, tables[0]),
            warnings=run.warnings,
        )


def compare_columns(
    inputs: AuditInputs, found: AuditResult, executor: Executor
) -> tuple[tuple[Distribution, Distribution], ...]:
    """The distribution in both tables of the columns that differ by more than chance."""
    tested = dict.fromkeys(
        test.name for test in found.tests if test.family == "columns" and test.p_value <= found.level
    )
    if not (names := [name for name in tested if inputs.profile[name].can_be_binned][:_COLUMNS_DRAWN]):
        return ()
    rows = load_rows(inputs.sample)
    overall = distributions_of(inputs.baseline, inputs.profile, names, executor)
    return tuple((each, each.of(rows)) for each in overall.values())


def _sizes(argument: str, given: Any) -> list[int]:
    sizes = [
        whole(f"A size in {argument}", size) for size in (given if isinstance(given, Iterable) else [given])
    ]
    if len(sizes) > MOST_SIZES:
        raise InputError(f"{argument} takes at most {MOST_SIZES} sizes")
    return sizes


def _as_name(given: Any) -> str | None:
    return None if given is None else str(given)
