"""How far a column's words recur, within a table and across two, and whether only their numbering makes them."""

import math
import operator
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from ..vocabulary import Vocabulary

_DIGITS = re.compile("[0-9]+")
_MOST_DIGITS = 20


def recurring_share(tables: Sequence[Vocabulary]) -> float:
    """The share of rows whose word is also in another row of any table, in the table where that share is highest."""
    pooled = reduce(operator.add, tables)
    hashes = pooled.entries["hash"].to_numpy()
    recurring = hashes[pooled.entries["count"].to_numpy() > 1]
    # A sample of the words may miss the few that fill many rows, but it does tell how many rows they leave.
    shares = [1 - each.unrepeated / each.rows for each in tables]
    for table in tables:
        own, counts = (table.entries[key].to_numpy() for key in ("hash", "count"))
        shares.append(counts[np.isin(own, recurring)].sum() / max(1, counts[own <= hashes[-1]].sum()))
    return max(shares)


def are_keys(tables: Sequence[Vocabulary]) -> bool:
    """Whether nearly every row has a word to itself, within its own table."""
    return all(each.unrepeated >= 0.9 * each.rows for each in tables)


def overlap_by_numbering(first: Vocabulary, second: Vocabulary) -> bool:
    """Whether two tables share about as many words as they would if one were numbered a step further on.

    Unrelated tables both have `row7`, but then the second has `row8` too. Names, and codes that stand for the same
    things in both, lose their overlap under such a shift.
    """
    pooled = first + second
    a, b = (_stems_and_numbers(each, pooled.entries["hash"][-1].as_py()) for each in (first, second))
    steps = Counter(y - x for (stem, x), (other, y) in pairwise(sorted(a | b)) if stem == other)
    if not steps:
        return False
    ((step, _),) = steps.most_common(1)
    shifted = sum((stem, number + shift) in b for stem, number in a for shift in (step, -step))
    # In a sample of the words, a shared word is kept in both tables or neither, but its neighbour only by chance.
    by_chance = shifted / 2 / pooled.kept_share
    return len(a & b) <= 2 * by_chance + 3 * math.sqrt(by_chance)


def _stems_and_numbers(words: Vocabulary, highest_hash: int) -> set[tuple[str, int]]:
    """`P-0017` becomes ("P-", 17)."""
    kept = words.entries["word"].filter(words.entries["hash"].to_numpy() <= np.uint64(highest_hash))
    return {
        (_DIGITS.sub("", word), int("".join(_DIGITS.findall(word))[-_MOST_DIGITS:] or 0))
        for word in kept.to_pylist()
    }
