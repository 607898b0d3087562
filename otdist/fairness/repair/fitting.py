"""Fit a repair: choose its columns, find the rules that rows keep, and fit the maps on a subsample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import at_rates, subsampling
from ...jobs.describing import why_left_out
from ...randomness import row_key, stream
from ...tables.encoding.features import Feature, Scaled
from ...tables.encoding.points import Encoding
from ...tables.profile import ColumnProfile, Profile
from ...tables.selection.groups import Groups
from ...tables.selection.rows import ROW, Selection
from ...tables.surveys import Survey, profile_columns
from .classifier import Separation, most_telling, separations
from .constraints import find_constraints, taking_census
from .discovery import KeptRule
from .domains import EXACT_INTEGERS
from .maps import Maps, sampled_maps, smooth_maps
from .repairer import Repairer, columns_of, sample_of
from .restating import is_code, possible_originals

MAX_COLUMNS = 512
JUDGED_ROWS = 2**14
_FITTED_ROWS = 2**17
_NEGLIGIBLE_AUC = 0.015


class Unrepaired(NamedTuple):
    name: str
    reason: str | None
    is_feature: bool


class Fit(NamedTuple):
    """All that is learnt from a table, and all that a saved repair holds."""

    repairer: Repairer
    is_sampled: bool
    """Whether the sampled map was needed."""
    rules: list[KeptRule]
    unrepaired: list[Unrepaired]
    counts: np.ndarray
    """The rows of each group."""
    centres: np.ndarray
    scales: np.ndarray
    """Both for each repaired column."""


class Judged(NamedTuple):
    """The rows on which a classifier judges a repair."""

    counts: np.ndarray
    """The rows of each group in the whole selection."""
    rows: pa.RecordBatch
    others: Encoding | None
    """Of the features that are not repaired; None if those are not known."""


def why_unrepairable(column: ColumnProfile) -> str | None:
    if column.kind != "number":
        return {"time": "a date", "vector": "a vector"}.get(column.kind, "a category")
    if max(-column.minimum, column.maximum) >= EXACT_INTEGERS:
        return "numbers of over 15 digits"
    return None


def subsampling_groups(
    selection: Selection,
    groups: Groups,
    counts: np.ndarray,
    most: int,
    key: np.uint64,
    names: Sequence[str],
    width: int,
) -> Fold:
    """About `most` rows of each group, or fewer if so many rows of `width` values would not fit in memory."""
    rows = max(256, min(most, values_in_memory() // (4 * width * np.count_nonzero(counts))))
    choose = at_rates(key, np.minimum(1, rows / np.maximum(counts, 1)))
    codes = selection.derived(groups.of, groups.columns, np.int32)
    return subsampling(choose, [selection.columns([*names, *groups.columns, ROW]), codes])


def count_groups(
    selection: Selection, groups: Groups, classify: Callable[[pa.RecordBatch], np.ndarray], executor: Executor
) -> np.ndarray:
    codes = selection.derived(classify, groups.columns, np.int32)
    return run(Rows(executor, codes), Fold("count groups", partial(_count, len(groups.names))))[0]


def _count(size: int, start: int, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes, minlength=size)


def fit_repair(
    survey: Survey, groups: Groups, named: Sequence[str], amount: float, seed: int, executor: Executor
) -> tuple[Fit, Judged]:
    """The columns that the user has `named` are repaired even if they look like labels."""
    selection = survey.selection
    features, unrepaired = _choose(survey, _codes(survey, named))
    profile = _numeric_columns(survey, executor)
    columns = [each.name for each in features]
    counts = count_groups(selection, groups, groups.of, executor)
    if len(present := np.flatnonzero(counts)) < 2:
        raise InputError(
            f"`sensitive`: every row has {groups.names[present[0]]}, so there is nothing to repair"
        )

    some = partial(subsampling_groups, selection, groups, counts)
    fitted_columns = [*profile, *possible_originals(selection.table.columns)]
    judged_width = len(profile) + len(survey.encoding.names) - len(columns)
    fitted, judged, census = run(
        Rows(executor, selection.columns(groups.columns)),
        some(_FITTED_ROWS, row_key(seed, "repair's fitted rows"), fitted_columns, len(fitted_columns)),
        some(JUDGED_ROWS, row_key(seed, "repair's judged rows"), [*profile, *unrepaired], judged_width),
        taking_census(selection, profile, columns),
    )
    batch, unseen = fitted.values[0], judged.values[0]
    domains, rules, kept, staying = find_constraints(
        selection, profile, columns, named, groups, census, batch, executor
    )
    features, unrepaired = _choose(survey, unrepaired | staying)
    columns = list(domains)
    sample = sample_of(batch, columns_of(batch, columns), domains, rules, groups)
    weights = counts / np.bincount(sample.groups, minlength=len(counts)).clip(1)
    given = sample, weights, [np.array(list(map(columns.index, names))) for names in rules.categories], seed
    smooth = Repairer(domains, groups, smooth_maps(*given), rules, 1.0, seed)
    best = _more_thorough(smooth, partial(sampled_maps, *given), unseen) if amount else smooth

    reasons = {name: why_left_out(survey.encoding, name) for name in survey.encoding.left_out} | unrepaired
    fit = Fit(
        replace(best, amount=amount),
        best is not smooth,
        kept,
        [
            Unrepaired(name, why, name in unrepaired)
            for name, why in reasons.items()
            if name not in groups.columns
        ],
        counts,
        np.array([each.centre for each in features]),
        np.array([each.scale for each in features]),
    )
    others = Encoding(tuple(each for each in survey.encoding.features if each.name in unrepaired))
    return fit, Judged(counts, unseen, others)


def _more_thorough(smooth: Repairer, sampled_maps: Callable[[], Maps], unseen: pa.RecordBatch) -> Repairer:
    """The sampled map moves rows farther, so it is used only if the smooth one leaves more of the group to see."""

    def telling(repairer: Repairer) -> Separation | None:
        # The report's classifier has other rows to learn from, so that this choice does not flatter it.
        return most_telling(
            separations(
                repairer.moved(unseen), smooth.groups.of(unseen), stream(smooth.seed, "repair's choice")
            )
        )

    first = telling(smooth) if len(smooth.domains) > 1 else None
    if not first or first.auc < 0.5 + max(_NEGLIGIBLE_AUC, 2 * first.standard_error):
        return smooth
    second = telling(sampled := replace(smooth, maps=sampled_maps()))
    return sampled if second and second.auc < first.auc - first.standard_error else smooth


def _numeric_columns(survey: Survey, executor: Executor) -> Profile:
    """Those that a rule may name, whether they are features or not."""
    profile = {name: each for name, each in survey.profile.items() if each.kind == "number"}
    if unread := [name for name, each in profile.items() if not each.count + each.missing]:
        profile |= profile_columns(survey.selection, unread, executor)
    return {name: each for name, each in profile.items() if each.finite and not why_unrepairable(each)}


def _codes(survey: Survey, named: Sequence[str]) -> dict[str, str]:
    columns = (survey.profile[name] for name in survey.encoding.columns if name not in named)
    return {
        each.name: "a code; name it in `features` to repair it"
        for each in columns
        if each.kind == "number" and is_code(each)
    }


def _choose(survey: Survey, staying: dict[str, str]) -> tuple[tuple[Scaled, ...], dict[str, str]]:
    """The features to repair, and why the others cannot be."""
    reasons = {
        name: why for name in survey.encoding.columns if (why := why_unrepairable(survey.profile[name]))
    } | staying
    every: Sequence[Feature] = survey.encoding.features
    features = tuple(each for each in every if isinstance(each, Scaled) and each.name not in reasons)
    if not features:
        found = "; ".join(f"{name} is {why}" for name, why in list(reasons.items())[:8])
        raise InputError(f"No feature holds numbers to repair: {found}")
    if len(features) > MAX_COLUMNS:
        raise InputError(
            f"{len(features):,} columns hold numbers, and the limit is {MAX_COLUMNS}; name some in `features`"
        )
    return features, reasons
