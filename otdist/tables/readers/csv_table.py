"""Delimited text files and workbooks as one typed table. Opening it reads every cell, to decide the types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor, stop_if_abandoned
from ...execution.fold import add, run_each
from ...files.versions import write_stamp
from ..names import resolve
from ..schema import Field, Words, distinct_names
from ..values import composed
from .csv_evidence import Cell, Evidence, examine, missing_markers, with_nulls
from .csv_file import CsvFile, OpenQuoteError, Span
from .csv_spans import cut_files
from .csv_types import Reading, convert, decide, two_readings
from .partitions import Partitions
from .read_options import Purpose, ReadOptions
from .segmented import SegmentedTable, shared_columns
from .workbook import text_files

_SPANS_A_TASK = 16


class CsvTable(SegmentedTable):
    def __init__(
        self, partitions: Partitions, options: ReadOptions, purpose: Purpose, executor: Executor
    ) -> None:
        self._options = options
        self._purpose = purpose
        numbers, self._files = zip(*text_files(partitions.files, options), strict=True)
        headers = [distinct_names([*map(purpose.named, file.header.names)]) for file in self._files]
        locations = [file.location for file in self._files]
        self._places, self._names, _ = shared_columns(headers, locations)
        known = [*self._names, *(each.name for each in partitions.fields)]
        self._forced = sorted({resolve(name, known, "`text`") for name in options.text})
        self._spans = cut_files(self._files, executor)
        try:
            rows, evidence = self._survey(executor)
        except OpenQuoteError:
            if len(self._spans) == len(self._files):
                raise
            self._spans = [(number, Span()) for number in range(len(self._files))]
            rows, evidence = self._survey(executor)
        # A part without rows adds no column, and lacks none.
        filled = sorted({file for (file, _), count in zip(self._spans, rows, strict=True) if count})
        own = [[name for name in self._names if name in self._places[file]] for file in filled]
        _, names, cautions = shared_columns(own, [locations[file] for file in filled])
        self._readings = self._decide({name: evidence[name] for name in names})
        super().__init__(
            _without_padding([each.field for each in self._readings.values()], self._files[0]),
            [(numbers[file], count) for (file, _), count in zip(self._spans, rows, strict=True)],
            partitions,
            cautions | {name: each.caution for name, each in self._readings.items() if each.caution},
            purpose,
            (options, [(str(each), write_stamp(each)) for each in locations]),
        )

    def _survey(self, executor: Executor) -> tuple[list[int], dict[str, Evidence]]:
        """The rows in each span, and what each column holds."""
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

        evidence = {name: each.located(in_its_file) for name, each in zip(self._names, found, strict=True)}
        if unlisted := [name for name, each in evidence.items() if each.lacks_levels]:
            for name, words in zip(
                unlisted, over_spans("listing codes", partial(self._words, unlisted)), strict=True
            ):
                evidence[name].words = words
        return rows, evidence

    def _decide(self, evidence: dict[str, Evidence]) -> dict[str, Reading]:
        readings = {}
        for name, each in evidence.items():
            try:
                readings[name] = decide(name, each, self._purpose.is_literal(name))
            except InputError:
                if self._purpose.uses(name):
                    raise
                readings[name] = Reading(replace(each.words, levels=None).field(name))
        # 1.234 is a fraction, unless the rest of the file says otherwise.
        sure = {each.notation for name, each in readings.items() if len(evidence[name].notations) == 1}
        for name, reading in readings.items():
            if reading.notation != "." or not evidence[name].doubt or not self._purpose.uses(name):
                continue
            if "," in sure:
                raise InputError(two_readings(name, evidence[name]))
            if "." not in sure and self._files[0].header.delimiter == ";":
                readings[name] = reading._replace(
                    caution=f"{two_readings(name, evidence[name])} A point is assumed."
                )
        return readings

    def _examine(self, span: int) -> tuple[list[int], tuple[Evidence, ...]]:
        totals = [Evidence() for _ in self._names]
        options = self._files[self._spans[span][0]].options
        rows = 0
        for columns in self._cells(span, self._names):
            for at, (name, cells) in enumerate(zip(self._names, columns, strict=True)):
                with_levels = totals[at].words.levels is not None
                found = examine(cells, options, forced=name in self._forced, with_levels=with_levels)
                totals[at] += found.located(partial(_in_span, span, rows))
            rows += len(columns[0])
        return [rows], tuple(totals)

    def _words(self, names: Sequence[str], span: int) -> tuple[Words, ...]:
        totals = tuple(Words(set()) for _ in names)
        for columns in self._cells(span, names):
            totals = add(totals, tuple(map(Words.of, columns)))
        return totals

    def _arrays(self, segment: int, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        names = [field.name for field in fields]
        for columns in self._cells(segment, names):
            yield [convert(cells, self._readings[name]) for cells, name in zip(columns, names, strict=True)]

    def _cells(self, span: int, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        number, extent = self._spans[span]
        file = self._files[number]
        places = self._places[number]
        markers = {forced: missing_markers(self._options, forced) for forced in (False, True)}
        for block in file.blocks(extent):
            stop_if_abandoned()
            cells = list(file.parse(block).values())
            columns = []
            for name in names:
                own = cells[places[name]] if name in places else pa.repeat("", len(cells[0]))
                is_plain = block.text.isascii() or self._purpose.is_literal(name)
                columns.append(with_nulls(own if is_plain else composed(own), markers[name in self._forced]))
            yield columns


def _in_span(span: int, rows_before: int, cell: Cell) -> Cell:
    return Cell(span, rows_before + cell.row, cell.value)


def _without_padding(fields: list[Field], first: CsvFile) -> list[Field]:
    """A delimiter at the end of every line makes no column, and those before the first name are a frame's index."""
    unnamed = first.header.unnamed
    indexes = [field.name for field in takewhile(lambda field: field.name in unnamed, fields)]
    return [
        replace(field, is_index=field.name in indexes and len(indexes) < len(fields))
        for field in fields
        if field.kind != "empty" or field.name not in unnamed
    ]
