"""The sketch of one column, whether it holds numbers, words or times."""

import string
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...kernels.cpu.counting import scramble
from ...kernels.cpu.sketching import SHAPES, describe_words, digest_numbers
from ..names import simplified
from ..schema import Column
from ..values import holds, level_codes, on_own_clock, spelt
from ..values import numbers as numbers_of
from .digests import LeastDigests
from .numbers import NumberSketch, read_only, values_of

NUMBERS, WORDS, TIMES, NOTHING = holds("number"), holds("text"), holds("time"), holds("empty")
BUCKETS = 128
HOUR = 3600e6
_DIGESTS_OF_KEYS = 512
_DIGESTS_OF_FRACTIONS = 64
_EXACT_INTEGERS = 2**53
_BYTES_OF = {
    "capitals": string.ascii_uppercase.encode(),
    "small letters": string.ascii_lowercase.encode(),
    "digits": string.digits.encode(),
    "spaces": string.whitespace.encode(),
    "accents": bytes(range(128, 256)),
}
_SHAPE_OF = np.array(
    [
        1 << SHAPES.index(next((k for k, own in _BYTES_OF.items() if byte in own), "marks"))
        for byte in range(256)
    ],
    np.uint8,
)
_BITS_OF_SHAPES = np.arange(256)[:, None] >> np.arange(len(SHAPES)) & 1


class LevelLimit(NamedTuple):
    """A column's words are listed for as long as they are no more than this."""

    words: int
    characters: int

    def applied(self, levels: dict[str, int]) -> dict[str, int] | None:
        return levels if len(levels) <= self.words and sum(map(len, levels)) <= self.characters else None


@dataclass(frozen=True, eq=False)
class ColumnSketch:
    present: int = 0
    numbers: NumberSketch = field(default_factory=NumberSketch)
    """Of the values; for words, of their lengths. Times are in microseconds since 1970."""
    digests: LeastDigests | None = None
    tallies: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """For times, the rows in each hour of the day, and then the sum of their minutes ahead of UTC.

    For words, those with each of `SHAPES`, and then those in each of
    `BUCKETS` classes of digests, which show a common word even if the words are too many to list."""
    levels: dict[str, int] | None = None
    """The rows at each word, unless the words are too many."""

    def merged(self, other: "ColumnSketch", limit: LevelLimit) -> "ColumnSketch":
        if not (self.present and other.present):
            return self if self.present else other
        levels = (
            self.levels and other.levels and limit.applied(dict(Counter(self.levels) + Counter(other.levels)))
        )
        return ColumnSketch(
            self.present + other.present,
            self.numbers + other.numbers,
            self.digests and other.digests and self.digests + other.digests,
            self.tallies + other.tallies if len(self.tallies) == len(other.tallies) else self.tallies[:0],
            levels or None,
        )

    def levels_of_numbers(self, most: int) -> dict[str, int] | None:
        """For a few whole numbers, which may be codes."""
        counts = self.numbers.value_counts(most) if self.numbers.whole == self.present else None
        return (counts and {spelt(value, "number"): count for value, count in counts.items()}) or None


def content_of(column: Column) -> str:
    """What a column holds, in words. Two columns can be compared if this is the same."""
    if column.unread or column.kind == "vector":
        return column.unread or f"vectors of {column.width}"
    return NUMBERS if column.is_coded else holds(column.kind)


def salt_of(name: str) -> np.uint64:
    """Gives equal values in two columns different digests."""
    return np.uint64(xxhash.xxh3_64_intdigest(simplified(name).encode(errors="replace")))


def number_digests(
    array: pa.Array, values: np.ndarray, salt: np.uint64, rows: np.ndarray, are_long: bool
) -> np.ndarray:
    """As `digest_numbers`. If they `are_long`, integers count with the digits that their `values` have lost."""
    digests = digest_numbers(read_only(values), salt, rows)
    if are_long and pa.types.is_integer(array.type):
        lost = scramble(array.fill_null(0).to_numpy().view(np.uint64), 0) * (
            np.abs(values) >= _EXACT_INTEGERS
        )
        digests += lost
        rows += lost
    return digests


def sketch_numbers(array: pa.Array, values: np.ndarray, salt: np.uint64, rows: np.ndarray) -> ColumnSketch:
    """`values` are those of the array of numbers or times. Their digests are added to those of the `rows`."""
    numbers = NumberSketch.of(values)
    are_long = max(-numbers.minimum, numbers.maximum) >= _EXACT_INTEGERS
    digests = number_digests(array, values, salt, rows, are_long)
    counts = None
    if not (numbers.shift or numbers.infinite or are_long):
        counts = numbers.counts
        digests = digest_numbers(read_only(values_of(numbers.bins)), salt, np.zeros(len(counts), np.uint64))
    most = _DIGESTS_OF_KEYS if numbers.whole == numbers.finite else _DIGESTS_OF_FRACTIONS
    sketch = ColumnSketch(numbers.finite + numbers.infinite, numbers, LeastDigests.of(most, digests, counts))
    if not pa.types.is_temporal(array.type) or pa.types.is_time(array.type):
        return sketch
    wall = wall_clock(array, values)
    hours = hours_of(wall)
    ahead = 0 if wall is values else round(np.nansum(wall - values) * 60 / HOUR)
    return replace(sketch, tallies=np.append(np.bincount(hours[hours >= 0], minlength=24), ahead))


def wall_clock(array: pa.Array, values: np.ndarray) -> np.ndarray:
    """The `values` of an array of times, as its own zone's clock shows them."""
    if getattr(array.type, "tz", None) in (None, "UTC"):
        return values
    return numbers_of(on_own_clock(array)).astype(np.float64)


def hours_of(times: np.ndarray) -> np.ndarray:
    """The hour of the day, or -1."""
    hours = np.floor(times / HOUR)
    return np.fmax(hours - 24 * np.floor(hours / 24), -1).astype(np.intp)


class Spelling(NamedTuple):
    """A column of words, described once for each entry of its dictionary. Without one, each row is an entry."""

    words: pa.Array
    codes: np.ndarray
    """Each row's entry. A missing value has the number of entries."""
    counts: np.ndarray
    digests: np.ndarray
    lengths: np.ndarray
    shapes: np.ndarray

    @classmethod
    def of(cls, array: pa.Array, salt: np.uint64) -> "Spelling":
        if pa.types.is_dictionary(array.type):
            words, codes = array.dictionary, level_codes(array).astype(np.intp)
            counts = np.bincount(codes, minlength=len(words) + 1)[:-1]
            if not counts.all():
                used = counts > 0
                words, codes, counts = (
                    words.filter(used),
                    np.append(used.cumsum() - 1, used.sum())[codes],
                    counts[used],
                )
        else:
            words, codes = array.drop_null(), np.arange(len(array))
            if array.null_count:
                is_valid = array.is_valid().to_numpy(zero_copy_only=False)
                codes = np.where(is_valid, is_valid.cumsum() - 1, len(words))
            counts = np.ones(len(words), np.int64)
        words = words.cast(pa.large_string())
        _, offsets, text = words.buffers()
        bounds = np.frombuffer(offsets or bytes(8), np.int64)[words.offset :][: len(words) + 1]
        letters = np.frombuffer(text or b"", np.uint8)
        return cls(
            words, codes, counts, *describe_words(read_only(bounds), read_only(letters), _SHAPE_OF, salt)
        )

    def by_row(self, values: np.ndarray, missing: float) -> np.ndarray:
        return np.concatenate([values, np.array([missing], values.dtype)]).take(self.codes)


def sketch_words(
    array: pa.Array, salt: np.uint64, rows: np.ndarray, limit: LevelLimit
) -> tuple[ColumnSketch, np.ndarray | None]:
    """Also each row's place among the sketch's levels, if it has any. A missing value comes after them."""
    spelling = Spelling.of(array, salt)
    digests = LeastDigests.of(_DIGESTS_OF_KEYS, spelling.digests, spelling.counts)
    # Twice the limit is far beyond the estimate's error.
    if not pa.types.is_dictionary(array.type) and digests.distinct < 2 * limit.words:
        array = array.dictionary_encode()
        spelling = Spelling.of(array, salt)
    rows += spelling.by_row(spelling.digests, 0)
    levels = None
    if pa.types.is_dictionary(array.type) and len(spelling.words) <= limit.words:
        levels = limit.applied(dict(zip(spelling.words.to_pylist(), spelling.counts.tolist(), strict=True)))
    shapes = np.bincount(spelling.shapes, spelling.counts, 256).astype(np.int64) @ _BITS_OF_SHAPES
    buckets = np.bincount((spelling.digests % np.uint64(BUCKETS)).astype(np.intp), spelling.counts, BUCKETS)
    lengths = NumberSketch.of_counts(spelling.lengths, spelling.counts)
    tallies = np.concatenate([shapes, buckets.astype(np.int64)])
    return ColumnSketch(
        lengths.finite, lengths, digests, tallies, levels or None
    ), spelling.codes if levels else None
