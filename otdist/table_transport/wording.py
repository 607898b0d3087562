"""What a matching's summary and report say, from its figures."""

import math
from typing import Any

from .outcomes import REASONS

SOLVED = "solved exactly"


def verdict(result: dict[str, Any]) -> str:
    if result["stopped"] == SOLVED:
        return "The tables were small enough to solve exactly."
    cost, bound = result["cost"], result["lower_bound"]
    if cost > 2 * bound and result["gap"] is None:
        return "The gap to the best matching is unknown. Give a tolerance for a proof."
    if cost > 2 * bound or result["gap"] == 1:
        return f"It is too weak to say how near the best this matching is ({result['stopped']})."
    if cost <= bound * (1 + 1e-8):
        return "So no matching is better."
    excess = 100 * (cost / bound - 1)
    digits = 1 - math.floor(math.log10(excess))
    shown = math.ceil(excess * 10**digits) / 10**digits
    return f"So this matching costs at most {shown:.{max(0, digits)}f}% more than the best."


def unmatched_in_words(result: dict[str, Any]) -> dict[str, str]:
    found = {}
    for side, counts in result["unmatched"].items():
        if counts:
            reasons = "; ".join(f"{count:,} {REASONS[reason]}" for reason, count in counts.items())
            found[f"Unmatched in {side.upper()}"] = reasons
    if short := result["short_of_partners"]:
        found["Short of partners"] = f"{short:,} of A, with some but fewer than the ratio"
    return found


def line_name(line: dict[str, Any]) -> str:
    """Of a line of the balance table."""
    return line["column"] if line["level"] is None else f"{line['column']}={line['level']}"


def rounded(difference: float | None) -> str:
    return "" if difference is None else f"{round(difference, 2) + 0:.2f}"


def balance_in_words(result: dict[str, Any]) -> str:
    """Empty where every row is matched in full, since that changes no mean."""
    lines = [each for each in result["balance"] if None not in (each["before"], each["after"])]
    if not lines or not (result["kind"] == "partners" or result["by"]):
        return ""
    before, after = (max(lines, key=lambda each: abs(each[when])) for when in ("before", "after"))
    return (
        f"{abs(before['before']):.2f} standard deviations before ({line_name(before)}), "
        f"and {abs(after['after']):.2f} after ({line_name(after)})"
    )
