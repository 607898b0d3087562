"""What one run of a schedule does: a job's settings, with dated paths filled in."""

import re
from datetime import datetime, timedelta
from difflib import get_close_matches
from string import Formatter
from typing import Any, get_args, get_origin

from pydantic import PlainSerializer, ValidationError
from pydantic.fields import FieldInfo

from otdist.errors import InputError
from otdist.files import Location

from ..jobs import JOBS, load
from ..settings import JobSettings, Spelling, Url

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_PLACEHOLDERS = {"date": (0, "%Y-%m-%d"), "yesterday": (1, "%Y-%m-%d"), "time": (0, "%H%M%S")}
"""Each one's days back, and its default format."""
_DIRECTIVES = "YymdjGVuaAbBHMS"
_FORMAT = re.compile(rf"(?:%[{_DIRECTIVES}]|[^%{{}}])*")
_URL = re.compile(r"""\b[a-zA-Z][\w+.-]{0,30}://[^\s"]+""")


class Mistakes(InputError):
    """Everything that is wrong with a schedule, each with its place."""

    def __init__(self, found: list[tuple[Place, str]]) -> None:
        super().__init__(found)
        self.found = found

    def __str__(self) -> str:
        return "\n".join(f"{'.'.join(map(str, place))}: {message}" for place, message in self.found)

    @classmethod
    def of(cls, error: ValidationError, *within: str) -> "Mistakes":
        # Pydantic's own text repeats the input, which may hold a password.
        return cls([((*within, *e["loc"]), e["msg"].removeprefix("Value error, ")) for e in error.errors()])


def without_credentials(value: Any) -> Any:
    """Text, or lists and dictionaries of it, with no password or signed query left in any URL."""
    if isinstance(value, str) and Location(value).is_database:
        # Its password and its query may hold spaces and quotes, at which a URL amid other text would end.
        return str(Location(value))
    if isinstance(value, str):
        return _URL.sub(lambda url: str(Location(url[0])), value)
    if isinstance(value, dict):
        return {key: without_credentials(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_credentials, value))
    return value


def unknown(kind: str, name: str, known: Any) -> str:
    close = get_close_matches(name, known, n=1)
    return f"unknown {kind}; " + (f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}")


def fill(template: str, moment: datetime) -> str:
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        raise InputError("a brace is unmatched; write {{ or }} for one that is part of the path") from None
    return "".join(text + ("" if rest[0] is None else _placeholder(moment, *rest)) for text, *rest in parts)


def _placeholder(moment: datetime, name: Any, form: Any, conversion: Any) -> str:
    if name not in _PLACEHOLDERS or conversion:
        raise InputError("the placeholders are {date}, {yesterday} and {time}, or as in {date:%Y/%m}")
    if not _FORMAT.fullmatch(form):
        raise InputError(f"the format of {{{name}}} may use {' '.join('%' + each for each in _DIRECTIVES)}")
    days_back, default = _PLACEHOLDERS[name]
    return (moment - timedelta(days=days_back)).strftime(form or default)


def settings_at(job: str, given: dict[str, Any], moment: datetime) -> JobSettings:
    """The settings of the run that is due at `moment`, which is in the schedule's time zone."""
    if job not in JOBS:
        raise Mistakes([(("job",), unknown("job", job, JOBS))])
    model = load(job).settings
    values = {}
    found = list[tuple[Place, str]]()
    for name, value in given.items():
        try:
            if name not in model.model_fields:
                raise InputError(unknown(f"setting of {job}", name, model.model_fields))
            if value is not None:
                values[name] = _value(model.model_fields[name], value, moment)
        except InputError as error:
            found.append((("settings", name), str(error)))
    if found:
        raise Mistakes(found)
    try:
        return model(**values)
    except ValidationError as error:
        raise Mistakes.of(error, "settings") from None


def _value(field: FieldInfo, value: Any, moment: datetime) -> Any:
    if without_credentials(value) != value:
        raise InputError(
            "Prefect would store this URL's password or query; give credentials in the environment"
        )
    parts = _parts([field.annotation, *field.metadata])
    if isinstance(value, str) and any(get_origin(part) is tuple for part in parts):
        if "," in value and any(isinstance(part, Spelling) and part.commas for part in parts):
            raise InputError("write several values as a list, as in [a, b]")
        value = [value]
    if not any(isinstance(part, PlainSerializer) and part in get_args(Url) for part in parts):
        return value
    if isinstance(value, list | tuple):
        return [fill(each, moment) if isinstance(each, str) else each for each in value]
    return fill(value, moment) if isinstance(value, str) else value


def _parts(annotations: Any) -> list[Any]:
    return [part for each in annotations for part in (each, *_parts(get_args(each)))]
