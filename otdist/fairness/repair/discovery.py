"""Find the rules that a table's rows keep: propose them on a subsample, and count their exceptions over all rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .combinations import common_value_rules, seen_combinations
from .domains import Columns, Domain
from .flags import Flag, Pairs, most_exceptions
from .plausibility import BEYOND_NOISE, PROPOSED_EXCEPTIONS, TIMES_RARER, Proposal, may_hold, plausible
from .rules import OneOf, Order, Range, Rule, Sum
from .sums import find_budgets, find_sums

_EXCEPTIONS = 0.03
_FIRST_ROWS = 256
_ROWS_IN_A_STATE = 20
_OUTSIDE_A_RANGE = 0.9
_MOST_CODES = 12


class KeptRule(NamedTuple):
    """For the report."""

    kind: str
    text: str
    columns: tuple[str, ...]
    exceptions: int
    """The rows that break it already."""
    by_chance: float
    """How many would, were its columns independent."""


def proposals(
    sample: Columns,
    domains: Mapping[str, Domain],
    moved: Sequence[str],
    sensitive: Sequence[str],
    flags: Sequence[Flag],
    sets: Sequence[Sequence[Flag]],
) -> list[Proposal]:
    """Rules that moving these columns could break. The rows of `sample` are in random order.

    A column that follows the group is what a repair is for. So of the `sensitive` ones only orders are kept, and only
    for quantities such as age, which have more values than codes do.
    """
    is_flag = {flag.name for flag in flags if not flag.marks_gaps}
    names = sorted(
        (name for name in domains if name not in sensitive or len(np.unique(sample[name])) > _MOST_CODES),
        key=lambda name: (name in moved, name not in is_flag, _spread(sample[name])),
    )
    equal: list[Rule] = []
    orders: list[Rule] = []
    for low, high in _ordered_pairs(sample, domains, names, moved):
        if {low, high} <= is_flag:
            continue
        differences = sample[high] - sample[low]
        inversions, ties = int(np.count_nonzero(differences < 0)), int(np.count_nonzero(differences == 0))
        positive = differences[differences > 0]
        if not may_hold(Order((low, high)), inversions, inversions + ties + len(positive), sample):
            continue
        is_strict = len(positive) > 0 and ties <= most_exceptions(PROPOSED_EXCEPTIONS, len(positive))
        if is_strict:
            orders.append(Order((low, high), float(positive.min())))
        if domains[low].high == domains[high].low or (is_strict and not ties):
            continue
        names_group = low in sensitive or high in sensitive
        if not names_group and names.index(low) > names.index(high):
            equal.append(Sum((low, high)))
        if not names_group or len(positive) > ties:
            orders.append(Order((low, high)))
    # From the lowest columns up, so that one round of mending carries a change along a whole chain.
    middles = {name: np.sort(sample[name])[np.count_nonzero(~np.isnan(sample[name])) // 2] for name in names}
    orders.sort(key=lambda rule: [middles[name] for name in rule.columns])
    found = plausible(sorted(equal, key=lambda rule: names.index(rule.columns[0])), sample)
    copies = [each.rule.columns for each in found if not each.rule.fails(sample).any()]
    terms = [name for name in names if name not in (*(pair[0] for pair in copies), *sensitive)]
    known = {frozenset(each.rule.columns) for each in found}
    sums = [
        rule
        for rule in find_sums(sample, domains, terms, set(moved) - is_flag, is_flag)
        if frozenset(rule.columns) not in known
    ]
    # Where a term is missing, its copy may not be.
    sums += [
        replace(rule, columns=tuple(copy if name == original else name for name in rule.columns))
        for rule in sums
        for copy, original in copies
        if original in rule.columns and np.isnan(sample[original]).any()
    ]
    found += plausible(sums, sample)
    numbers = [name for name in terms if name not in is_flag]
    found += plausible(find_budgets(sample, domains, numbers, moved, sums), sample)
    tied = [each.rule for each in found]
    combinations = [
        *common_value_rules(sample, numbers, moved, tied),
        *seen_combinations(sample, terms, moved, tied),
    ]
    ranges = _ranges(sample, [each for each in flags if each.name in moved], [*set(moved) - is_flag])
    one_hot = [OneOf.among(each) for each in sets if any(flag.name in moved for flag in each)]
    others = [*one_hot, *sorted(ranges, key=lambda rule: rule.columns), *orders, *combinations]
    return found + plausible(others, sample)


def confirmed(proposed: Sequence[Proposal], tallies: np.ndarray) -> list[tuple[Rule, KeptRule]]:
    """Those that hold in all or nearly all rows, less the orders that say no more than another rule."""
    kept = [
        (rule, KeptRule(*rule.describe(), rule.columns, exceptions, chance * rows))
        for (rule, chance), (exceptions, rows) in zip(proposed, tallies.tolist(), strict=True)
        if rows
        and exceptions <= most_exceptions(_EXCEPTIONS, rows)
        and (not exceptions or chance * rows >= TIMES_RARER * exceptions + BEYOND_NOISE)
    ]
    always_equal = {
        frozenset(rule.columns) for rule, said in kept if said.kind == "equal" and not said.exceptions
    }
    strict = {rule.columns: said.exceptions for rule, said in kept if isinstance(rule, Order) and rule.margin}
    return [
        (rule, said)
        for rule, said in kept
        if not isinstance(rule, Order)
        or rule.margin
        or not (frozenset(rule.columns) in always_equal or strict.get(rule.columns) == said.exceptions)
    ]


def flag_rules(
    pairs: Pairs,
    barred: Sequence[Sequence[int]],
    said: Sequence[KeptRule],
    categories: Sequence[Sequence[Flag]],
) -> Iterator[KeptRule]:
    """The `barred` pairs of states in words, but for those within a one-hot set that is `said` already."""
    sets = [each.columns for each in said if each.kind == "exactly one"]
    for flags in categories:
        on = [2 * pairs.flags.index(flag) + 1 for flag in flags]
        within = np.ix_(on, on)
        names = tuple(flag.name for flag in flags)
        is_set = len(on) > 1 and pairs.is_barred[within].sum() == len(on) * (len(on) - 1)
        if is_set and not any(set(names) <= set(each) for each in sets):
            sets.append(names)
            exceptions, by_chance = (
                np.triu(each[within], 1).sum() for each in (pairs.counts, pairs.expected)
            )
            text = f"at most one of {', '.join(names)}"
            yield KeptRule("at most one", text, names, int(exceptions), float(by_chance))
    set_of = {name: k for k, names in enumerate(sets) for name in names}
    for first, second in barred:
        one, other = pairs.flags[first // 2], pairs.flags[second // 2]
        if one.marks_gaps or other.marks_gaps or set_of.get(one.name, -1) != set_of.get(other.name):
            text = f"if {one.describe(first % 2 == 1)}, then {other.describe(second % 2 == 0)}"
            exceptions, by_chance = pairs.counts[first, second], pairs.expected[first, second]
            yield KeptRule("implication", text, (one.name, other.name), int(exceptions), float(by_chance))


def _spread(values: np.ndarray) -> float:
    present = values[~np.isnan(values)]
    return float(present.std()) if len(present) else 0.0


def _ordered_pairs(
    sample: Columns, domains: Mapping[str, Domain], names: Sequence[str], moved: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Pairs whose first column is seldom above the second in the first rows, though their ranges allow that."""
    first = np.array([sample[name][:_FIRST_ROWS] for name in names])
    lows = np.array([domains[name].low for name in names])
    moves = np.isin(names, moved)
    for k, name in enumerate(names):
        others = np.flatnonzero((moves | moves[k]) & (domains[name].high >= lows))
        above = np.count_nonzero(first[k] > first[others], axis=1)
        seldom = others[(above <= 2 * PROPOSED_EXCEPTIONS * _FIRST_ROWS) & (others != k)]
        yield from ((name, names[other]) for other in seldom)


def _ranges(sample: Columns, flags: Sequence[Flag], names: Sequence[str]) -> Iterator[Range]:
    """Such as no hours without a job: the flag's other rows lie nearly all outside the range."""
    x = np.array([sample[name] for name in names])
    for flag in flags if names else ():
        states = flag.states(sample)
        if flag.marks_gaps or min(map(np.count_nonzero, states)) < _ROWS_IN_A_STATE:
            continue
        off, on = (x[:, state] for state in states)
        for value, own, other in (flag.off, off, on), (flag.on, on, off):
            lows, highs = np.fmin.reduce(own, axis=1), np.fmax.reduce(own, axis=1)
            outside = np.count_nonzero((other < lows[:, None]) | (other > highs[:, None]), axis=1)
            present, others = (np.count_nonzero(~np.isnan(each), axis=1) for each in (own, other))
            is_apart = (outside >= _OUTSIDE_A_RANGE * others) & (
                np.minimum(present, others) >= _ROWS_IN_A_STATE
            )
            for k in np.flatnonzero(is_apart).tolist():
                yield Range((flag.name, names[k]), value, float(lows[k]), float(highs[k]))
