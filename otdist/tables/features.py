"""How one column becomes dimensions, and which columns are unfit to."""

import math
import re
from dataclasses import astuple, dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..kernels.cpu.encode import one_hot, standardise, standardise_rows
from .profile import ColumnProfile
from .schema import Kind
from .values import infinity_error, look_up, numbers, vectors

MAX_ENCODED_LEVELS = 32
REACH = 20.0
"""Past this many scales from the centre values grow logarithmically, so one row cannot outweigh the rest."""

_FLOAT32_REACH = 1e38
# In scales. This near, float32 moves a value by under a hundred-thousandth of one.
_NEAR_ZERO = 100
_INFLATION = 5
_ROWS_TO_TELL = 30
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index))$|[a-z](Id|ID)$")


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
    reach: ClassVar[float] = REACH

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf and 1 / self.scale < math.inf):
            raise InputError(
                f"Column {self.name!r} is too large or too small to scale: its spread is {self.scale}"
            )

    @property
    def dimensions(self) -> list[str]:
        return [self.name, f"{self.name}=(missing)"] if self.marks_missing else [self.name]

    def prepare(self, array: pa.Array) -> np.ndarray:
        return numbers(array)

    def write(self, values: np.ndarray, out: np.ndarray) -> int:
        """From prepared values, fill a row of `out` for each dimension. Returns the first infinity's place, or -1."""
        if self.marks_missing:
            np.isnan(values, out=out[1])
        return standardise(values, self.centre, 1 / self.scale, self.reach, self.is_rounded, out[0])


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


Feature = Scaled | OneHot | Vector


def feature_from_json(entry: dict) -> Feature:
    fields: dict = {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
    return (OneHot if "levels" in entry else Vector if entry["kind"] == "vector" else Scaled)(**fields)


def fit_feature(profile: ColumnProfile) -> Feature:
    marks_missing = profile.missing > 0
    if profile.kind == "category":
        levels = tuple(sorted(profile.commonest(MAX_ENCODED_LEVELS)))
        return OneHot(profile.name, profile.kind, levels, marks_missing)
    if profile.first_infinite is not None:
        raise infinity_error(profile.name, profile.first_infinite)
    if profile.moments is not None:
        counts, means, squares = profile.moments
        spread = math.sqrt(np.sum(squares / np.maximum(1, counts)))
        return Vector(profile.name, profile.kind, tuple(means.tolist()), spread or 1.0, marks_missing)
    centre, scale = _centre_and_scale(profile)
    # A few distinct values lie far apart, and their ties would show the smallest move.
    near = _NEAR_ZERO if profile.counts is None else _NEAR_ZERO**2
    is_rounded = profile.kind == "number" and abs(centre) < near * scale and 1e-20 < scale < 1e20
    return Scaled(profile.name, profile.kind, centre, scale, marks_missing, is_rounded)


@np.errstate(over="ignore", invalid="ignore")
def _centre_and_scale(profile: ColumnProfile) -> tuple[float, float]:
    """The mean and standard deviation; of the winsorised column, if outliers inflate them."""
    if len(profile.counts or ()) == 1:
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


def why_unusable(profile: ColumnProfile) -> str | None:
    """Why a column cannot be a feature, even if asked for."""
    if unread := profile.column.unread:
        return f"unread, since it holds {unread}"
    if not profile.count:
        return "empty"
    return "free text, or too many distinct values" if profile.kind == "text" else None


def why_unhelpful(profile: ColumnProfile) -> str | None:
    """Why a column is not a feature unless asked for."""
    counts = profile.counts
    if counts is not None and len(counts) == 1 and not profile.missing and not profile.infinite:
        return "constant"
    if profile.moments is not None and not (profile.moments[2].any() or profile.missing or profile.infinite):
        return "constant"
    if profile.count < _ROWS_TO_TELL:
        return None
    if profile.kind == "category" and len(counts or ()) > profile.count / 2:
        return "an identifier or free text: most rows have a value of their own"
    return "an identifier" if profile.kind == "number" and _numbers_rows(profile) else None


def _numbers_rows(profile: ColumnProfile) -> bool:
    """Whole numbers that are named as keys are, or that never repeat and either rise or fill their range."""
    sample = profile.sample
    distinct = len(np.unique(profile.sample))
    if distinct < _ROWS_TO_TELL or np.any(sample % 1):
        return False
    if _IDENTIFIER.search(profile.name) and (distinct == len(sample) or profile.name.lower().endswith("id")):
        return True
    dense = profile.maximum - profile.minimum < 2 * profile.count
    return distinct == len(sample) and (dense or bool(np.all(np.diff(sample) > 0)))
