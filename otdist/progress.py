"""Long stages announce themselves here; whoever wants to show progress listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]


def silent(name: str, total: int | None) -> AbstractContextManager[Advance]:
    """The listener that shows nothing."""
    return nullcontext(lambda amount: None)


_listener: ContextVar[Listener] = ContextVar("otdist_progress", default=silent)


def stage(name: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Open a stage of `total` units of work (None if unknown); call what it yields with the units done."""
    return _listener.get()(name, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hand every stage opened in this context to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
