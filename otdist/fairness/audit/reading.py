"""Read the sample, which need not be saved in the way that the population is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...errors import InputError
from ...jobs.reading import is_text, options_for_each, paths_of, read_table
from ...jobs.run import Run
from ...tables.names import resolve
from ...tables.opening import beside, column_names
from ...tables.readers.inputs import Input, find_inputs
from ...tables.readers.read_options import Purpose, ReadOptions
from ...tables.readers.workbook.sheets import text_files
from ...tables.table import Table
from ...tables.values import holds
from .alignment import counterpart
from .arguments import Role
from .inputs import NOUNS, OWN_COLUMNS, AuditChoices


def read_tables(
    sample: Any, baseline: Any, role: Role, choices: AuditChoices, options: ReadOptions, run: Run
) -> tuple[Table, Table]:
    """The sample and the table that it is checked against."""
    own, theirs = options_for_each(options, [sample, baseline])
    own = _fitting(sample, own, choices)
    header: list[str] = []
    if paths := paths_of(sample):
        # A misspelt column should not wait for a large population to be read.
        header = column_names(find_inputs(paths), own, most=None)
        for name, columns in {"`sensitive`": choices.sensitive, "`outcome`": [choices.outcome]}.items():
            _require(columns, header, f"{name}, in the sample")
    purpose = Purpose(unused=tuple(choices.exclude))

    def used(columns: Sequence[str]) -> list[str]:
        return [name for name in columns if not counterpart(name, choices.exclude)]

    if role == "alone":
        return (alone := read_table(sample, own, run, used, "sample.zarr", purpose)), alone

    def checked(columns: Sequence[str]) -> list[str]:
        _require(choices.sensitive, columns, f"`sensitive`, in the {NOUNS[role]}")
        return used(columns)

    wanted = beside(paths[0] if len(paths) == 1 else sample, replace(purpose, where=tuple(choices.where)))
    other = read_table(baseline, _fitting(baseline, theirs, choices), run, checked, f"{role}.zarr", wanted)
    if is_text(sample):
        # A few rows of a column of codes may well be all digits, and "NA" may be a country.
        words = [
            counterpart(each.name, header)
            for each in other.columns
            if holds(each.kind) == "text" and not each.is_coded
        ]
        own = replace(own, text=tuple({*own.text, *filter(None, words)}))
    return read_table(sample, own, run, used, "sample.zarr", beside(other, purpose)), other


def _require(names: Sequence[str], columns: Sequence[str], argument: str) -> None:
    for name in names:
        resolve(counterpart(name, columns) or name, columns, argument)


def _fitting(table: Any, options: ReadOptions, choices: AuditChoices) -> ReadOptions:
    """One set of options is given for two tables, so leave out those that plainly belong to the other."""
    if not (paths := paths_of(table)):
        return options
    inputs = find_inputs(paths)
    if any(each.is_text for each in inputs):
        return _fitting_text(inputs, options, choices)
    header = column_names(inputs, options) if options.text else []
    return replace(options, text=tuple(name for name in options.text if counterpart(name, header)))


def _fitting_text(inputs: Sequence[Input], options: ReadOptions, choices: AuditChoices) -> ReadOptions:
    plain = ReadOptions(date_order=options.date_order, sheet=options.sheet, totals=options.totals)
    with suppress(InputError):
        if OWN_COLUMNS[0] in column_names(inputs, plain):
            # otdist writes commas between cells, so any other delimiter is a spreadsheet's, and so is the decimal mark.
            is_resaved = text_files(inputs[:1], plain)[0][1].header.delimiter != ","
            return replace(plain, decimal=options.decimal if is_resaved else ".")
    headed = replace(options, names=None, skip_rows=None, text=())
    with suppress(InputError):
        header = column_names(inputs, headed)
        if counterpart(choices.sensitive[0], header):
            text = tuple(name for name in options.text if counterpart(name, header))
            return replace(headed, text=text)
    return options
