"""Read several sources at once, so that what they have in common is read and computed once."""

import copy
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .source import Source


def walk(sources: Sequence[Source]) -> list[Source]:
    """These sources and all that they derive from, each once, and after its inputs."""
    return list(dict.fromkeys(each for source in sources for each in (*walk(source.inputs), source)))


def substituted(sources: Sequence[Source], change: Callable[[Source], Source]) -> list[Source]:
    """Copies in which `change` has been applied to every source. What was shared stays shared."""
    changed: dict[Source, Source] = {}
    for source in walk(sources):
        own = source
        if source.inputs:
            own = copy.copy(source)
            own.inputs = [changed[each] for each in source.inputs]
        changed[source] = change(own)
    return [changed[source] for source in sources]


def scan(sources: Sequence[Source], start: int, stop: int) -> list[Iterator[Any]]:
    """The pieces of each source. A piece is kept until all have taken it, so their readers should keep abreast."""
    sources = _with_common_reads(sources)
    readers = Counter([*sources, *(each for source in walk(sources) for each in source.inputs)])
    streams: dict[Source, list[Iterator[Any]]] = {}
    for source in walk(sources):
        inputs = [streams[each].pop() for each in source.inputs]
        pieces = source.derive(start, *inputs) if inputs else source.pieces(start, stop)
        streams[source] = _tee(pieces, readers[source])
    return [streams[source].pop() for source in sources]


def _with_common_reads(sources: Sequence[Source]) -> list[Source]:
    widest: dict[Source, Source] = {}
    for source in walk(sources):
        widest[source] = source
        for other in list(widest.values()):
            if other is not widest[source] and (both := other.widened(widest[source])) is not None:
                widest = {key: both if each is other else each for key, each in widest.items()}
                widest[source] = both
                break
    return substituted(sources, lambda source: widest.get(source, source))


def _tee(pieces: Iterator[Any], count: int) -> list[Iterator[Any]]:
    """`itertools.tee` would keep dozens of pieces that every reader has passed."""
    queues: list[deque] = [deque() for _ in range(count)]

    def read(own: deque) -> Iterator[Any]:
        while True:
            if not own:
                if (piece := next(pieces, None)) is None:
                    return
                for queue in queues:
                    queue.append(piece)
            yield own.popleft()

    return list(map(read, queues))
