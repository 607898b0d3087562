"""From text to the words that count."""

import unicodedata
from collections.abc import Collection

from ..errors import InputError

_ENGLISH = """
    a about above after again against all also although am among an and another any are aren around as at
    be because been before being below between both but by can cannot could couldn d did didn do does doesn
    doing don down during each either even ever every few for from further had hadn has hasn have haven having
    he her here hers herself him himself his how however i if in into is isn it its itself just ll m many may me
    might more most much must my myself neither no nor not now of off on once only onto or other others our ours
    ourselves out over own re s same shall she should shouldn since so some still such t than that the their
    theirs them themselves then there these they this those though through to too under until up upon us ve very
    was wasn we were weren what when where whether which while who whom whose why will with within without would
    wouldn yet you your yours yourself yourselves
"""
STOP_WORDS = frozenset(_ENGLISH.split())


class _Letters(dict[int, int]):
    """A table for `str.translate` that blanks all but letters and marks. `re` would split words at the marks."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LM" else ord(" ")
        return self[code]


_LETTERS = _Letters()


def split_words(text: str, stop_words: Collection[str] = STOP_WORDS) -> list[str]:
    """The runs of letters in a text, in lower case and Unicode's NFKC form.

    Args:
        text: In a language that is written with spaces.
        stop_words: Words to leave out; by default, common English ones.

    Returns:
        The words, in order.

    Examples:
        >>> split_words("The President greets the press.")
        ['president', 'greets', 'press']
    """
    if not isinstance(text, str):
        raise InputError(f"text must be a string, not {type(text).__name__}")
    if isinstance(stop_words, str):
        raise InputError("stop_words must be a collection of words, not one string")
    words = unicodedata.normalize("NFKC", text).lower().translate(_LETTERS).split()
    return [word for word in words if word not in stop_words]
