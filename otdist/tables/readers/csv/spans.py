"""Cut text files at row ends, so that each span can be parsed apart.

A line end is a row's end if an even number of quotes come before it. A stray quote can upset that, but never
unnoticed: the span before the first wrong cut starts at a true row, and is found to end inside a quoted cell.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....execution.executor import Executor
from ....execution.fold import run_each
from ....files.location import Location, reading
from .file import CsvFile, Span

# With the end of its last row, it is usually one block.
SPAN_BYTES = 2**22 - 2**16
_LONGEST_SPAN = 16
_SEARCHED_BYTES = 2**16
_QUOTE = ord('"')
_LINE_END = ord("\n")


class _Census(NamedTuple):
    """Of one range of bytes."""

    quotes: int
    lines: int
    first_ends: list[tuple[int, int] | None]
    """After an even and after an odd number of quotes: where the first line ends, and how many lines that makes."""


def cut_files(files: Sequence[CsvFile], executor: Executor) -> list[tuple[int, Span]]:
    """Each span, after the number of its file."""
    sizes = [file.location.fs.size(file.location.path) if file.can_be_cut else 0 for file in files]
    starts = [range(0, size, SPAN_BYTES) if size > SPAN_BYTES else range(0) for size in sizes]
    ranges = [(file.location, start) for file, own in zip(files, starts, strict=True) for start in own]
    found = iter(
        run_each(executor, "finding rows", partial(_census, SPAN_BYTES), ranges, 64) if ranges else ()
    )
    return [
        (number, span)
        for number, (file, size, own) in enumerate(zip(files, sizes, starts, strict=True))
        for span in _spans([next(found) for _ in own], size, file.header.lines)
    ]


def _census(size: int, place: tuple[Location, int]) -> _Census:
    location, start = place
    with reading(location):
        data = np.frombuffer(location.fs.cat_file(location.path, start=start, end=start + size), np.uint8)
    head = data[:_SEARCHED_BYTES]
    ends = np.flatnonzero(head == _LINE_END)
    parities = np.searchsorted(np.flatnonzero(head == _QUOTE), ends) % 2
    firsts = [np.flatnonzero(parities == parity)[:1].tolist() for parity in (0, 1)]
    return _Census(
        int(np.count_nonzero(data == _QUOTE)),
        int(np.count_nonzero(data == _LINE_END)),
        [(start + int(ends[first[0]]) + 1, first[0] + 1) if first else None for first in firsts],
    )


def _spans(ranges: list[_Census], size: int, header_lines: int) -> list[Span]:
    cuts = [(0, 0)]
    quotes = lines = 0
    for number, census in enumerate(ranges):
        # Many line ends that all seem to lie in one cell more likely follow a stray quote.
        if not census.first_ends[quotes % 2] and census.first_ends[1 - quotes % 2]:
            quotes += 1
        if (
            number
            and (end := census.first_ends[quotes % 2])
            and lines + end[1] > header_lines
            and end[0] < size
        ):
            cuts.append((end[0], lines + end[1]))
        quotes += census.quotes
        lines += census.lines
    stops = [*(start for start, _ in cuts[1:]), size]
    spans = [Span(start, stop, before) for (start, before), stop in zip(cuts, stops, strict=True)]
    # A span is held whole, where a file is streamed.
    is_bounded = all(
        stop - start <= _LONGEST_SPAN * SPAN_BYTES for (start, _), stop in zip(cuts, stops, strict=True)
    )
    return spans if len(spans) > 1 and is_bounded else [Span()]
