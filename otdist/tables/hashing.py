"""Categories with many rare levels, encoded without looking at how often each occurs.

Levels that are kept for being the reference's commonest are commoner there than in a second table from the same
source, at any size. That would pass for drift.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from .encoding import Encoding
from .features import MAX_ENCODED_LEVELS, OneHot
from .profile import ColumnProfile, Profile
from .values import look_up, spelt

_GROUPS = 32
_ROWS_TO_TELL = 30


@dataclass(frozen=True)
class Hashed(OneHot):
    """A dimension for each group of levels, which a hash of their text decides. `levels` is empty."""

    @property
    def dimensions(self) -> list[str]:
        return [*(f"{self.name}=(group {k + 1})" for k in range(_GROUPS)), f"{self.name}=(missing)"]

    def prepare(self, array: pa.Array) -> np.ndarray:
        levels = pc.unique(array.dictionary if pa.types.is_dictionary(array.type) else array)
        texts = [spelt(level, "number") for level in levels.drop_null().to_pylist()]
        groups = [xxhash.xxh3_64_intdigest(text.encode()) % _GROUPS for text in texts]
        return look_up(array, texts, [*groups, _GROUPS, _GROUPS])


def with_hashed(encoding: Encoding, names: list[str]) -> Encoding:
    features = (
        Hashed(each.name, each.kind, (), True) if each.name in names else each for each in encoding.features
    )
    return replace(encoding, features=tuple(features))


def hashed_columns(encoding: Encoding) -> list[str]:
    return [each.name for each in encoding.features if isinstance(each, Hashed)]


def hash_rare_levels(encoding: Encoding, profile: Profile) -> Encoding:
    return with_hashed(encoding, [name for name in encoding.columns if _has_rare_levels(profile[name])])


def _has_rare_levels(column: ColumnProfile) -> bool:
    if column.level_counts is None:
        return False
    # About as many rows of a second table have an unseen level as there are levels seen once (Good and Turing).
    unseen = np.count_nonzero(column.level_counts == 1)
    above_noise = column.count >= _ROWS_TO_TELL and 4 * unseen**2 > column.count
    return bool(above_noise or np.count_nonzero(column.level_counts) > MAX_ENCODED_LEVELS)
