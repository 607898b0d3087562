"""The options for reading files, as a function takes them by keyword."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ...arguments import as_names
from ...errors import InputError
from .read_options import ReadOptions


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """From the keywords that a job's function has not named itself."""
    known = [each.name for each in fields(ReadOptions)]
    if unknown := [name for name in given if name not in known]:
        raise InputError(
            f"There is no argument {unknown[0]!r}. The options for reading files are {', '.join(known)}."
        )
    options = {name: value for name, value in given.items() if value is not None}
    options.update({name: as_names(options[name]) for name in ("names", "na", "text") if name in options})
    return ReadOptions(**options)
