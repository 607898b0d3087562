"""A JSON array of records as JSON Lines, without holding more of it than a block."""

import codecs
import json
import re
from collections.abc import Generator
from typing import IO

from ....errors import InputError
from ....files.location import Location

_SPACE = re.compile(r"\s*")
_EXPECTED = {"[": "{]", "{": ",]", ",": "{", "]": "", "": "["}
"""What may follow each part of the array. A record goes by its first character."""


def starts_array(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def record_lines(
    file: IO[bytes], location: Location, block_bytes: int, longest: int
) -> Generator[bytes, None, None]:
    """Blocks of whole lines. The records' text is passed on as it is, so that no number changes."""
    decode = codecs.getincrementaldecoder("utf-8-sig")().decode
    find_end = json.JSONDecoder().raw_decode
    text, last, records = "", "", 0
    is_read = False
    while not is_read:
        is_read = not (block := file.read(block_bytes))
        text += decode(block, is_read)
        lines = []
        at = 0
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if last + text[at] == ",]":
                raise InputError(f"{location} has a comma after its last record, which JSON does not allow.")
            if text[at] not in _EXPECTED[last]:
                raise InputError(
                    f'{location} is not one JSON array of records such as {{"name": value}}: '
                    f"after {records:,} of them comes {text[at : at + 20]!r}."
                )
            end = at + 1
            if text[at] == "{":
                try:
                    end = find_end(text, at)[1]
                except (ValueError, RecursionError) as error:
                    if is_read or len(text) - at > longest:
                        cause = getattr(error, "msg", "It is nested too deeply")
                        raise InputError(
                            f"Record {records + 1:,} of {location} is not JSON: {cause}."
                        ) from None
                    break
                lines.append(text[at:end].replace("\n", " ").replace("\r", " "))
                records += 1
            last, at = text[at], end
        text = text[at:]
        if lines:
            yield "\n".join(lines).encode()
    if last != "]":
        raise InputError(f"{location} is cut short: its JSON array is never closed.")
