"""Which classes of a file's rows are totals of the others. A label alone proves nothing: Total is also a company."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product, takewhile
from operator import add
from typing import Literal, NamedTuple

import numpy as np

from ....errors import InputError
from .row_classes import MARGIN_ROWS, Layout, RowClass, Sums, add_sums
from .total_signs import names_a_statistic

Classes = frozenset[RowClass]
Verdict = Literal["proven", "doubtful", "real"]

_MOST_LEVELS = 4
# What a grand total is of the other rows' sum, if one or two levels of subtotals are among them.
_SHARES_BESIDE_SUBTOTALS = 1 / 2, 1 / 3
# How unlikely it must be, in bits, that real rows agree with the sums by chance.
_BITS_IF_SET_APART = 6
_BITS_IF_BLANK = 8
_BITS_IF_ORDINARY = 10
_BITS_BEYOND_DOUBT = 14
# Totals of rounded or withheld figures miss their sums by about this share.
_NEAR = 0.02
_PLAIN_LABELS = {"grand", "subtotal"}
_CHOICE = "Leave such rows out with `totals='drop'`, or read them as data with `totals='keep'`."


class _Claim(NamedTuple):
    """That the rows in `own` sum those in `others`. If so, all the `totals` go."""

    own: Classes
    others: Classes
    totals: Classes


def find_totals(layout: Layout, sums: Mapping[RowClass, Sums], drops_doubtful: bool) -> Classes:
    """Those that the sums prove. Doubtful ones are refused, unless they are to be dropped too."""
    margins = _margins(layout, sums, drops_doubtful)
    pooled = ({key._replace(position=None): each} for key, each in sums.items() if key not in margins)
    totals = _totals_among(layout, reduce(add_sums, pooled, {}), drops_doubtful)
    return margins | {key for key in sums if key._replace(position=None) in totals}


def _margins(layout: Layout, sums: Mapping[RowClass, Sums], drops_doubtful: bool) -> Classes:
    """The rows at the file's ends where a total or a mean stands among others, such as Min and Max, that it omits."""
    by_position = {key.position: key for key in sums}
    found: Classes = frozenset()
    for positions in range(layout.rows)[::-1], range(layout.rows):
        end = [by_position[at] for at in positions[:MARGIN_ROWS] if at in by_position]
        margins: dict[Verdict, list[RowClass]] = {}
        for margin in (end[:size] for size in range(2, len(end) + 1)):
            margins.setdefault(_margin_verdict(sums, margin, frozenset(sums) - found - set(margin)), margin)
        if "doubtful" in margins and not ("proven" in margins or drops_doubtful):
            raise InputError(
                f"{sums[margins['doubtful'][-1]].example} and the rows from there to the file's "
                f"{'end' if positions[0] else 'start'} look like totals and statistics. {_CHOICE}"
            )
        found |= set(margins.get("proven") or margins.get("doubtful", []))
    return found


def _margin_verdict(sums: Mapping[RowClass, Sums], margin: list[RowClass], inside: Classes) -> Verdict:
    """`margin` runs from an end of the file inwards."""
    statistics = [each for each in margin if names_a_statistic(sums[each].example.value)]
    named = list(takewhile(lambda each: each.labels or each.groups or each in statistics, margin[::-1]))
    is_all_named = len(named) == len(margin)
    # Totals without statistics are judged with the file's other totals.
    if not (inside and named) or (is_all_named and not statistics):
        return "real"
    others = _together(sums, inside)
    verdict: Verdict = "real"
    for each in (each for each in named if each.labels or each.groups):
        fit = _Fit.best(sums[each], others, [1, *_SHARES_BESIDE_SUBTOTALS] if is_all_named else [1])
        is_likely = fit.bits >= _BITS_IF_SET_APART or fit.is_whole or (fit.is_mean and others.rows > 2)
        if is_all_named and (is_likely if each.labels else fit.is_beyond_doubt):
            return "proven"
        is_alone = not any(other.labels & each.labels for other in sums if other != each)
        if is_alone and (fit.is_beyond_doubt or (is_all_named and fit.is_near)):
            with_margin = _Fit.of(sums[each], _together(sums, frozenset(sums) - {each}), 1)
            # The rows beyond it may add nothing to the sums, and so be data all the same.
            if not with_margin.summed or with_margin.summed < fit.summed:
                verdict = "doubtful"
    return verdict


def _totals_among(layout: Layout, sums: Mapping[RowClass, Sums], drops_doubtful: bool) -> Classes:
    left = dict(sums)
    passed_over: dict[RowClass, _Claim] = {}
    while claim := _strongest_claim(layout, left, drops_doubtful):
        passed_over |= dict.fromkeys(left.keys() - claim.totals - claim.others, claim)
        left = {key: each for key, each in left.items() if key not in claim.totals}
    # A proof that took some rows for other totals fails if they were real.
    if not drops_doubtful and (failed := [passed_over[key] for key in left if key in passed_over]):
        raise _doubt(_together(sums, failed[0].own))
    return frozenset(sums.keys() - left.keys())


def _strongest_claim(layout: Layout, sums: Mapping[RowClass, Sums], drops_doubtful: bool) -> _Claim | None:
    doubtful = None
    for claim in _claims(sums):
        if (verdict := _verdict(layout, sums, claim)) == "proven":
            return claim
        if verdict == "doubtful":
            doubtful = doubtful or claim
    _refuse_hidden_subtotals(sums)
    if doubtful and not drops_doubtful:
        raise _doubt(_together(sums, doubtful.own))
    return doubtful


def _refuse_hidden_subtotals(sums: Mapping[RowClass, Sums]) -> None:
    """A total that is half of the other rows' sum shows that they hold subtotals, but not which rows those are."""
    for own in dict.fromkeys(own for own, _ in _suspects(frozenset(sums)) if own and own != sums.keys()):
        total = _together(sums, own)
        is_labelled = all(each.labels for each in own)
        # Groups of unlabelled rows may have equal sums by design, as shares of 100 do.
        if not (is_labelled or total.rows == 1):
            continue
        others = _together(sums, frozenset(sums) - own)
        if not np.isclose(total.total, np.outer(_SHARES_BESIDE_SUBTOTALS, others.total), _NEAR, 0).any():
            continue
        fit = _Fit.best(total, others, _SHARES_BESIDE_SUBTOTALS)
        if fit.is_larger and fit.is_beyond_doubt and (is_labelled or fit.summed > 1):
            raise InputError(
                f"{total.example} is a total, and the other rows add up to a multiple of it. So they hold "
                "subtotals, which have no label. Remove those, or read every row as data with `totals='keep'`."
            )


def _doubt(rows: Sums) -> InputError:
    return InputError(
        f"{rows.example} looks like a row of totals, but the other rows' sums do not prove it. {_CHOICE}"
    )


def describe_totals(sums: Collection[Sums]) -> str:
    rows = sum(each.rows for each in sums)
    first = min(each.example for each in sums)
    what = "a row of totals:" if rows == 1 else f"{rows:,} rows of totals, such as"
    return f"{what} {first}"


def _together(sums: Mapping[RowClass, Sums], classes: Classes) -> Sums:
    return reduce(add, (each for key, each in sums.items() if key in classes))


def _claims(sums: Mapping[RowClass, Sums]) -> Iterator[_Claim]:
    """Each way in which some classes could be the totals of others."""
    every = frozenset(sums)
    unlabelled = frozenset(each for each in every if not each.labels)
    inner = frozenset(each for each in unlabelled if each.place != "last")
    ordinary = unlabelled | {each for each in every if each.place == "middle" and not _is_marked(each)}
    ungrouped = frozenset(each for each in unlabelled if not each.groups)
    for (own, totals), rest in product(
        dict.fromkeys(_suspects(every)), dict.fromkeys([every, ordinary, unlabelled, inner, ungrouped])
    ):
        if own and (others := rest - totals) and _may_be_passed_over(sums, every - totals - others, others):
            yield _Claim(own, others, totals)


def _suspects(every: Classes) -> Iterator[tuple[Classes, Classes]]:
    """The classes whose sum is to be tested, each time with those that go if it fits."""
    for label in sorted({label for each in every for label in each.labels}):
        having = frozenset(each for each in every if label in each.labels)
        # A row with a second label is a total of totals.
        yield frozenset(each for each in having if len(each.labels) == 1), having
        # A real row may share its label with the totals, but seldom their gaps or their place.
        shapes = sorted({(each.has_gaps, each.place) for each in having})
        for chosen in (each for size in range(len(shapes), 0, -1) for each in combinations(shapes, size)):
            some = frozenset(each for each in having if (each.has_gaps, each.place) in chosen)
            yield some, some
    # SQL's ROLLUP leaves the keys of its subtotals blank, as well as those of the grand total.
    unlabelled = [frozenset(each for each in every if each.has_gaps and not each.labels)]
    for group in sorted({group for each in every for group in each.groups}, key=str):
        unlabelled.append(frozenset(each for each in every if group in each.groups))
    for place in "first", "last":
        unlabelled.append(frozenset(each for each in every if each.place == place and not each.labels))
    yield from zip(unlabelled, unlabelled, strict=True)


def _may_be_passed_over(sums: Mapping[RowClass, Sums], spare: Classes, others: Classes) -> bool:
    """A total covers every row, but for averages and for other totals, which are as large as the table."""
    if not (spare := frozenset(each for each in spare if not _kinds(each) & {"mean"})):
        return True
    left, table = _together(sums, spare), _together(sums, others)
    is_large = np.abs(left.total) >= (1 - _NEAR) * np.abs(table.total)
    return bool(
        (is_large & (table.is_one_sided | ~table.is_one_sided.any()) & (left.rows < 2 * table.rows)).any()
    )


def _kinds(row_class: RowClass) -> set[str]:
    return {kind for _, kind in row_class.labels}


def _is_marked(row_class: RowClass) -> bool:
    return row_class.has_gaps or bool(_kinds(row_class) & {*_PLAIN_LABELS, "ends in total"})


def _verdict(layout: Layout, sums: Mapping[RowClass, Sums], claim: _Claim) -> Verdict:
    own, others = _together(sums, claim.own), _together(sums, claim.others)
    fit = _Fit.best(own, others, range(1, min(own.rows, _MOST_LEVELS) + 1))
    if frozenset.intersection(*(each.labels for each in claim.own)):
        return _labelled_verdict(layout, sums, claim, fit)
    if own.rows == 1 and all(each.has_gaps and each.place != "middle" for each in claim.own):
        if fit.bits >= _BITS_IF_BLANK or (
            fit.is_whole and (fit.summed > 1 or fit.bits >= _BITS_IF_SET_APART)
        ):
            return "proven"
        return "doubtful" if fit.towers and (fit.is_whole or fit.is_near) else "real"
    if not fit.is_beyond_doubt:
        return "real"
    if fit.summed > 1:
        return "proven"
    # One column is weaker evidence: a withdrawal may equal all the deposits.
    if layout.words and not all(each.has_gaps for each in claim.own):
        return "real" if set(layout.words) <= set(layout.two_sided) else "doubtful"
    return "real" if fit.unexplained else "proven"


def _labelled_verdict(layout: Layout, sums: Mapping[RowClass, Sums], claim: _Claim, fit: "_Fit") -> Verdict:
    own = claim.own
    labels = frozenset.intersection(*(each.labels for each in own))
    kinds = {kind for _, kind in labels}
    has_gaps = all(each.has_gaps for each in own)
    is_full_record = not has_gaps and not {name for name, _ in labels}.issuperset(layout.words)
    is_at_an_end = any(each.place != "middle" for each in own)
    is_set_apart = bool(kinds & _PLAIN_LABELS) or has_gaps or (is_at_an_end and not is_full_record)
    if any(labels <= each.labels for each in sums.keys() - claim.totals):
        # Of the many ways to split the rows that share a label, one may fit by chance.
        is_one = _together(sums, own).rows == 1
        if fit.is_beyond_doubt or (is_set_apart and is_one and is_at_an_end and fit.bits >= _BITS_IF_BLANK):
            return "proven"
        return "doubtful" if is_set_apart and fit.is_whole and fit.bits >= _BITS_IF_SET_APART else "real"

    is_single = _together(sums, claim.totals).rows == 1
    is_footer = is_single and not is_full_record and all(each.place == "last" for each in own)
    is_margin = is_footer and bool(kinds & {"all", "mean"})
    # In the usual place and with the usual label, even the sum of a few small numbers will do.
    is_usual = bool(kinds & _PLAIN_LABELS) or (is_footer and bool(kinds & {"total", "all"}))
    is_likely = is_set_apart or "ends in total" in kinds or (fit.is_whole and not is_single)
    needed = _BITS_IF_SET_APART if is_likely else _BITS_IF_ORDINARY
    if (
        fit.is_beyond_doubt
        or (fit.bits >= needed and (is_usual or fit.summed >= fit.unexplained))
        or (fit.is_whole and (is_usual or (is_set_apart and fit.summed > 1 and fit.bits > 0)))
        or (is_margin and fit.is_mean and _together(sums, claim.others).rows > 2)
    ):
        return "proven"
    is_only_gap = has_gaps and is_at_an_end and all(each in own for each in sums if each.has_gaps)
    repeats_the_only_row = _together(sums, claim.others).rows == 1 and fit.is_mean
    is_doubtful = (
        fit.is_near
        or (is_margin and fit.is_weighted_mean)
        or (is_usual and (fit.is_near_in_any or repeats_the_only_row))
        or (fit.bits > 0 and (is_usual or fit.is_whole))
        or ("grand" in kinds and not is_full_record)
        or ("subtotal" in kinds and not is_full_record and fit.towers)
        or (has_gaps and bool(kinds & {"subtotal", "ends in total"}) and not is_single and fit.is_larger)
        or (is_single and is_set_apart and (fit.towers or (is_only_gap and "total" in kinds)))
    )
    return "doubtful" if is_doubtful else "real"


@dataclass(frozen=True)
class _Fit:
    """How well some rows' sums agree with the other rows'. The counts are of columns."""

    summed: int
    averaged: int
    unexplained: int
    bits: float
    """About -log2 of the chance that real rows would agree as well."""
    is_near: bool
    """Whether the sums nearly agree in most columns."""
    is_near_in_any: bool
    is_larger: bool
    """Whether the mean is well above the other rows' in most columns."""
    towers: bool
    """Whether the sum is well above every other row in most columns."""
    is_weighted_mean: bool
    """Whether every value has all its digits and is close to the mean, as in the margin of a table of means."""

    @property
    def is_beyond_doubt(self) -> bool:
        """Among many columns some agree by chance, so the bits must also pay for the choice of those that do."""
        choices = math.comb(self.summed + self.unexplained, self.summed)
        return self.bits - math.log2(choices) >= _BITS_BEYOND_DOUBT

    @property
    def is_mean(self) -> bool:
        return self.averaged > 0 and not self.unexplained

    @classmethod
    def best(cls, own: Sums, others: Sums, levels: Iterable[float]) -> "_Fit":
        fits = (cls.of(own, others, each) for each in levels)
        return max(fits, key=lambda each: (each.bits, each.summed, each.is_near))

    @property
    def is_whole(self) -> bool:
        return self.summed > 0 and not self.unexplained

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, own: Sums, others: Sums, levels: float) -> "_Fit":
        """Subtotals and a grand total make two `levels`, and add up to twice the table."""
        expected = levels * others.total
        error = np.abs(own.total - expected)
        spread = np.sqrt(others.squares)
        # Whole numbers add up exactly. Fractions may each have been rounded for show.
        rounding = others.unit * np.sqrt(others.present) + np.minimum(own.unit, 1) * np.sqrt(own.present) / 2
        rounding = np.minimum(rounding + 1e-7 * (spread + np.abs(expected)), 0.005 * np.abs(expected))
        tolerance = np.where(others.unit >= 1, 1e-13 * np.abs(expected), rounding)
        filled = (own.present > 0) & (others.present > 0) & ((own.total != 0) | (expected != 0))
        # Rows that are as many as the others have the same sum of years, say, without being totals.
        can_tell = filled & (others.nonzero > 1) & (3 * own.rows <= 2 * levels * others.rows)
        summed = can_tell & (error <= tolerance)
        mean = others.total / others.present
        deviation = np.sqrt(others.squares / others.present - np.square(mean))
        # A mean may be rounded to a whole number only where so close a match is rare.
        shown_to = np.clip(own.unit, 1e-9, np.where(deviation > 50, 1, 0.1))
        is_mean = np.abs(own.total - mean) <= shown_to / 2
        is_close = (own.unit == 0) & (np.abs(own.total - mean) <= deviation / np.sqrt(others.present))
        averaged = filled & ~summed & is_mean & (own.rows == 1)
        # To agree, real rows would have to be as large as so many others, and then to hit the very value.
        rows_worth = np.square(others.total) / others.squares / own.rows
        bits = np.log2(spread / np.maximum(2 * tolerance, others.unit) * np.maximum(1, rows_worth))
        bits = np.where(others.is_one_sided | (bits >= _BITS_BEYOND_DOUBT), np.maximum(bits, 0), 0)
        is_large = others.is_one_sided & (np.abs(own.total / own.present) > 1.5 * np.abs(mean))
        near = can_tell & is_large & (error <= _NEAR * np.abs(expected)) & (others.rows > 2)

        def in_most(columns: np.ndarray) -> bool:
            return bool(2 * (columns & filled).sum() > filled.sum())

        return cls(
            int(summed.sum()),
            int(averaged.sum()),
            int((filled & ~summed & ~averaged).sum()),
            # Columns that are multiples of each other give the same bits, and are one piece of evidence.
            float(np.unique(bits[summed].round(9)).sum()),
            in_most(near),
            bool(near.any()),
            in_most(is_large),
            in_most(is_large & (np.abs(own.total) > spread)),
            bool(filled.any() and is_close[filled].all()),
        )
