"""How far the writing of a store has come, kept inside it until its manifest is there."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...files.location import Location
from ..schema import Field
from . import manifest as layout

PROGRESS = ".otdist-progress"


@dataclass
class Progress:
    identity: str | None
    """Of the input and the options; None if the input cannot be read again."""
    fields: tuple[Field, ...]
    chunk_rows: int
    statistics: tuple[dict[str, Any], ...]
    checksums: list[np.ndarray] = field(default_factory=list)
    rows: int = 0
    batches: int = 0
    """The input's batches that are wholly written."""
    offset: int = 0
    """The rows of the next that are."""

    def document(self) -> bytes:
        plain = {
            "fields": list(map(layout.describe, self.fields)),
            "checksums": np.array(self.checksums).tobytes().hex(),
        }
        return json.dumps(vars(self) | plain).encode()


def load_progress(out: Location, identity: str | None) -> Progress | None:
    """None unless this very work was begun there, and its note is whole."""
    try:
        stored = json.loads(out.fs.cat_file(f"{out.path}/{PROGRESS}"))
    except (FileNotFoundError, ValueError):
        return None
    if identity is None or stored["identity"] != identity:
        return None
    fields = tuple(map(layout.described_field, stored["fields"]))
    checksums = np.frombuffer(bytes.fromhex(stored["checksums"]), "<u8").reshape(-1, len(fields), 2)
    return Progress(
        **stored | {"fields": fields, "checksums": list(checksums), "statistics": tuple(stored["statistics"])}
    )
