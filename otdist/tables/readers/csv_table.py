"""Delimited text files as one typed table. Opening it reads every cell, to decide the types."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor, stop_if_abandoned
from ...execution.fold import add, run_each
from ...files.location import Location
from ..names import resolve
from ..schema import Field, Words
from .csv_file import CsvFile, OpenQuoteError, Span
from .csv_spans import cut_files
from .csv_types import Cell, Evidence, convert, decide, examine, missing_markers, with_nulls
from .inputs import match_columns
from .read_options import ReadOptions
from .segmented import SegmentedTable

_SPANS_A_TASK = 16


class CsvTable(SegmentedTable):
    def __init__(self, locations: Sequence[Location], options: ReadOptions, executor: Executor) -> None:
        self._options = options
        self._files = [CsvFile(location, options) for location in locations]
        header = self._files[0].header
        self._own_names = [
            dict(
                zip(
                    header.names,
                    match_columns(header.names, locations[0], file.header.names, file.location),
                    strict=True,
                )
            )
            for file in self._files
        ]
        self._forced = sorted({resolve(name, header.names, "`text`") for name in options.text})
        self._spans = cut_files(self._files, executor)
        try:
            rows, evidence = self._survey(executor)
        except OpenQuoteError:
            if len(self._spans) == len(self._files):
                raise
            self._spans = [(number, Span()) for number in range(len(self._files))]
            rows, evidence = self._survey(executor)
        fields = [decide(name, each, options.decimal) for name, each in evidence.items()]
        # A delimiter at the end of every line makes no column.
        super().__init__([f for f in fields if f.kind != "empty" or f.name not in header.unnamed], rows, "")

    def _survey(self, executor: Executor) -> tuple[list[int], dict[str, Evidence]]:
        """The rows in each span, and what each column holds."""
        names = self._files[0].header.names
        over_spans = partial(
            run_each, executor, items=range(len(self._spans)), per_task=_SPANS_A_TASK, merge=add
        )
        rows, found = over_spans("checking the table", self._examine)
        if not any(each.words.count for each in found):
            raise InputError(f"{self._files[0].location} has a header but no rows of data.")

        def in_its_file(cell: Cell) -> Cell:
            number = self._spans[int(cell.source)][0]
            before = sum(rows[span] for span in range(int(cell.source)) if self._spans[span][0] == number)
            return Cell(str(self._files[number].location), before + cell.row, cell.value)

        evidence = {name: each.located(in_its_file) for name, each in zip(names, found, strict=True)}
        if unlisted := [name for name, each in evidence.items() if each.lacks_levels]:
            for name, words in zip(
                unlisted, over_spans("listing codes", partial(self._words, unlisted)), strict=True
            ):
                evidence[name].words = words
        return rows, evidence

    def _examine(self, span: int) -> tuple[list[int], tuple[Evidence, ...]]:
        names = self._files[0].header.names
        totals = [Evidence() for _ in names]
        rows = 0
        for columns in self._cells(span, names):
            for at, (name, cells) in enumerate(zip(names, columns, strict=True)):
                with_levels = totals[at].words.levels is not None
                found = examine(
                    cells, self._options.decimal, forced=name in self._forced, with_levels=with_levels
                )
                totals[at] += found.located(partial(_in_span, span, rows))
            rows += len(columns[0])
        return [rows], tuple(totals)

    def _words(self, names: Sequence[str], span: int) -> tuple[Words, ...]:
        totals = tuple(Words(set()) for _ in names)
        for columns in self._cells(span, names):
            totals = add(totals, tuple(map(Words.of, columns)))
        return totals

    def _arrays(self, segment: int, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        for columns in self._cells(segment, [field.name for field in fields]):
            yield [
                convert(cells, field, self._options.decimal)
                for cells, field in zip(columns, fields, strict=True)
            ]

    def _cells(self, span: int, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        number, extent = self._spans[span]
        file = self._files[number]
        markers = {forced: missing_markers(self._options, forced) for forced in (False, True)}
        for block in file.blocks(extent):
            stop_if_abandoned()
            cells = file.parse(block)
            yield [
                with_nulls(cells[self._own_names[number][name]], markers[name in self._forced])
                for name in names
            ]


def _in_span(span: int, rows_before: int, cell: Cell) -> Cell:
    return Cell(span, rows_before + cell.row, cell.value)
