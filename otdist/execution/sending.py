"""Send a pass's state to the workers, but a large part of it that never changes, such as a frame, only once."""

import io
import pickle
from copy import copy
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from .executor import Executor


class SentOnce:
    """A large value that never changes. Each worker keeps its copy for as long as the driver keeps the value."""


_sent: "WeakKeyDictionary[SentOnce, tuple[Any, Any]]" = WeakKeyDictionary()
"""The client that each was last sent through, and its future there."""


def sent_with_tasks(executor: Executor, stage: str, state: Any) -> Any:
    """An argument that tasks receive as `state`."""
    from dask.task_spec import Task

    if not _dumped(state, SimpleNamespace(write=id), buffer_callback=lambda buffer: None):
        return executor.share(stage, state)
    values = _dumped(state, rest := io.BytesIO())
    for value in values:
        client, future = _sent.get(value, (None, None))
        if client is not executor.client or future.cancelled():
            # The task holds a copy, since the value itself would then never be dropped.
            _sent[value] = executor.client, executor.share("table", copy(value))
    return Task(None, _loaded, executor.share(stage, rest.getvalue()), *(_sent[each][1] for each in values))


def _dumped(state: Any, file: Any, **options: Any) -> list[SentOnce]:
    """Pickle it with a number in the place of each value that is sent once, and return those."""
    from cloudpickle import Pickler

    found: dict[SentOnce, int] = {}

    class Skipping(Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return found.setdefault(value, len(found)) if isinstance(value, SentOnce) else None

    Skipping(file, **options).dump(state)
    return list(found)


def _loaded(rest: bytes, *values: SentOnce) -> Any:
    class Filling(pickle.Unpickler):
        def persistent_load(self, place: int) -> SentOnce:
            return values[place]

    # These bytes come from the driver, as every task does, and never from a file.
    return Filling(io.BytesIO(rest)).load()
