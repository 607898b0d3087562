"""The library's messages name its arguments, as `where` or `na='?'`. A command's users know them as flags."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from otdist.errors import InputError

# Text in quotes is the user's own.
_ARGUMENT = re.compile(r"""`(?P<name>\w+)(?:=(?P<value>'[^']*'|"[^"]*"|\w+))?`|(?<!\w)'[^']*'|"[^"]*\"""")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(message: str, settings: Collection[str]) -> str:
    """`message`, with a flag for each argument that is one of these settings."""

    def spelt(found: re.Match) -> str:
        if found["name"] not in settings:
            return found[0]
        return flag(found["name"]) + (f" {found['value']}" if found["value"] else "")

    return _ARGUMENT.sub(spelt, message).replace("--stress sizes", "--stress-sizes")


@contextmanager
def as_flag_errors(settings: Collection[str]) -> Iterator[None]:
    """Let a validator of these settings call one of the library's checks."""
    try:
        yield
    except InputError as error:
        raise ValueError(with_flags(str(error), settings)) from None
