"""How one column becomes dimensions."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...kernels.cpu.encode import one_hot, signs, standardise, standardise_rows
from ..profile import ColumnProfile
from ..row_digests import word_hashes
from ..schema import Kind
from ..values import (
    as_words,
    codes_of,
    infinity_error,
    is_missing,
    look_up,
    numbers,
    same_but_for_rounding,
    vectors,
)
from .codes import OVERLAPS, hashed_codes, listed_codes, sign_size
from .relevance import holds_levels, vocabulary_of, with_values

MAX_ONE_HOT_LEVELS = 128
REACH = 20.0
"""Past this many scales from the centre values grow logarithmically, so one row cannot outweigh the rest."""

_FLOAT32_REACH = 1e38
# In scales. This near, float32 moves a value by under a hundred-thousandth of one.
_NEAR_ZERO = 100
_INFLATION = 5
_HASHED_BITS = 256
_HASHED_OVERLAP = 1 / 8
"""Two standard deviations of the inner product of random codes."""
_CHANCE_OF_A_MERGE = 1e-6
_LONG_INTEGER_STEP = 2**11
"""A float64 holds every multiple of this that a 64-bit integer does."""


@dataclass(frozen=True)
class Scaled:
    """A number or a time: (value - centre) / scale, and 0 where missing."""

    name: str
    kind: Kind
    centre: float
    scale: float
    marks_missing: bool
    is_rounded: bool = False
    """Whether values are first rounded to float32, so that a copy in float32 gives the very same points."""
    keeps_remainder: bool = False
    """Whether a last dimension holds what float32 rounds off the first, so that close values stay apart."""
    reach: ClassVar[float] = REACH

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf and 1 / self.scale < math.inf):
            raise InputError(
                f"Column {self.name!r} is too large or too small to scale: its spread is {self.scale}"
            )

    @property
    def dimensions(self) -> list[str]:
        return [
            self.name,
            *[f"{self.name}=(missing)"] * self.marks_missing,
            *[f"{self.name} (remainder)"] * self.keeps_remainder,
        ]

    def prepare(self, array: pa.Array) -> np.ndarray:
        """The values; or, if the remainder is kept, their offsets from the centre."""
        if not self.keeps_remainder:
            return numbers(array)
        if array.type not in (pa.int64(), pa.uint64()):
            return numbers(array).astype(np.float64) - self.centre
        whole = array.fill_null(0).to_numpy()
        rest = whole % _LONG_INTEGER_STEP
        return np.where(is_missing(array), np.nan, (whole - rest) - self.centre + rest)

    def write(self, values: np.ndarray, out: np.ndarray) -> int:
        """From prepared values, fill a row of `out` for each dimension. Returns the first infinity's place, or -1."""
        if self.marks_missing:
            np.isnan(values, out=out[1])
        if not self.keeps_remainder:
            return standardise(values, self.centre, 1 / self.scale, self.reach, self.is_rounded, out[0])
        scores = np.empty(len(values))
        if (place := standardise(values, 0.0, 1 / self.scale, self.reach, False, scores)) < 0:
            out[0] = scores
            out[-1] = scores - out[0]
        return place


class Unscaled(Scaled):
    """A number in its own units, however far out it lies."""

    reach = _FLOAT32_REACH


@dataclass(frozen=True)
class OneHot:
    """A category: a dimension for each of `levels`, and one for every other level, seen or not."""

    name: str
    kind: Kind
    levels: tuple[str, ...]
    marks_missing: bool

    @property
    def dimensions(self) -> list[str]:
        extra = ["(other)", "(missing)"] if self.marks_missing else ["(other)"]
        return [f"{self.name}={level}" for level in (*self.levels, *extra)]

    def prepare(self, array: pa.Array) -> np.ndarray:
        """Each row's dimension."""
        other = len(self.levels)
        return look_up(array, self.levels, [*range(other + 1), other + self.marks_missing])

    def write(self, values: np.ndarray, out: np.ndarray) -> int:
        one_hot(values, out)
        return -1


@dataclass(frozen=True)
class Coded:
    """A category of many levels. Each is a vector of signs, about as far from the others as one-hot levels are."""

    name: str
    kind: Kind
    levels: tuple[str, ...]
    """The commonest first. Without any, a hash of a level's text decides its signs."""
    bits: int
    size: float
    """Of each sign."""

    @property
    def dimensions(self) -> list[str]:
        return [f"{self.name}=(code {k + 1})" for k in range(self.bits)]

    def prepare(self, array: pa.Array) -> np.ndarray:
        """Each row's code."""
        if self.levels:
            # A missing value comes first, since it is often the commonest of all.
            places = codes_of(array, self.levels) + 1
            return listed_codes(len(self.levels) + 2)[places % (len(self.levels) + 2)]
        words = array if pa.types.is_dictionary(array.type) else as_words(array)
        return hashed_codes(np.where(is_missing(array), 0, word_hashes(words, as_written=True)), self.bits)

    def write(self, values: np.ndarray, out: np.ndarray) -> int:
        signs(values, self.size, out)
        return -1


@dataclass(frozen=True)
class Vector:
    """(value - centre) / scale, with one scale, so that the vector keeps its shape and weighs as one column does."""

    name: str
    kind: Kind
    centre: tuple[float, ...]
    scale: float
    marks_missing: bool

    @property
    def width(self) -> int:
        return len(self.centre)

    @property
    def dimensions(self) -> list[str]:
        return [
            *(f"{self.name}[{k}]" for k in range(self.width)),
            *[f"{self.name}=(missing)"] * self.marks_missing,
        ]

    def prepare(self, array: pa.Array) -> np.ndarray:
        if (width := getattr(array.type, "list_size", self.width)) != self.width:
            raise InputError(
                f"Column {self.name!r} holds vectors of {width:,} here, but {self.width:,} in the reference"
            )
        return vectors(array, self.width)

    def write(self, values: np.ndarray, out: np.ndarray) -> int:
        if self.marks_missing:
            np.isnan(values).all(axis=1, out=out[-1])
        return standardise_rows(values, np.array(self.centre), 1 / self.scale, out)


Feature = Scaled | OneHot | Coded | Vector


def feature_from_json(entry: dict) -> Feature:
    fields: dict = {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
    if "levels" in entry:
        return (Coded if "bits" in entry else OneHot)(**fields)
    return (Vector if entry["kind"] == "vector" else Scaled)(**fields)


def fit_feature(*columns: ColumnProfile) -> Feature:
    """From a column's profile in each table. Levels and gaps count in all, and the first that varies sets the scale."""
    name = columns[0].name
    marks_missing = any(each.missing for each in columns)
    present = with_values(columns)
    if holds_levels(present):
        return _fit_levels(name, present, marks_missing)
    first, last = present[0], present[-1]
    if first.first_infinite is not None:
        raise infinity_error(name, first.first_infinite)
    if first.moments is not None and last.moments is not None:
        means = first.moments[1]
        spread = _spread(first.moments) or _spread(last.moments) or math.dist(means, last.moments[1])
        return Vector(name, first.kind, tuple(means.tolist()), spread or 1.0, marks_missing)
    centre, scale = _centre_and_scale(first)
    if _has_one_value(first) and last.finite:
        if not _has_one_value(last):
            scale = _centre_and_scale(last)[1]
        elif not same_but_for_rounding(np.array(last.minimum), np.array(centre)):
            scale = abs(last.minimum - centre)
    # A few distinct values lie far apart, and their ties would show the smallest move.
    near = _NEAR_ZERO if first.counts is None else _NEAR_ZERO**2
    is_rounded = first.kind == "number" and abs(centre) < near * scale and 1e-20 < scale < 1e20
    return Scaled(name, first.kind, centre, scale, marks_missing, is_rounded)


def _fit_levels(name: str, columns: Sequence[ColumnProfile], marks_missing: bool) -> OneHot | Coded:
    words = vocabulary_of(columns)
    if not words.is_complete or any(each.kind == "text" and not each.words for each in columns):
        return Coded(name, "category", (), _HASHED_BITS, sign_size(_HASHED_BITS, _HASHED_OVERLAP))
    counts = words.counts
    if len(counts) <= MAX_ONE_HOT_LEVELS:
        return OneHot(name, "category", tuple(counts), marks_missing)
    levels = tuple(level for level, _ in counts.most_common())
    bits = 64 * listed_codes(len(levels) + 2).shape[1]
    return Coded(name, "category", levels, bits, sign_size(bits, OVERLAPS[bits]))


def _spread(moments: np.ndarray) -> float:
    counts, _, squares = moments
    return math.sqrt(np.sum(squares / np.maximum(1, counts)))


def _has_one_value(profile: ColumnProfile) -> bool:
    return len(profile.counts or ()) == 1


@np.errstate(over="ignore", invalid="ignore")
def _centre_and_scale(profile: ColumnProfile) -> tuple[float, float]:
    """The mean and standard deviation; of the winsorised column, if outliers inflate them."""
    if _has_one_value(profile):
        return profile.minimum, 1.0
    ordered = np.sort(profile.sample)
    # A column that is nearly all zeros has no spread left once 1% is cut, so then cut one value only.
    for cut in (math.ceil(len(ordered) / 100), 1):
        if len(ordered) > 2 * cut + 2 and ordered[cut] < ordered[-1 - cut]:
            bulk = np.clip(ordered, ordered[cut], ordered[-1 - cut])
            if not profile.std <= _INFLATION * bulk.std():
                return float(bulk.mean()), float(bulk.std())
            break
    return profile.mean, profile.std


def unscaled(feature: Feature, cost: str) -> Feature:
    if isinstance(feature, Vector):
        return replace(
            feature, centre=(0.0,) * feature.width if cost == "cosine" else feature.centre, scale=1.0
        )
    if not isinstance(feature, Scaled) or feature.kind != "number":
        return feature
    # Centring keeps float32's digits far from the origin, and changes no cost but the cosine.
    return Unscaled(*astuple(replace(feature, centre=0.0 if cost == "cosine" else feature.centre, scale=1.0)))


def for_l1(feature: Feature) -> Feature:
    """Sums of absolute differences between codes become what their squared distances were, as for one-hot levels."""
    return replace(feature, size=2 * feature.size**2) if isinstance(feature, Coded) else feature


def keeping_values_apart(feature: Feature, columns: Sequence[ColumnProfile]) -> Feature:
    """With a remainder, if float32 would give one score to values that differ."""
    if not isinstance(feature, Scaled):
        return feature
    known = (
        [*each.sample, *(each.value_counts or ()), each.minimum, each.maximum]
        for each in columns
        if each.finite
    )
    values = np.unique(np.concatenate(list(known)))
    # Values that were not sampled may lie one step from any others, and the ends are rounded most.
    if len(values) > 1 and not np.any(values % 1) and any(each.counts is None for each in columns):
        step = 1 if np.abs(values).max() >= 2**53 else math.gcd(*map(int, np.diff(values)))
        steps = np.arange(4.0) * step
        whole = np.concatenate([values[0] + steps, values[-1] - steps])
        merges = np.count_nonzero(np.diff(_scores(feature, whole).reshape(2, -1)) == 0)
    else:
        are_apart = ~same_but_for_rounding(values[:-1], values[1:])
        merges = np.count_nonzero(are_apart & (np.diff(_scores(feature, values)) == 0))
        # Among many fractions, a few are that close by chance.
        merges -= int(len(values) ** 2 * _CHANCE_OF_A_MERGE)
    return replace(feature, is_rounded=False, keeps_remainder=True) if merges > 0 else feature


def _scores(feature: Scaled, values: np.ndarray) -> np.ndarray:
    out = np.empty((len(feature.dimensions), len(values)), np.float32)
    feature.write(values, out)
    return out[0]
