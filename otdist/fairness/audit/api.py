"""The audit, as users call it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...arguments import refuse_unused, whole
from ...errors import InputError
from ...execution.executor import Executor
from ...tables.opening import beside, open_table
from ...tables.readers.read_options import Purpose
from ..sampling.gaps import MIN_GROUP
from .design import declared_design
from .examination import AuditResult, checked_level, examine, fresh_seed
from .inputs import AuditChoices, Role, prepare_inputs
from .stress import MOST_SIZES, check_can_stress, stress_test

if TYPE_CHECKING:
    from distributed import Client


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
    seed: int | None = None,
    client: "Client | None" = None,
) -> AuditResult:
    """Test whether `sample` could have been drawn at random, without replacement.

    Each table is a data frame, an Arrow table, a dictionary of columns, a store, or the path of whatever
    `ingest` takes. Give at most one of `population`, `reference` and `counts`. With none, only rates that are too
    equal can be found. The rigging that it looks for is that of Fukuchi, Hara and Maehara (AAAI 2020).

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
            the outcome are refused.
        weights: The sample's column of survey weights, each one over the row's chance of being drawn.
        min_group: The rows that a group needs in the sample to count among `large_groups`.
        reference_group: The group whose rate the others' are set against; by default the largest.
        level: The most that an honest sample's chance of "detected" may be.
        stress: Also find how much a rigged sample could hide: True, or the sample sizes to try.
        seed: Random by default, so that no sample can be fitted to the tests. The result records it.
        client: A Dask client, for the passes over a large population.

    Returns:
        The `verdict` and its `p_value`, every test, and the sample's fairness figures with their intervals.

    Examples:
        >>> sample = {"group": list("abcd") * 250, "hired": [0] * 600 + [1] * 400}
        >>> found = audit(sample, sensitive="group", outcome="hired", seed=0)
        >>> found.verdict, found.tests[0].family
        ('detected', 'equality')
    """
    given: dict[Role, Any] = {"population": population, "reference": reference, "counts": counts}
    roles = [role for role, table in given.items() if table is not None] or ["alone"]
    if len(roles) > 1:
        raise InputError("give at most one of population, reference and counts")
    if population is None and reference is None:
        refuse_unused("there are no rows to compare the sample's with", features=features is not None)
    level = checked_level(level)
    seed = fresh_seed() if seed is None else whole("seed", seed, 0)
    sizes = [] if isinstance(stress, bool) else [whole("a size in stress", size) for size in stress]
    if len(sizes) > MOST_SIZES:
        raise InputError(f"stress takes at most {MOST_SIZES} sizes")
    choices = AuditChoices(
        _words(sensitive),
        str(outcome),
        _words(positive),
        None if label is None else str(label),
        _words(label_positive),
        _words(() if features is None else features),
        _words(exclude),
        _words(where),
    )
    executor = Executor(client)
    stressed = stress is True or bool(sizes)
    min_group = whole("min_group", min_group)
    baseline = given.get(roles[0], sample)
    purpose = Purpose(tuple(choices.exclude))
    inputs = prepare_inputs(
        open_table(sample, executor.local(), beside(baseline, purpose)),
        open_table(baseline, executor, beside(sample, replace(purpose, where=tuple(choices.where)))),
        roles[0],
        choices,
        executor,
    )
    if stressed:
        check_can_stress(inputs)
    design = declared_design(inputs, _words(strata), None if weights is None else str(weights), executor)
    group = None if reference_group is None else str(reference_group)
    result = examine(inputs, design, level, seed, executor, min_group, group)
    return replace(result, stress=stress_test(inputs, sizes, level, seed, executor)) if stressed else result


def _words(given: Any) -> list[str]:
    return [str(each) for each in (given if isinstance(given, list | tuple | set) else [given])]
