"""Numbers, booleans and dates that JSON Lines holds as strings. They get the types that they would in CSV."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from ....errors import InputError
from ....execution.executor import Executor
from ....execution.fold import add, run_each
from ...names import simplified
from ...schema import Field
from ..arrow_columns import WORDS, stored_type
from ..csv.cell_statistics import Cell, CellStatistics, examine, missing_markers
from ..csv.types import Reading, decide_all
from ..read_options import Purpose, ReadOptions
from ..typed_file import TypedFile
from .file import JsonFile, as_cells

Places = Sequence[Mapping[str, int]]


def with_quoted_values(
    files: Sequence[TypedFile], places: Places, options: ReadOptions, purpose: Purpose, executor: Executor
) -> tuple[list[TypedFile], dict[str, str]]:
    """The files, with one reading of each such column for all of them; and cautions by column.

    `places` gives each file's columns by name. A column of words stays exactly as it is written.
    """
    if purpose.earlier_rules or not any(isinstance(file, JsonFile) for file in files):
        return list(files), {}
    columns = {
        name: [(file, own[name]) for file, own in zip(files, places, strict=True) if name in own]
        for name in dict.fromkeys(name for own in places for name in own)
    }
    forced = [name for name in columns if simplified(name) in map(simplified, options.text)]
    words = set(map(simplified, (*options.text, *purpose.words)))
    names = [
        name
        for name, parts in columns.items()
        if simplified(name) not in words
        and (purpose.reads_unused or purpose.uses(name))
        and _needs_examining(parts)
    ]
    readings = {name: Reading(Field(name, WORDS)) for name in forced}
    if names:
        readings |= _decided(files, places, names, options, purpose, executor)
    markers = missing_markers(options, forced=False)
    typed = [
        file.read_as({own[name]: each for name, each in readings.items() if name in own}, markers)
        if isinstance(file, JsonFile)
        else file
        for file, own in zip(files, places, strict=True)
    ]
    return typed, {name: each.caution for name, each in readings.items() if each.caution}


def _needs_examining(parts: Sequence[tuple[TypedFile, int]]) -> bool:
    """Whether some file quotes what may be values, or one has strings where another has bare values."""
    types = [(file, place, stored_type(file.columns[place].type)) for file, place in parts]
    if any(arrow is None or arrow.num_fields for *_, arrow in types):
        return False
    # Another format's strings are declared to be words.
    if any(arrow == WORDS and not isinstance(file, JsonFile) for file, _, arrow in types):
        return False
    strings = [(file, place) for file, place, arrow in types if arrow == WORDS and isinstance(file, JsonFile)]
    is_mixed = any(arrow not in (WORDS, pa.null()) for *_, arrow in types)
    return any(is_mixed or file.columns[place].name in file.quoted for file, place in strings)


def _decided(
    files: Sequence[TypedFile],
    places: Places,
    names: Sequence[str],
    options: ReadOptions,
    purpose: Purpose,
    executor: Executor,
) -> dict[str, Reading]:
    segments = [
        (file, own, segment)
        for file, own in zip(files, places, strict=True)
        if isinstance(file, JsonFile)
        for segment in range(len(file.segment_rows))
    ]
    found = run_each(
        executor, "checking quoted values", partial(_examine, names, options), segments, 8, merge=add
    )
    evidence = dict(zip(names, found, strict=True))
    codes = [name for name, each in evidence.items() if _are_codes_like_dates(each)]
    try:
        readings = decide_all({name: each for name, each in evidence.items() if name not in codes}, purpose)
    except InputError as error:
        raise InputError(f"{error} In JSON Lines, quoted values are read as they are in CSV.") from None
    for name in codes:
        caution = f"Column {name!r} is read as words, since it holds both dates and numbers."
        readings[name] = Reading(Field(name, WORDS), caution=caution)
    return readings


def _are_codes_like_dates(evidence: CellStatistics) -> bool:
    times, numbers = (evidence.counts.get(key, 0) for key in ("time", "number"))
    return bool(times and numbers) and times + numbers == evidence.words.count


def _examine(
    names: Sequence[str], options: ReadOptions, work: tuple[JsonFile, Mapping[str, int], int]
) -> tuple[CellStatistics, ...]:
    file, places, segment = work
    totals = {name: CellStatistics() for name in names}
    own = [name for name in names if name in places]
    markers = missing_markers(options, forced=False)
    before = sum(file.segment_rows[:segment])
    for arrays in file.as_written(segment, [places[name] for name in own]) if own else ():
        for name, array in zip(own, arrays, strict=True):
            with_levels = totals[name].words.levels is not None
            found = examine(as_cells(array, markers), options, with_levels=with_levels)
            totals[name] += found.located(partial(Cell.moved, source=str(file.location), rows_before=before))
        before += len(arrays[0])
    return tuple(totals.values())
