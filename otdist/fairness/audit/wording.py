"""The audit's evidence and its limits, in plain words."""

import numpy as np

from ...jobs.wording import figure
from ...tables.names import listed
from .design import Design
from .families import EQUALITY, AuditTest
from .inputs import AuditInputs
from .membership import Membership
from .result import AuditResult

_MOST_COLUMNS_NAMED = 5
_FAMILIES = {
    "rows": "Rows that no draw could give",
    "gap": "The gap between groups",
    EQUALITY: "Rates that are too equal",
    "counts": "Rows in each cell",
    "columns": "Each column, overall and by group",
    "distances": "Sliced and tree-sliced distance",
}


def baseline_description(inputs: AuditInputs) -> str:
    descriptions = {
        "population": ("the population with its decisions", "the population's features only"),
        "reference": ("a reference sample with its decisions", "a reference sample's features only"),
        "counts": ("counts by group and decision", "counts by group only"),
        "alone": ("nothing but the sample",) * 2,
    }
    return descriptions[inputs.role][not inputs.knows_decisions]


def families(inputs: AuditInputs, found: AuditResult) -> list[dict]:
    """Each family of tests, with its least p-value or the reason that it was not run."""
    return [
        {"family": family, "description": description, "p_value": min(p_values, default=None)}
        | {"not_run": None if p_values else _why_not(family, inputs, found)}
        for family, description in _FAMILIES.items()
        for p_values in [[test.p_value for test in found.tests if test.family == family]]
    ]


def why_equality_is_out_of_reach(found: AuditResult) -> str:
    chance = found.least_equality_p_value
    return (
        f"with these counts, chance alone makes rates as equal as they can be in {chance:.1%} of fair samples"
    )


def _why_not(family: str, inputs: AuditInputs, found: AuditResult) -> str:
    if family == EQUALITY:
        return why_equality_is_out_of_reach(found)
    if inputs.role == "alone":
        return "needs a table to compare with"
    if family == "rows":
        return "needs the population itself"
    if family == "gap" and not inputs.knows_decisions:
        return "needs the decisions"
    if family in ("columns", "distances") and inputs.role == "counts":
        return "needs rows, not counts"
    if inputs.sample.rows > inputs.pool_counts.sum():
        return "the sample is larger than the population"
    return "there is no gap to hide" if family == "gap" else "all rows are alike in this"


def reasons(inputs: AuditInputs, design: Design, found: AuditResult) -> list[str]:
    if found.only_group_sizes:
        return [
            "The groups' sizes are not those of a uniform sample. Within the groups, no test told it from an honest "
            f"one. If it was stratified, declare that with `strata` {','.join(inputs.groups.columns)}."
        ]
    tests = [test for test in found.tests if test.p_value <= found.level]
    baseline = "reference" if inputs.role == "reference" else "population"
    lines = _impossible_rows(found.membership, inputs.sample.rows) if found.membership else []
    for test in tests:
        if test.family == "rows" and not found.membership:
            lines.append(f"The sample has {test.observed:,.0f} more rows in some cells than the population.")
        elif test.family not in ("rows", "columns"):
            lines.append(f"{_sentence(test, inputs, design, baseline)} (p = {figure(test.p_value)}).")
    columns: dict[str, AuditTest] = {}
    for test in tests:
        if test.family == "columns":
            columns.setdefault(test.name, test)
    for name, test in list(columns.items())[:_MOST_COLUMNS_NAMED]:
        among = f" among {test.group}" if test.group else ""
        lines.append(
            f"Column {name!r}{among} differs from the {baseline} by more than chance "
            f"(p = {figure(test.p_value)})."
        )
    if len(columns) > _MOST_COLUMNS_NAMED:
        lines.append(f"So do {listed(list(columns)[_MOST_COLUMNS_NAMED:])}.")
    return lines


def _sentence(test: AuditTest, inputs: AuditInputs, design: Design, baseline: str) -> str:
    low, high = np.quantile(test.honest, [0.025, 0.975])
    if test.family == "gap":
        whose = "two tables'" if inputs.role == "reference" else "population's"
        rates = "weighted rates" if design.is_weighted else "rates"
        return (
            f"The sample hides the {test.name}: its groups' {rates} rise with the {whose} at a slope of "
            f"{test.observed:z.2f}, where honest samples have {low:z.2f} to {high:z.2f}"
        )
    if test.family == EQUALITY:
        return (
            f"The sample meets {test.name} more exactly than chance would let it, even in a fair population"
        )
    if test.family == "counts" and design.shares_kept is not None:
        return f"The weighted {test.name} are not the {baseline}'s"
    if test.family == "counts":
        expected = np.tensordot(design.sizes / np.maximum(design.pool_sizes, 1), design.pool_counts, 1)
        cell = int(np.argmax((inputs.sample_counts - expected) ** 2 / np.maximum(expected, 5)))
        return (
            f"The {test.name} are not the {baseline}'s: {inputs.cells.names[cell]} has "
            f"{inputs.sample_counts.flat[cell]:,} rows, where {expected.flat[cell]:,.0f} are expected"
        )
    name, side = test.name.split(", ")
    meaning = f"farther from the {baseline}" if side == "too far" else f"closer to the {baseline}"
    return (
        f"The sample is {meaning} than chance would put it: its {name} is {figure(test.observed)}, "
        f"and honest samples lie at {figure(low)} to {figure(high)}"
    )


def _impossible_rows(membership: Membership, size: int) -> list[str]:
    lines = []
    if membership.foreign:
        lines.append(f"{membership.foreign:,} of the sample's {size:,} rows are not in the population.")
        lines += [
            f"But for column {name!r}, {'at least ' * (membership.foreign > 1000)}{count:,} of them would be. "
            "If that column was only rounded or rewritten, leave it out with `exclude`."
            for name, count in membership.altered[:3]
        ]
    if membership.foreign > size / 2 and not membership.altered:
        lines.append("If the table is an independent sample and not the population, give it as `reference`.")
    if membership.repeated:
        lines.append(
            f"{membership.repeated:,} rows are copies beyond the number that the population has. "
            "A draw with replacement would do that too."
        )
    return lines
