"""The headline gaps' names, which `sample` and `audit` share."""

GAPS = {
    "parity_gap": "parity gap",
    "true_positive_rate_gap": "true-positive-rate gap",
    "false_positive_rate_gap": "false-positive-rate gap",
}


def gap_title(gap: str, large: int, groups: int, weighted: bool = False) -> str:
    """For a gap among the `large` ones of all the `groups` that either table has."""
    among = f" of the {large} large groups" * (1 < large < groups)
    return f"{'weighted ' * weighted}{GAPS[gap]}{among}".capitalize()


def why_no_gap(min_group: int) -> str:
    return f"not given, since no two groups have {min_group:,} rows (see `min_group`)"
