"""A sample's fairness figures as result.json has them, and the warnings about its groups and features."""

from collections import Counter
from dataclasses import asdict
from itertools import compress
from typing import Any

import numpy as np

from ...tables.leakage import Leak
from ...tables.names import listed, simplified
from ...tables.selection.groups import Cells
from ..headline_gaps import GAPS
from .gaps import Rates, are_large, fairness
from .population import Population

_GAP_WORTH_A_WARNING = 0.02
_RATES_EQUALISED = {
    "demographic-parity": ("positive_rate",),
    "equal-opportunity": ("true_positive_rate",),
    "equalised-odds": ("true_positive_rate", "false_positive_rate"),
    "file": (),
}


def describe_quotas(population: Population, quotas: np.ndarray, drawn: np.ndarray) -> list[dict[str, Any]]:
    cells = population.cells
    counts = population.counts
    return [
        {
            "cell": name,
            "group": cells.group_names[index[0]],
            "label": bool(index[1]) if cells.label else None,
            "outcome": bool(index[-1]),
            "population": int(counts[index]),
            "quota": int(quotas[index]),
            "sample": int(drawn[index]),
        }
        for name, index in zip(cells.names, np.ndindex(cells.shape), strict=True)
    ]


def parity_gap(fair: dict[str, Any]) -> dict[str, float]:
    return {when: rates["gap"] for when, rates in fair["rates"]["positive_rate"].items()}


def describe_fairness(cells: Cells, counts: np.ndarray, drawn: np.ndarray, min_group: int) -> dict[str, Any]:
    is_large = are_large(drawn, min_group)
    before = fairness(counts)
    after = fairness(drawn)
    pairs = {
        "positive_rate": (before.parity, after.parity),
        "true_positive_rate": (before.true_positive, after.true_positive),
        "false_positive_rate": (before.false_positive, after.false_positive),
    }
    return {
        "positive": cells.outcome.describe(1),
        "label_positive": cells.label.describe(1) if cells.label else None,
        "groups": [
            {"name": name, "population": int(whole.sum()), "sample": int(part.sum())}
            for name, whole, part in zip(cells.group_names, counts, drawn, strict=True)
        ],
        "rates": {name: _compared(old, new) for name, (old, new) in pairs.items() if old and new},
        "large_groups": {
            "names": list(compress(cells.group_names, is_large)),
            "sample": _gaps(drawn[is_large]),
            "baseline": _gaps(counts[is_large]),
        },
    }


def _gaps(counts: np.ndarray) -> dict[str, float]:
    if len(counts) < 2:
        return {}
    found = fairness(counts)
    rates = found.parity, found.true_positive, found.false_positive
    return {name: each.gap for name, each in zip(GAPS, rates, strict=True) if each}


def _compared(before: Rates, after: Rates) -> dict[str, Any]:
    return {"before": asdict(before), "after": asdict(after)}


def cautions(fair: dict[str, Any], population: Population, leaks: list[Leak]) -> list[str]:
    found = []
    if leaks:
        columns = ", ".join(f"{each.name!r} ({each.accuracy:.0%})" for each in leaks)
        found.append(
            f"The outcome {population.cells.outcome.name!r} is given away, with this balanced accuracy, by "
            f"{columns}. No sample can change the outcome and keep such a column as it is. "
            "If it is not a real feature, leave it out with `exclude`."
        )
    if (selection := population.selection).incomplete:
        columns = " or ".join(map(repr, selection.missing))
        found.append(f"Rows with no value for {columns} were left out: {selection.incomplete:,} of them.")
    return found + _doubtful_groups(population.cells) + _small_groups(fair)


def _doubtful_groups(cells: Cells) -> list[str]:
    found = []
    if len(cells.group_names) == 1:
        found.append(f"Every kept row is in one group, {cells.group_names[0]}, so there is no gap to close.")
    for column in cells.sensitive:
        spellings = Counter(map(simplified, column.texts))
        if alike := [text for text in column.texts if spellings[simplified(text)] > 1]:
            found.append(
                f"Values of {column.name!r} that differ only in case or spacing make separate groups: "
                f"{listed(alike)}. If they mean the same, correct the table."
            )
    return found


def absent_groups(fair: dict[str, Any]) -> list[str]:
    absent = [group["name"] for group in fair["groups"] if group["population"] and not group["sample"]]
    return [f"The sample has no row from {'; '.join(absent)}, so its gaps leave them out."] if absent else []


def _small_groups(fair: dict[str, Any]) -> list[str]:
    groups = fair["groups"]
    found = absent_groups(fair)
    gap = max(
        (fair["rates"][name]["after"]["gap"] for name in _RATES_EQUALISED[fair["criterion"]]), default=0
    )
    if gap > _GAP_WORTH_A_WARNING:
        smallest = min((group for group in groups if group["sample"]), key=lambda group: group["sample"])
        found.append(
            f"A gap of {gap:.1%} remains because rows are whole: {smallest['name']} has only "
            f"{smallest['sample']:,} in the sample. Raise `size`, or leave small groups out with `where`."
        )
    return found
