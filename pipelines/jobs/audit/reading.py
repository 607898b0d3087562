"""Read the sample, which need not be saved in the way that the population is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from otdist.errors import InputError
from otdist.fairness.audit import OWN_COLUMNS, counterpart
from otdist.jobs import is_text, options_for_each, read_table
from otdist.tables import (
    Purpose,
    ReadOptions,
    Table,
    beside,
    column_names,
    find_inputs,
    holds,
    resolve,
    text_files,
)

from ...runtime.run import HostedRun
from .settings import AuditSettings


def read_tables(settings: AuditSettings, run: HostedRun) -> tuple[Table, Table]:
    """The sample and the table that it is checked against."""
    role, url = settings.baseline
    texts = [is_text(each) for each in settings.inputs]
    own, theirs = options_for_each(settings.read_options(), [settings.sample, url])
    own = _options_for(settings.sample, own, settings) if texts[0] else _for_typed(settings.sample, own)
    header = column_names(find_inputs([settings.sample]), own, most=None)
    for flag, names in {"--sensitive": settings.sensitive, "--outcome": [settings.outcome]}.items():
        _require(names, header, f"{flag}, in the sample")

    def used(columns: Sequence[str]) -> list[str]:
        return [name for name in columns if not counterpart(name, settings.exclude)]

    if role == "alone":
        return (sample := read_table([settings.sample], own, run, used, "sample.zarr")), sample

    def checked(columns: Sequence[str]) -> list[str]:
        _require(settings.sensitive, columns, f"--sensitive, in --{role}")
        return used(columns)

    theirs = _options_for(url, theirs, settings) if texts[1] else _for_typed(url, theirs)
    purpose = beside(settings.sample, Purpose(where=settings.where))
    baseline = read_table([url], theirs, run, checked, f"{role}.zarr", purpose)
    if texts[0]:
        # A few rows of a column of codes may well be all digits, and "NA" may be a country.
        words = [
            counterpart(each.name, header)
            for each in baseline.columns
            if holds(each.kind) == "text" and not each.is_coded
        ]
        own = replace(own, text=tuple({*own.text, *filter(None, words)}))
    return read_table([settings.sample], own, run, used, "sample.zarr", beside(baseline)), baseline


def _require(names: Sequence[str], columns: Sequence[str], flag: str) -> None:
    for name in names:
        resolve(counterpart(name, columns) or name, columns, flag)


def _for_typed(url: str, options: ReadOptions) -> ReadOptions:
    """--text may name columns that only the other table has."""
    header = column_names(find_inputs([url]), options) if options.text else []
    return replace(options, text=tuple(name for name in options.text if counterpart(name, header)))


def _options_for(url: str, options: ReadOptions, settings: AuditSettings) -> ReadOptions:
    """The options less those that this file, beside the other, plainly has no use for."""
    inputs = find_inputs([url])
    plain = ReadOptions(date_order=options.date_order, sheet=options.sheet, totals=options.totals)
    with suppress(InputError):
        if OWN_COLUMNS[0] in column_names(inputs, plain):
            # otdist writes commas between cells, so any other delimiter is a spreadsheet's, and so is the decimal mark.
            is_resaved = text_files(inputs[:1], plain)[0][1].header.delimiter != ","
            return replace(plain, decimal=options.decimal if is_resaved else ".")
    headed = replace(options, names=None, skip_rows=None, text=())
    with suppress(InputError):
        header = column_names(inputs, headed)
        if counterpart(settings.sensitive[0], header):
            text = tuple(name for name in options.text if counterpart(name, header))
            return replace(headed, text=text)
    return options
