"""What one job has found out about remote folders, so that its steps need not each ask again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_known: ContextVar[dict[Any, Any] | None] = ContextVar("otdist_listings", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    token = _known.set(known_listings())
    try:
        yield
    finally:
        _known.reset(token)


def known_listings() -> dict[Any, Any]:
    """Outside `listing_once`, nothing that is put here is kept."""
    return {} if (known := _known.get()) is None else known
