"""Propose sums: exact ones, those of rounded figures, and parts that stay within a budget."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from .domains import Columns, Domain, grid_step
from .plausibility import plausible
from .rules import Budget, Sum

_SPARE_ROWS = 24
_SMALL_DRAWS = 8
_MOST_GAP_PATTERNS = 16
_VALUES_FOR_SUMS = 2**21
_NEAREST_COLUMNS = 8
_ROUNDINGS = 4
_MOST_ROUNDING_ERROR = 0.15
"""As a share of the total's spread. Beyond it, any two columns that correlate well would make a sum."""
_STANDARD_ERRORS = 4
_MOST_PARTS = 12
_ROWS_FOR_BUDGETS = 4096
_OVER_BUDGET = 0.01


def find_sums(
    sample: Columns, domains: Mapping[str, Domain], names: Sequence[str], totals: set[str], flags: set[str]
) -> list[Sum]:
    """Each of `totals` that is a sum of multiples of earlier `names`."""
    steps = {name: 0.0 if name in flags else _step(sample[name], domains[name]) for name in names}
    found: dict[frozenset[str], Sum] = {}
    explained = set()
    for columns in filter(totals.intersection, _complete_columns(sample, names) if totals else ()):
        for total, rule in _sums_among(sample, columns, domains, steps, totals, flags):
            found.setdefault(frozenset(rule.columns), rule)
            explained.add(total)
    # Where a blank part means none, hardly any row may have all the parts.
    if gapped := {name for name in names if np.isnan(sample[name]).any()}:
        filled = {name: np.nan_to_num(sample[name]) for name in names}
        for _, rule in _sums_among(filled, names, domains, steps, totals - explained, flags):
            if gapped.intersection(rule.columns):
                found.setdefault(frozenset(rule.columns), replace(rule, counts_blanks=True))
    return sorted(found.values(), key=lambda rule: names.index(rule.columns[0]))


def _step(values: np.ndarray, domain: Domain) -> float:
    step = grid_step(values, domain.low, domain.dtype)
    return step[0] / step[1] if step else 0.0


def _sums_among(
    sample: Columns,
    columns: Sequence[str],
    domains: Mapping[str, Domain],
    steps: Mapping[str, float],
    totals: set[str],
    flags: set[str],
) -> Iterator[tuple[str, Sum]]:
    """The `totals` that earlier `columns` explain in the rows that have them all, each with its sum."""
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
        for total, rule in _dependent(
            {name: sample[name][some] for name in own}, domains, steps, unexplained
        ):
            if plausible([rule], sample):
                unexplained.remove(total)
                yield total, rule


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


def _dependent(
    rows: Columns, domains: Mapping[str, Domain], steps: Mapping[str, float], totals: set[str]
) -> Iterator[tuple[str, Sum]]:
    """Gram-Schmidt over the columns in order, which finds those that earlier ones explain but for rounding.

    Each column is centred and has length 1, and so have its errors from floats and from rounding to its grid.
    """
    size = len(next(iter(rows.values())))
    basis = np.empty((len(rows), size))
    inverse = np.zeros((len(rows), len(rows)))  # Each line of `basis`, in terms of the independent columns.
    float_errors, grid_errors = np.empty((2, len(rows)))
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
        float_errors[count] = _ROUNDINGS * np.finfo(domains[name].dtype).eps * np.linalg.norm(values) / length
        grid_errors[count] = steps[name] * np.sqrt(size / 12) / length
        noise = 1e-12 + float_errors[count] + np.abs(weights) @ float_errors[:count]
        if (left := np.linalg.norm(residual)) <= noise:
            terms = [independent[k] for k in np.flatnonzero(np.abs(weights) > 10 * noise)]
            if name in totals and terms:
                yield name, _exact_sum(rows, name, terms, domains)
            continue
        rounding = np.hypot(grid_errors[count], np.linalg.norm(weights * grid_errors[:count]))
        if name in totals and left <= min(1.5 * rounding, _MOST_ROUNDING_ERROR):
            errors = (
                left * np.linalg.norm(inverse[:count, :count], axis=0) / np.sqrt(max(1, size - count - 1))
            )
            places = np.flatnonzero(np.abs(weights) > _STANDARD_ERRORS * errors)
            # A term that is smaller than the rounding shows that the errors come from something else.
            if len(places) and np.abs(weights[places]).min() > rounding:
                yield name, _rounded_sum(rows, name, [independent[k] for k in places], domains, steps)
        # A rounded sum stays in the basis, since a later column may be an exact sum with it.
        basis[count], inverse[count, : count + 1] = residual / left, np.append(-weights, 1) / left
        independent.append(name)


def _least_squares(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The multiples of the columns of `x` that give `y` up to a constant, and their standard errors."""
    scales = x.std(axis=0)
    x, y = (x - x.mean(axis=0)) / scales, y - y.mean()
    fitted = np.linalg.lstsq(x, y)[0]
    variance = np.sum((y - x @ fitted) ** 2) / max(1, len(y) - len(fitted) - 1)
    return fitted / scales, np.sqrt(variance * np.abs(np.linalg.pinv(x.T @ x).diagonal())) / scales


def _float_tolerance(names: Sequence[str], domains: Mapping[str, Domain]) -> float:
    return _ROUNDINGS * max(float(np.finfo(domains[name].dtype).eps) for name in names)


def _exact_sum(rows: Columns, total: str, terms: Sequence[str], domains: Mapping[str, Domain]) -> Sum:
    x, y = np.array([rows[name] for name in terms]).T, rows[total]
    multiples = np.array([_simplest(each, 1e-5 * abs(each)) for each in _least_squares(x, y)[0]])
    is_whole = not (np.any(multiples % 1) or np.any(x % 1) or np.any(y % 1))
    tolerance = 0.0 if is_whole else _float_tolerance([total, *terms], domains)
    error = tolerance * np.median(np.abs(x) @ np.abs(multiples) + np.abs(y)) / 4
    constant = _roundest(float(np.median(y - x @ multiples)), error)
    return Sum((total, *terms), tuple(multiples.tolist()), constant, tolerance)


def _rounded_sum(
    rows: Columns, total: str, terms: Sequence[str], domains: Mapping[str, Domain], steps: Mapping[str, float]
) -> Sum:
    """Each figure may be off by half a step of its grid."""
    x, y = np.array([rows[name] for name in terms]).T, rows[total]
    fitted, errors = _least_squares(x, y)
    # A tax is worked out from its price. The other way round, prices would fall on every fifth cent.
    if len(terms) == 1 and abs(fitted[0]) * steps[terms[0]] > 1.5 * steps[total]:
        total, terms, x, y = terms[0], [total], y[:, None], x[:, 0]
        fitted, errors = _least_squares(x, y)
    # Errors in the terms also bias least squares toward 0, by about the second amount.
    errors = _STANDARD_ERRORS * errors + 2 * len(y) * errors**2 / np.abs(fitted).clip(1e-300)
    multiples = np.array(list(map(_simplest, fitted, errors)))
    residuals = y - x @ multiples
    constant = _roundest(float(residuals.mean()), _STANDARD_ERRORS * residuals.std() / np.sqrt(len(y)))
    # The last tenth allows for multiples that are no simple fractions, and so are not known exactly.
    slack = 1.1 * (steps[total] + np.abs(multiples) @ [steps[name] for name in terms]) / 2
    tolerance = _float_tolerance([total, *terms], domains)
    return Sum((total, *terms), tuple(multiples.tolist()), constant, tolerance, float(slack), steps[total])


def _simplest(multiple: float, error: float) -> float:
    """A fraction such as 1 or 9/5, where least squares has found that within the `error`."""
    fractions = (float(Fraction(multiple).limit_denominator(most)) for most in (1, 10, 100))
    return next((each for each in fractions if each and abs(each - multiple) <= error), float(multiple))


def _roundest(constant: float, error: float) -> float:
    rounded = (round(constant, decimals) for decimals in range(7))
    return next((each for each in rounded if abs(each - constant) <= error), constant)


def find_budgets(
    sample: Columns,
    domains: Mapping[str, Domain],
    names: Sequence[str],
    moved: Collection[str],
    sums: Sequence[Sum],
) -> list[Budget]:
    """Parts that are never negative, and together stay within another column, but for those of known `sums`."""
    rows = {name: sample[name][:_ROWS_FOR_BUDGETS] for name in names}
    amounts = {name: np.nan_to_num(rows[name]) for name in names if domains[name].low >= 0}
    by_size = sorted(amounts, key=lambda name: -amounts[name].mean())
    first_rows = np.array([amounts[name][:256] for name in by_size])
    covered = [set(rule.columns) for rule in sums]
    found = []
    for limit in names if len(by_size) > 1 else ():
        seldom_over = np.mean(first_rows > rows[limit][:256], axis=1) <= 3 * _OVER_BUDGET
        candidates = [by_size[k] for k in np.flatnonzero(seldom_over) if by_size[k] != limit][:_MOST_PARTS]
        if sum(domains[name].high for name in candidates) <= domains[limit].low:
            continue
        for first in candidates:
            parts = _parts_within(rows[limit], {name: amounts[name] for name in (first, *candidates)})
            columns = limit, *sorted(parts, key=names.index)
            if (
                len(parts) > 1
                and not set(columns).isdisjoint(moved)
                and not any(set(columns) <= each for each in covered)
            ):
                covered.append(set(columns))
                found.append(Budget(columns, (1.0,) * len(parts), 0.0, _float_tolerance(columns, domains)))
    return found


def _parts_within(limit: np.ndarray, amounts: Columns) -> list[str]:
    """Take each amount in turn if it still fits. Returns those that would not fit, were they another row's."""
    room, parts = limit + 1e-6 * np.abs(limit), []
    for name, amount in amounts.items():
        if np.count_nonzero(amount > room) <= _OVER_BUDGET * np.count_nonzero(~np.isnan(limit)):
            room = room - amount
            parts.append(name)

    def matters(name: str) -> bool:
        other = np.roll(amounts[name], 1)
        is_over = (other > room + amounts[name]) & (other <= limit)
        return bool(np.count_nonzero(is_over) >= 10 * np.count_nonzero(room < 0) + 10)

    return list(filter(matters, parts))
