"""Find the rules that a table's rows keep: propose them on a subsample, and count their exceptions over all rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .domains import Columns, Domain
from .flags import Flag, Pairs, most_exceptions
from .rules import OneOf, Order, Range, Rule, Sum

_EXCEPTIONS = 0.03
_PROPOSED_EXCEPTIONS = 0.06
"""The most in a subsample, where a small group's exceptions count for more than in the table."""
_FIRST_ROWS = 256
_TIMES_RARER = 3
_BEYOND_NOISE = 5
_ROWS_IN_A_STATE = 20
_OUTSIDE_A_RANGE = 0.9
_SPARE_ROWS = 24
_SMALL_DRAWS = 8
_MOST_GAP_PATTERNS = 16
_VALUES_FOR_SUMS = 2**21
_MOST_CODES = 12
_NEAREST_COLUMNS = 8
_ROUNDINGS = 4


class Proposal(NamedTuple):
    rule: Rule
    chance: float
    """The share of rows that would break it, were its columns independent."""


class KeptRule(NamedTuple):
    """For the report."""

    kind: str
    text: str
    columns: tuple[str, ...]
    exceptions: int
    """The rows that break it already."""
    by_chance: float
    """How many would, were its columns independent."""


def tally(rules: Sequence[Rule], rows: Columns) -> np.ndarray:
    """For each rule, the rows that break it and the rows that have all its values."""
    gaps = {name: missing for name, values in rows.items() if (missing := np.isnan(values)).any()}
    size = len(next(iter(rows.values())))

    def complete(rule: Rule) -> int:
        own = [gaps[name] for name in rule.columns if name in gaps]
        return size - int(np.count_nonzero(np.any(own, axis=0))) if own else size

    return np.array([[np.count_nonzero(rule.fails(rows)), complete(rule)] for rule in rules], np.int64)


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
        if not _may_hold(Order((low, high)), inversions, inversions + ties + len(positive), sample):
            continue
        is_strict = len(positive) > 0 and ties <= most_exceptions(_PROPOSED_EXCEPTIONS, len(positive))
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
    found = _plausible(sorted(equal, key=lambda rule: names.index(rule.columns[0])), sample)
    copies = [each.rule.columns for each in found if not each.rule.fails(sample).any()]
    terms = [name for name in names if name not in (*(pair[0] for pair in copies), *sensitive)]
    known = {frozenset(each.rule.columns) for each in found}
    sums = [
        rule
        for rule in _sums(sample, domains, terms, set(moved) - is_flag, is_flag)
        if frozenset(rule.columns) not in known
    ]
    # Where a term is missing, its copy may not be.
    sums += [
        replace(rule, columns=tuple(copy if name == original else name for name in rule.columns))
        for rule in sums
        for copy, original in copies
        if original in rule.columns and np.isnan(sample[original]).any()
    ]
    found += _plausible(sums, sample)
    ranges = _ranges(sample, [each for each in flags if each.name in moved], [*set(moved) - is_flag])
    one_hot = [OneOf.among(each) for each in sets if any(flag.name in moved for flag in each)]
    return found + _plausible([*one_hot, *sorted(ranges, key=lambda rule: rule.columns), *orders], sample)


def confirmed(proposed: Sequence[Proposal], tallies: np.ndarray) -> list[tuple[Rule, KeptRule]]:
    """Those that hold in all or nearly all rows, less the orders that say no more than another rule."""
    kept = [
        (rule, KeptRule(*rule.describe(), rule.columns, exceptions, chance * rows))
        for (rule, chance), (exceptions, rows) in zip(proposed, tallies.tolist(), strict=True)
        if rows
        and exceptions <= most_exceptions(_EXCEPTIONS, rows)
        and (not exceptions or chance * rows >= _TIMES_RARER * exceptions + _BEYOND_NOISE)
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


def _plausible(rules: Sequence[Rule], sample: Columns) -> list[Proposal]:
    found = []
    for rule in rules:
        ((exceptions, rows),) = tally([rule], {name: sample[name] for name in rule.columns})
        if _may_hold(rule, exceptions, rows, sample):
            found.append(Proposal(rule, _chance(rule, sample)))
    return found


def _may_hold(rule: Rule, exceptions: int, rows: int, sample: Columns) -> bool:
    """Laxer than `confirmed`, since the `rows` are only a subsample."""
    if exceptions > most_exceptions(_PROPOSED_EXCEPTIONS, rows):
        return False
    return not exceptions or _chance(rule, sample) * rows >= _TIMES_RARER * exceptions / 2 + _BEYOND_NOISE / 2


def _chance(rule: Rule, sample: Columns) -> float:
    """Each column starts one row later than the last, which makes them independent."""
    count = len(sample[rule.columns[0]]) - len(rule.columns) + 1
    shifted = {name: sample[name][k : k + max(0, count)] for k, name in enumerate(rule.columns)}
    ((broken, rows),) = tally([rule], shifted)
    return float(broken / max(1, rows))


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
        seldom = others[(above <= 2 * _PROPOSED_EXCEPTIONS * _FIRST_ROWS) & (others != k)]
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


def _sums(
    sample: Columns, domains: Mapping[str, Domain], names: Sequence[str], totals: set[str], flags: set[str]
) -> list[Sum]:
    """Each of `totals` that is a sum of multiples of earlier `names`."""
    found: dict[frozenset[str], Sum] = {}
    for columns in filter(totals.intersection, _complete_columns(sample, names) if totals else ()):
        rows = np.flatnonzero(~np.any([np.isnan(sample[name]) for name in columns], axis=0))
        numbers = [name for name in columns if name not in flags]
        unexplained = totals & set(columns)
        few = len(numbers) + _SPARE_ROWS
        # One exception hides a sum from least squares, so a few small draws follow, of which some have none.
        draws = [(numbers, rows[k * few : (k + 1) * few]) for k in range(_SMALL_DRAWS)]
        many = rows[: _VALUES_FOR_SUMS // max(1, len(columns))]
        with_flags = [(list(columns), many)] * (len(numbers) < len(columns))
        for own, some in (numbers, many), *with_flags, *draws:
            if len(some) < min(few, len(own) + _SPARE_ROWS // 4) or not unexplained:
                continue
            for rule in _dependent({name: sample[name][some] for name in own}, domains, unexplained):
                if _plausible([rule], sample):
                    found.setdefault(frozenset(rule.columns), rule)
                    unexplained.remove(rule.columns[0])
    return sorted(found.values(), key=lambda rule: names.index(rule.columns[0]))


def _complete_columns(sample: Columns, names: Sequence[str]) -> list[tuple[str, ...]]:
    """Sets of columns that enough rows have all of: one for each pattern of gaps, and one as large as can be."""
    gaps = {name: np.isnan(sample[name]) for name in names}
    by_gaps = sorted(names, key=lambda name: np.count_nonzero(gaps[name]))
    patterns = list({gaps[name].tobytes(): gaps[name] for name in by_gaps}.values())[:_MOST_GAP_PATTERNS]
    union = np.logical_or.accumulate([gaps[name] for name in by_gaps])
    is_enough = np.count_nonzero(~union, axis=1) >= len(names) + _SPARE_ROWS
    patterns += list(union[is_enough][-1:])
    sets = (tuple(name for name in names if not (gaps[name] & ~pattern).any()) for pattern in patterns)
    return list(dict.fromkeys([*sets, *(() if is_enough.all() else _neighbourhoods(sample, names))]))


def _neighbourhoods(sample: Columns, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """For a table with few complete rows: each column with those that correlate most with it, as a total's parts do."""
    x = np.array([sample[name] for name in names])
    present = ~np.isnan(x)
    means = np.nansum(x, axis=1, keepdims=True) / present.sum(axis=1, keepdims=True).clip(1)
    x = np.nan_to_num(x - means)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-300)
    for nearest in np.argsort(-np.abs(x @ x.T), axis=1, kind="stable")[:, :_NEAREST_COLUMNS]:
        complete = np.logical_and.accumulate(present[nearest]).sum(axis=1)
        yield tuple(names[k] for k in sorted(nearest[complete >= _NEAREST_COLUMNS + _SPARE_ROWS]))


def _dependent(rows: Columns, domains: Mapping[str, Domain], totals: set[str]) -> Iterator[Sum]:
    """Gram-Schmidt over the columns in order, which finds those that earlier ones explain but for rounding."""
    basis = np.empty((len(rows), len(next(iter(rows.values())))))
    inverse = np.zeros((len(rows), len(rows)))  # Each line of `basis`, in terms of the independent columns.
    roundings = np.empty(len(rows))
    independent: list[str] = []
    for name, values in rows.items():
        if not (length := np.linalg.norm(centred := values - values.mean())) or not np.ptp(values):
            continue
        count = len(independent)
        residual, shares = centred / length, np.zeros(count)
        for _ in range(2):
            shares += (step := basis[:count] @ residual)
            residual = residual - step @ basis[:count]
        weights = shares @ inverse[:count, :count]
        roundings[count] = _ROUNDINGS * np.finfo(domains[name].dtype).eps * np.linalg.norm(values) / length
        noise = 1e-12 + roundings[count] + np.abs(weights) @ roundings[:count]
        if (left := np.linalg.norm(residual)) > noise:
            basis[count], inverse[count, : count + 1] = residual / left, np.append(-weights, 1) / left
            independent.append(name)
        elif name in totals and (
            terms := [independent[k] for k in np.flatnonzero(np.abs(weights) > 10 * noise)]
        ):
            yield _fitted_sum(rows, name, terms, domains)


def _fitted_sum(rows: Columns, total: str, terms: Sequence[str], domains: Mapping[str, Domain]) -> Sum:
    x, y = np.array([rows[name] for name in terms]).T, rows[total]
    scales = x.std(axis=0)
    fitted = np.linalg.lstsq((x - x.mean(axis=0)) / scales, y - y.mean())[0] / scales
    multiples = np.array([_simplest(each) for each in fitted])
    epsilon = max(float(np.finfo(domains[name].dtype).eps) for name in (total, *terms))
    is_exact = not (np.any(multiples % 1) or np.any(x % 1) or np.any(y % 1))
    tolerance = 0.0 if is_exact else _ROUNDINGS * epsilon
    constant = float(np.median(y - x @ multiples))
    slack = tolerance * np.median(np.abs(x) @ np.abs(multiples) + np.abs(y)) / 4
    constant = next(
        (round(constant, k) for k in range(7) if abs(round(constant, k) - constant) <= slack), constant
    )
    return Sum((total, *terms), tuple(multiples.tolist()), constant, tolerance)


def _simplest(multiple: float) -> float:
    """A fraction such as 1 or 9/5, where least squares has found nearly that."""
    simple = float(Fraction(multiple).limit_denominator(100))
    return simple if abs(simple - multiple) <= 1e-5 * abs(multiple) else multiple
