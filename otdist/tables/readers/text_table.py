"""Delimited text files and workbooks as one typed table. Opening it reads every cell, to decide the types."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor, stop_if_abandoned
from ...execution.fold import add, run_each
from ...files.versions import write_stamp
from ..names import resolve
from ..schema import Field, Words, distinct_names
from ..values import composed, numbers
from .csv.cell_statistics import Cell, CellStatistics, examine_and_parse, missing_markers, with_nulls
from .csv.file import CsvFile, OpenQuoteError, Span
from .csv.header import NoRowsError
from .csv.row_classes import Layout, RowClass, Sums, add_sums
from .csv.spans import cut_files
from .csv.total_signs import LargeGroups, amounts, footnotes, has_labels, stands_out
from .csv.totals import Classes, describe_totals, find_totals
from .csv.types import convert, decide_all
from .notations import MARKS
from .partitions import Partitions
from .read_options import Purpose, ReadOptions
from .segmented import SegmentedTable, shared_columns
from .workbook.sheets import text_files

_SPANS_A_TASK = 16
_MOST_CAUTIONS = 5

_SumsByFile = dict[int, dict[RowClass, Sums]]


class _Seen(NamedTuple):
    """Of one span."""

    rows: int
    labelled: list[str]
    """The columns with words such as Total."""
    stands_out: bool
    """Whether it has its file's first or last row, and that could be a total."""
    footnotes: int
    large_groups: LargeGroups


class CsvTable(SegmentedTable):
    def __init__(
        self, partitions: Partitions, options: ReadOptions, purpose: Purpose, executor: Executor
    ) -> None:
        self._options = options
        self._purpose = purpose
        places, self._files = zip(*text_files(partitions.files, options, purpose.conversions), strict=True)
        headers = [distinct_names([*map(purpose.named, file.header.names)]) for file in self._files]
        locations = [file.location for file in self._files]
        self._places, self._names, _ = shared_columns(headers, locations)
        self._refuse_faults()
        known = [*self._names, *(each.name for each in partitions.fields)]
        self._forced = sorted({resolve(name, known, "`text`") for name in options.text})
        self._drops_totals = purpose.conversions.drops_totals or options.totals == "drop"
        note = purpose.conversions.mismatch_note
        self._seeks_totals = options.totals != "keep" and (self._drops_totals or bool(note))
        self._totals: dict[int, tuple[Layout, Classes]] = {}
        """By the number of its file, how to tell a row of totals."""
        self._spans = cut_files(self._files, executor)
        try:
            seen, evidence = self._survey(executor, "checking the table")
        except OpenQuoteError:
            if len(self._spans) == len(self._files):
                raise
            self._spans = [(number, Span()) for number in range(len(self._files))]
            seen, evidence = self._survey(executor, "checking the table")
        self._rows_before = self._starts_in_files(seen)
        left_out = [caution for file in self._files for caution in file.cautions()]
        totals = self._find_totals(seen, evidence, executor)
        if totals and not self._drops_totals:
            self._totals.clear()
            left_out.append(f"Counted as data {describe_totals(totals)}. {note}")
        elif totals:
            left_out.append(f"Left out {describe_totals(totals)}.")
            seen, evidence = self._survey(executor, "checking the table without its totals")
        rows = [each.rows for each in seen]
        # A part without rows adds no column, and lacks none.
        filled = sorted({file for (file, _), count in zip(self._spans, rows, strict=True) if count})
        own = [[name for name in self._names if name in self._places[file]] for file in filled]
        _, names, cautions = shared_columns(own, [locations[file] for file in filled])
        if left_out:
            cautions[""] = " ".join(left_out[:_MOST_CAUTIONS])
        delimiter = self._files[0].header.delimiter
        self._readings = decide_all({name: evidence[name] for name in names}, purpose, delimiter)
        self.offsets = {
            name: offset
            for name, each in self._readings.items()
            if each.field.kind == "time" and (offset := evidence[name].offset)
        }
        super().__init__(
            _without_padding([each.field for each in self._readings.values()], self._files[0]),
            [(places[file], count) for (file, _), count in zip(self._spans, rows, strict=True)],
            partitions,
            cautions | {name: each.caution for name, each in self._readings.items() if each.caution},
            purpose,
            (options, [(str(each), write_stamp(each)) for each in locations]),
        )

    def _refuse_faults(self) -> None:
        for file, places in zip(self._files, self._places, strict=True):
            faults = file.faults()
            for name, place in places.items():
                if place in faults and self._purpose.uses(name):
                    raise InputError(f"Column {name!r} has {faults[place]}.")

    def _starts_in_files(self, seen: Sequence[_Seen]) -> list[int]:
        """For each span, the rows of its file that come before it."""
        so_far: Counter[int] = Counter()
        starts = []
        for (number, _), each in zip(self._spans, seen, strict=True):
            starts.append(so_far[number])
            so_far[number] += each.rows
        return starts

    def _survey(self, executor: Executor, stage: str) -> tuple[list[_Seen], dict[str, CellStatistics]]:
        """What each span has, and what each column holds."""
        over_spans = partial(
            run_each, executor, items=range(len(self._spans)), per_task=_SPANS_A_TASK, merge=add
        )
        seen, found = over_spans(stage, self._examine)
        if not any(each.words.count for each in found):
            raise NoRowsError(f"{self._files[0].location} has a header but no rows of data.")
        starts = self._starts_in_files(seen)

        def in_its_file(cell: Cell) -> Cell:
            span = int(cell.source)
            return cell.moved(str(self._files[self._spans[span][0]].location), starts[span])

        evidence = {name: each.located(in_its_file) for name, each in zip(self._names, found, strict=True)}
        if unlisted := [name for name, each in evidence.items() if each.lacks_levels]:
            listing = over_spans(f"{stage}: listing codes", partial(self._words, unlisted))
            for name, words in zip(unlisted, listing, strict=True):
                evidence[name].words = words
        return seen, evidence

    def _examine(self, span: int) -> tuple[list[_Seen], tuple[CellStatistics, ...]]:
        number, extent = self._spans[span]
        file = self._files[number]
        seeks_totals = self._seeks_totals and not self._totals
        evidence = [CellStatistics() for _ in self._names]
        labelled = set()
        is_suspect = False
        last: list[pa.Array] = []
        rows = notes = 0
        large_groups = LargeGroups()
        for columns in self._cells(span, self._names):
            words, values = {}, {}
            for at, (name, cells) in enumerate(zip(self._names, columns, strict=True)):
                with_levels = evidence[at].words.levels is not None
                found, parsed = examine_and_parse(
                    cells, file.options, forced=name in self._forced, with_levels=with_levels
                )
                evidence[at] += found.located(partial(Cell.moved, source=span, rows_before=rows))
                if not seeks_totals:
                    continue
                if name not in labelled and has_labels(cells, found):
                    labelled.add(name)
                if found.notations.keys() & MARKS:
                    values[name] = amounts(cells, _marks(file)) if parsed is None else numbers(parsed)
                elif found.words.count and not found.notations:
                    words[name] = cells
            large_groups += LargeGroups.of(words, values)
            if seeks_totals and not (rows or extent.start):
                is_suspect = stands_out(columns, _marks(file), is_last=False)
            last = columns if len(columns[0]) else last
            rows += len(columns[0])
        if seeks_totals and (span + 1 == len(self._spans) or self._spans[span + 1][0] != number):
            notes = footnotes(last)
            above = [cells[: len(cells) - notes] for cells in last]
            is_suspect = is_suspect or stands_out(above, _marks(file), is_last=True)
        return [_Seen(rows, sorted(labelled), is_suspect, notes, large_groups)], tuple(evidence)

    def _find_totals(
        self, seen: Sequence[_Seen], evidence: dict[str, CellStatistics], executor: Executor
    ) -> list[Sums]:
        """Sum the files that show any sign of totals, and return the sums of the rows that are to be left out."""
        by_file = defaultdict(list)
        for (number, _), each in zip(self._spans, seen, strict=True):
            by_file[number].append(each)
        layout = Layout.of(evidence, sum(each.rows for each in seen))
        layouts = {}
        for number, own in by_file.items():
            labelled = [name for name in self._names if any(name in each.labelled for each in own)]
            rows = sum(each.rows - each.footnotes for each in own)
            groups = sum((each.large_groups for each in own), LargeGroups()).suspects()
            in_file = layout.in_file(
                self._places[number], labelled, rows, _marks(self._files[number]), groups
            )
            if in_file.numbers and (labelled or groups or any(each.stands_out for each in own)):
                layouts[number] = in_file
        spans = [span for span, (number, _) in enumerate(self._spans) if number in layouts]
        if not spans:
            return []
        sums = run_each(
            executor,
            "looking for totals",
            partial(self._sums, layouts),
            spans,
            merge=_add_by_file,
            resumable=False,
        )
        for number, own_sums in sums.items():
            try:
                if totals := find_totals(layouts[number], own_sums, self._options.totals == "drop"):
                    self._totals[number] = layouts[number], totals
            except InputError:
                # A doubt is no reason to refuse rows that are kept either way.
                if self._drops_totals:
                    raise
        return [sums[number][each] for number, (_, totals) in self._totals.items() for each in totals]

    def _sums(self, layouts: dict[int, Layout], span: int) -> _SumsByFile:
        number = self._spans[span][0]
        layout = layouts[number]
        start = self._rows_before[span]
        sums: dict[RowClass, Sums] = {}
        for columns in self._all_rows(span, [*layout.signs, *layout.numbers]):
            sums = add_sums(sums, layout.sums(columns, start, str(self._files[number].location)))
            start += len(columns[layout.numbers[0]])
        return {number: sums}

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
        """Without the rows of totals."""
        if (found := self._totals.get(self._spans[span][0])) is None:
            yield from ([columns[name] for name in names] for columns in self._all_rows(span, names))
            return
        layout, totals = found
        start = self._rows_before[span]
        for columns in self._all_rows(span, [*names, *layout.signs]):
            kept = np.ones(len(columns[names[0]]), bool)
            for row_class, rows in layout.classes(columns, start):
                kept[rows] = row_class not in totals
            start += len(kept)
            if kept.any():
                yield [columns[name].filter(kept) for name in names]

    def _all_rows(self, span: int, names: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        number, extent = self._spans[span]
        file = self._files[number]
        places = self._places[number]
        markers = {forced: missing_markers(self._options, forced) for forced in (False, True)}
        for block in file.blocks(extent):
            stop_if_abandoned()
            cells = list(file.parse(block).values())
            columns = {}
            for name in dict.fromkeys(names):
                own = cells[places[name]] if name in places else pa.repeat("", len(cells[0]))
                is_plain = block.text.isascii() or not self._purpose.conversions.of(name).composes_accents
                columns[name] = with_nulls(own if is_plain else composed(own), markers[name in self._forced])
            yield columns


def _marks(file: CsvFile) -> Sequence[str]:
    """The decimal marks that its numbers may have, the likelier first."""
    if file.options.decimal:
        return [file.options.decimal]
    return MARKS[::-1] if file.header.delimiter == ";" else MARKS


def _add_by_file(first: _SumsByFile, second: _SumsByFile) -> _SumsByFile:
    return first | {number: add_sums(first.get(number, {}), sums) for number, sums in second.items()}


def _without_padding(fields: list[Field], first: CsvFile) -> list[Field]:
    """A delimiter at the end of every line makes no column, and those before the first name are a frame's index."""
    unnamed = first.header.unnamed
    indexes = [field.name for field in takewhile(lambda field: field.name in unnamed, fields)]
    return [
        replace(field, is_index=field.name in indexes and len(indexes) < len(fields))
        for field in fields
        if field.kind != "empty" or field.name not in unnamed
    ]
