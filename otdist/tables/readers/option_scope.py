"""Which options for reading apply to which files, so that none is accepted and then ignored."""

from collections.abc import Sequence
from dataclasses import fields, replace

from ...errors import InputError
from .inputs import Format, Input
from .read_options import ReadOptions

_DEFAULTS = {each.name: each.default for each in fields(ReadOptions)}
_FOR_VALUES = {"na", "text", "date_order"}
_FOR_CELLS = _FOR_VALUES | {"decimal", "skip_rows", "names", "totals"}
_TAKEN: dict[Format, set[str]] = {
    "text": _FOR_CELLS | {"delimiter", "encoding"},
    "workbook": _FOR_CELLS | {"sheet"},
    "json": _FOR_VALUES | {"decimal"},
    "parquet": _FOR_VALUES,
    "arrow": _FOR_VALUES,
    "stored": _FOR_VALUES,
    "database": _FOR_VALUES,
    "empty": set(),
}
_NOUNS: dict[Format, str] = {
    "text": "CSV",
    "workbook": "a workbook",
    "json": "JSON",
    "parquet": "Parquet",
    "arrow": "Arrow",
    "stored": "a store or an array",
    "database": "a database",
}


def check_options_apply(options: ReadOptions, inputs: Sequence[Input]) -> None:
    """Refuse an option that none of the files takes."""
    if unused := [name for name in _not_taken(inputs) if getattr(options, name) != _DEFAULTS[name]]:
        formats = " or ".join(dict.fromkeys(_NOUNS[each.format] for each in inputs if each.format in _NOUNS))
        raise InputError(f"`{unused[0]}` does not apply to {formats or 'a frame'}: leave it out")


def options_taken(options: ReadOptions, inputs: Sequence[Input]) -> ReadOptions:
    """The options, less those that none of the files takes."""
    return replace(options, **{name: _DEFAULTS[name] for name in _not_taken(inputs)})  # type: ignore[arg-type]


def _not_taken(inputs: Sequence[Input]) -> list[str]:
    return [name for name in _DEFAULTS if not any(name in _TAKEN[each.format] for each in inputs)]
