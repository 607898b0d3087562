"""Checks of the seed and the fingerprint that fix an honest sample."""

import re
from numbers import Integral
from typing import Any

from ...errors import InputError


def checked_seed(seed: Any) -> str:
    """A whole number stands for its digits."""
    if isinstance(seed, bool) or not isinstance(seed, str | Integral) or not str(seed).strip():
        raise InputError(f"`seed` must be text that is not blank, not {seed!r}")
    return str(seed)


def checked_fingerprint(given: Any) -> str | None:
    if given is not None and not (isinstance(given, str) and re.fullmatch("[0-9a-fA-F]{64}", given)):
        raise InputError("`fingerprint` must be the 64 hexadecimal digits that otdist fingerprint prints")
    return given and given.lower()
