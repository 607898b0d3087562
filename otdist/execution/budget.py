"""The one memory budget. It is the caller's and never a cluster's, so a call gives one answer wherever it runs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

# A value is held as float64, and copied a few times on its way.
_BYTES_A_VALUE = 30
_MOST_VALUES = 2**24

_limit: ContextVar[int | None] = ContextVar("otdist_memory_limit", default=None)


@contextmanager
def memory_limit(size: int | None) -> Iterator[None]:
    """Keep within `size` bytes in this context."""
    token = _limit.set(size)
    try:
        yield
    finally:
        _limit.reset(token)


def sharing_memory(parts: int) -> AbstractContextManager[None]:
    """Divide the budget in this context, for work of which so many `parts` are held at once."""
    return memory_limit(values_in_memory() * _BYTES_A_VALUE // parts)


def values_in_memory() -> int:
    """How many values a subsample, or a table that is loaded whole, may have.

    It stops growing at 512 MB: larger subsamples gain little, and every larger limit then gives the same answer.
    """
    size = _limit.get()
    return _MOST_VALUES if size is None else min(_MOST_VALUES, size // _BYTES_A_VALUE)
