"""Delimited text files as one typed table: a pass to decide the types, and a pass to convert."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from ... import progress
from ...errors import InputError
from ...files.location import Location
from ..names import resolve
from ..schema import Field, Words
from .csv_file import Block, CsvFile
from .csv_types import Evidence, convert, decide, examine, missing_markers, with_nulls
from .inputs import match_columns
from .read_options import ReadOptions

T = TypeVar("T")

_THREADS = min(4, os.cpu_count() or 1)


class CsvInput:
    def __init__(self, locations: Sequence[Location], options: ReadOptions) -> None:
        self.options = options
        self.files = [CsvFile(location, options) for location in locations]
        self.size = sum(location.fs.size(location.path) or 0 for location in locations)
        self.names = self.files[0].header.names
        self.own_names = {
            file: match_columns(self.names, locations[0], file.header.names, file.location)
            for file in self.files
        }
        self.forced = {resolve(name, self.names, "--text") for name in options.text}
        self.markers = {name: missing_markers(options, name in self.forced) for name in self.names}

    def survey(self) -> list[Field]:
        """Read everything, raising whatever is wrong with it, and decide each column's type."""
        totals = {name: Evidence() for name in self.names}

        def examine_block(cells: dict[str, pa.Array]) -> tuple[int, list[Evidence]]:
            return len(cells[self.names[0]]), [
                examine(
                    cells[name],
                    self.options.decimal,
                    forced=name in self.forced,
                    with_levels=totals[name].words.levels is not None,
                )
                for name in self.names
            ]

        rows = dict.fromkeys(self.files, 0)
        for file, (count, found) in self._map("Checking the table", examine_block):
            for total, evidence in zip(totals.values(), found, strict=True):
                total.add(evidence, str(file.location), rows[file])
            rows[file] += count
        if not any(total.words.count for total in totals.values()):
            raise InputError(f"{self.files[0].location} has a header but no rows of data.")
        if unlisted := [name for name, total in totals.items() if total.lacks_levels]:
            for name, words in zip(unlisted, self._words(unlisted), strict=True):
                totals[name].words.levels = words.levels
        fields = [decide(name, total, self.options.decimal) for name, total in totals.items()]
        # A delimiter at the end of every line makes no column.
        return [f for f in fields if f.kind != "empty" or f.name not in self.files[0].header.unnamed]

    def _words(self, names: Sequence[str]) -> list[Words]:
        totals = [Words(set()) for _ in names]
        for _, found in self._map("Listing codes", lambda cells: [Words.of(cells[name]) for name in names]):
            for total, words in zip(totals, found, strict=True):
                total.add(words)
            if all(total.levels is None for total in totals):
                break
        return totals

    def batches(self, fields: Sequence[Field], skipped: int) -> Iterator[list[pa.Array]]:
        def convert_block(cells: dict[str, pa.Array]) -> list[pa.Array]:
            return [convert(cells[field.name], field, self.options.decimal) for field in fields]

        return (arrays for _, arrays in self._map("Writing the store", convert_block, skipped))

    def _map(
        self, stage: str, work: Callable[[dict[str, pa.Array]], T], skipped: int = 0
    ) -> Iterator[tuple[CsvFile, T]]:
        """Work on every block's cells, a few blocks at a time, giving results in order."""

        def run(file: CsvFile, block: Block) -> tuple[CsvFile, T]:
            cells = file.parse(block)
            pairs = zip(self.names, self.own_names[file], strict=True)
            return file, work({n: with_nulls(cells[own], self.markers[n]) for n, own in pairs})

        running: deque[Future[tuple[CsvFile, T]]] = deque()
        with progress.stage(stage, self.size) as advance, ThreadPoolExecutor(_THREADS) as pool:
            blocks = ((file, block) for file in self.files for block in file.blocks())
            for number, (file, block) in enumerate(blocks):
                if number >= skipped:
                    running.append(pool.submit(run, file, block))
                if len(running) > _THREADS:
                    yield running.popleft().result()
                advance(block.size)
            yield from (future.result() for future in running)
