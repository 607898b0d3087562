"""Categories that are encoded by a hash of each level's text, for tables that are yet to be seen.

A list of the reference's levels would set apart any later table, even from the same source, since only the later
one can have levels that are not listed. That would pass for drift.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ..profile import ColumnProfile, Profile
from ..values import look_up, spelt
from .features import Coded, Feature, OneHot
from .points import Encoding
from .relevance import ROWS_TO_TELL, vocabulary_of

_GROUPS = 32
_BITS = 64


@dataclass(frozen=True)
class Grouped(OneHot):
    """A dimension for each group of levels, as in references of formats 1 and 2. `levels` is empty."""

    @property
    def dimensions(self) -> list[str]:
        return [*(f"{self.name}=(group {k + 1})" for k in range(_GROUPS)), f"{self.name}=(missing)"]

    def prepare(self, array: pa.Array) -> np.ndarray:
        levels = pc.unique(array.dictionary if pa.types.is_dictionary(array.type) else array)
        texts = [spelt(level, "number") for level in levels.drop_null().to_pylist()]
        groups = [xxhash.xxh3_64_intdigest(text.encode()) % _GROUPS for text in texts]
        return look_up(array, texts, [*groups, _GROUPS, _GROUPS])


def with_hashed(encoding: Encoding, names: list[str]) -> Encoding:
    """The named columns in groups, but for those that have hashed codes."""
    grouped = set(names) - {
        each.name for each in encoding.features if isinstance(each, Coded) and not each.levels
    }
    features = (
        Grouped(each.name, each.kind, (), True) if each.name in grouped else each
        for each in encoding.features
    )
    return replace(encoding, features=tuple(features))


def hashed_columns(encoding: Encoding) -> list[str]:
    return [each.name for each in encoding.features if isinstance(each, OneHot | Coded) and not each.levels]


def hash_rare_levels(encoding: Encoding, profile: Profile) -> Encoding:
    features = (
        Coded(each.name, each.kind, (), _BITS, _BITS**-0.5)
        if _has_rare_levels(each, profile[each.name])
        else each
        for each in encoding.features
    )
    return replace(encoding, features=tuple(features))


def _has_rare_levels(feature: Feature, column: ColumnProfile) -> bool:
    if not isinstance(feature, OneHot):
        return isinstance(feature, Coded)
    # About as many rows of a second table have an unseen level as there are levels seen once (Good and Turing).
    unseen = vocabulary_of([column]).unrepeated
    return column.count >= ROWS_TO_TELL and 4 * unseen**2 > column.count
