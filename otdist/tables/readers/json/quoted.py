"""Numbers, booleans and dates that JSON Lines holds as strings. They get the types that they would in CSV.

Quotes may also mean what they say, so strings stay words unless all of them convert, and nothing is lost by it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ....execution.executor import Executor
from ....execution.fold import add, run_each
from ...names import simplified
from ...schema import MAX_LEVELS, Field
from ..arrow_columns import WORDS, stored_type
from ..csv.cell_statistics import FEW_STRAYS, Cell, CellStatistics, examine, missing_markers
from ..csv.cells import may_start_with
from ..csv.types import Reading, convert, decide_all
from ..notations import MARKS
from ..read_options import Purpose, ReadOptions
from ..typed_file import TypedFile
from .file import JsonFile, as_cells

Places = Sequence[Mapping[str, int]]

_NEARLY_ALL = 0.9
_PHONE_NUMBER = r"^\+\d{7,}$"


@dataclass(frozen=True)
class _Strings:
    """What some strings of a column say about it. It adds up."""

    statistics: CellStatistics = field(default_factory=CellStatistics)
    spellings: frozenset[str] | None = frozenset()
    """The distinct strings; None once they are too many to be codes."""
    has_phone_numbers: bool = False

    def __add__(self, other: "_Strings") -> "_Strings":
        both = None if self.spellings is None or other.spellings is None else self.spellings | other.spellings
        return _Strings(
            self.statistics + other.statistics,
            both if both is not None and len(both) <= MAX_LEVELS else None,
            self.has_phone_numbers or other.has_phone_numbers,
        )


def with_quoted_values(
    files: Sequence[TypedFile], places: Places, options: ReadOptions, purpose: Purpose, executor: Executor
) -> tuple[list[TypedFile], dict[str, str]]:
    """The files, with one reading of each such column for all of them; and cautions by column.

    `places` gives each file's columns by name. A column of words stays exactly as it is written.
    """
    if not purpose.conversions.types_quoted_values or not any(isinstance(file, JsonFile) for file in files):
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
        strings = _examined(files, places, names, options, executor)
        readings |= _decided(strings, {name for name in names if _has_bare_values(columns[name])}, purpose)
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


def _has_bare_values(parts: Sequence[tuple[TypedFile, int]]) -> bool:
    return any(
        file.columns[place].name in file.mixed
        if isinstance(file, JsonFile) and stored_type(file.columns[place].type) == WORDS
        else file.columns[place].type != pa.null()
        for file, place in parts
    )


def _examined(
    files: Sequence[TypedFile],
    places: Places,
    names: Sequence[str],
    options: ReadOptions,
    executor: Executor,
) -> dict[str, _Strings]:
    segments = [
        (file, own, segment)
        for file, own in zip(files, places, strict=True)
        if isinstance(file, JsonFile)
        for segment in range(len(file.segment_rows))
    ]
    found = run_each(
        executor, "checking quoted values", partial(_examine, names, options), segments, 8, merge=add
    )
    return dict(zip(names, found, strict=True))


def _decided(strings: Mapping[str, _Strings], with_bare: set[str], purpose: Purpose) -> dict[str, Reading]:
    """The columns `with_bare` values declare themselves numbers, so a word among them is an error, as in CSV."""
    doubts = {}
    for name, each in strings.items():
        if _are_codes_like_dates(each.statistics):
            doubts[name] = f"Column {name!r} is read as words, since it holds both dates and numbers."
        elif name not in with_bare and (doubt := _reason_for_words(name, each, purpose)) is not None:
            doubts[name] = doubt
    evidence = {name: each.statistics for name, each in strings.items() if name not in doubts}
    words = {name: Reading(Field(name, WORDS), caution=doubt) for name, doubt in doubts.items()}
    try:
        return decide_all(evidence, purpose) | words
    except InputError as error:
        raise InputError(f"{error} In JSON Lines, quoted values are read as they are in CSV.") from None


def _reason_for_words(name: str, strings: _Strings, purpose: Purpose) -> str | None:
    """None if the strings can be converted; otherwise a warning, which is empty if they are plainly words."""
    evidence = strings.statistics
    if strings.has_phone_numbers:
        return ""
    try:
        reading = decide_all({name: evidence}, purpose)[name]
    except InputError as error:
        values = sum(evidence.counts.get(key, 0) for key in ("number", "dressed", "time"))
        distinct = MAX_LEVELS if strings.spellings is None else len(strings.spellings)
        # A marker such as '?' may fill many rows, but is one value among many.
        has_marker = len(evidence.strays) <= min(FEW_STRAYS, (1 - _NEARLY_ALL) * distinct)
        is_nearly_all = has_marker or values >= _NEARLY_ALL * evidence.words.count
        return f"{error} Until then it is read as words." if is_nearly_all else ""
    if reading.notation not in MARKS or not strings.spellings:
        return None
    spellings = sorted(strings.spellings)
    first_spelling: dict[float, str] = {}
    for spelling, value in zip(spellings, convert(pa.array(spellings), reading).to_pylist(), strict=True):
        # Rounding writes both 0.0 and -0.0.
        if value and (other := first_spelling.setdefault(value, spelling)) != spelling:
            return f"Column {name!r} is read as words, since {other!r} and {spelling!r} would be one number."
    return None


def _are_codes_like_dates(evidence: CellStatistics) -> bool:
    times, numbers = (evidence.counts.get(key, 0) for key in ("time", "number"))
    return bool(times and numbers) and times + numbers == evidence.words.count


def _examine(
    names: Sequence[str], options: ReadOptions, work: tuple[JsonFile, Mapping[str, int], int]
) -> tuple[_Strings, ...]:
    file, places, segment = work
    totals = {name: _Strings() for name in names}
    own = [name for name in names if name in places]
    markers = missing_markers(options, forced=False)
    before = sum(file.segment_rows[:segment])
    for arrays in file.as_written(segment, [places[name] for name in own]) if own else ():
        for name, array in zip(own, arrays, strict=True):
            cells = as_cells(array, markers)
            found = examine(cells, options, with_levels=totals[name].statistics.words.levels is not None)
            distinct = pc.unique(cells).drop_null() if totals[name].spellings is not None else None
            totals[name] += _Strings(
                found.located(partial(Cell.moved, source=str(file.location), rows_before=before)),
                None if distinct is None or len(distinct) > MAX_LEVELS else frozenset(distinct.to_pylist()),
                may_start_with(cells, "+") and pc.match_substring_regex(cells, _PHONE_NUMBER).true_count > 0,
            )
        before += len(arrays[0])
    return tuple(totals.values())
