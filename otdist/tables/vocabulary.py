"""How often each word of a column occurs: of all its words, or of a sample of them if they are too many."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..kernels.cpu.counting import scramble
from .encoding.codes import MOST_CODES
from .row_digests import word_hashes
from .selection.rows import Columns, Selection, glimpse
from .values import as_words, level_codes

MOST_WORDS = MOST_CODES - 2
"""Two more codes stand for an unlisted word and for a missing one."""
_GLIMPSED_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Beyond `MOST_WORDS`, those with the least hashes are kept. The counts are exact, whatever the rows' order."""

    entries: pa.RecordBatch
    """Each kept `word`, with its `hash` and `count`, by rising hash."""
    rows: int
    is_complete: bool = True
    digest: bytes = b""
    """Equal for two columns that were counted together, if they hold the same words row by row."""

    @classmethod
    def of(cls, array: pa.Array) -> "Vocabulary":
        coded = as_words(array).dictionary_encode()
        codes = level_codes(coded).astype(np.int32, copy=False)
        entries = _entries(coded.dictionary, np.bincount(codes, minlength=len(coded.dictionary) + 1)[:-1])
        digest = xxhash.xxh3_128_digest(codes.tobytes() + entries["hash"].to_numpy().tobytes())
        return cls._least(entries, len(coded) - coded.null_count, True, digest)

    @classmethod
    def listing(cls, counts: Mapping[str, int]) -> "Vocabulary":
        entries = _entries(pa.array(counts.keys(), pa.large_string()), np.array([*counts.values()], np.int64))
        return cls._least(entries, sum(counts.values()), True, b"")

    def __add__(self, other: "Vocabulary") -> "Vocabulary":
        entries = pa.concat_batches([self.entries, other.entries])
        digest = xxhash.xxh3_128_digest(self.digest + other.digest)
        return self._least(entries, self.rows + other.rows, self.is_complete and other.is_complete, digest)

    @classmethod
    def _least(cls, entries: pa.RecordBatch, rows: int, is_complete: bool, digest: bytes) -> "Vocabulary":
        hashes, firsts, places = np.unique(entries["hash"].to_numpy(), return_index=True, return_inverse=True)
        counts = np.bincount(places, entries["count"].to_numpy()).astype(np.int64)[:MOST_WORDS]
        kept = {
            "word": entries["word"].take(firsts[:MOST_WORDS]),
            "hash": hashes[:MOST_WORDS],
            "count": counts,
        }
        return cls(pa.record_batch(kept), rows, is_complete and len(hashes) <= MOST_WORDS, digest)

    @property
    def counts(self) -> Counter:
        """The rows of each kept word, in sorted order."""
        return Counter(
            dict(sorted(zip(*(self.entries[key].to_pylist() for key in ("word", "count")), strict=True)))
        )

    @property
    def distinct(self) -> float:
        """How many words there are; estimated to about 1% if only some are kept."""
        return len(self.entries) / self.kept_share

    @property
    def unrepeated(self) -> float:
        """How many of them occur once."""
        return np.count_nonzero(self.entries["count"].to_numpy() == 1) / self.kept_share

    @property
    def kept_share(self) -> float:
        """The chance that a word is among the `entries`."""
        return 1.0 if self.is_complete else self.entries["hash"][-1].as_py() / 2**64


def _entries(words: pa.Array, counts: np.ndarray) -> pa.RecordBatch:
    hashes = scramble(word_hashes(words, as_written=True), 0)
    return pa.record_batch({"word": words, "hash": hashes, "count": counts})


def count_words(selection: Selection, names: Sequence[str], executor: Executor) -> dict[str, Vocabulary]:
    """A large table is read whole only for the columns that repeat a word, or have few, in some of its chunks."""
    if not names:
        return {}
    some = glimpse(selection, _GLIMPSED_ROWS, names)
    found = _counted(some, executor)
    unsettled = [
        name for name, words in found.items() if words.is_complete or words.unrepeated < words.distinct
    ]
    if unsettled and len(some) < selection.rows:
        found |= count_all_words(selection, unsettled, executor)
    return found


def count_all_words(selection: Selection, names: Sequence[str], executor: Executor) -> dict[str, Vocabulary]:
    return _counted(selection.columns(names), executor)


def _counted(columns: Columns, executor: Executor) -> dict[str, Vocabulary]:
    (found,) = run(Rows(executor, columns), Fold("counting words", partial(_count, columns.names)))
    return dict(zip(columns.names, found, strict=True))


def _count(names: Sequence[str], start: int, batch: pa.RecordBatch) -> tuple[Vocabulary, ...]:
    return tuple(Vocabulary.of(batch[name]) for name in names)
