"""How earlier releases read files, and when a stored thing calls for one of those readings.

A store, a reference, a monitor's summaries and an honest sample all hold a reading of their files. Comparing that with
today's reading would report changes that never happened. Only this module knows the differences:

- Format 1 was *literal*. It kept accents, durations, times of day, local dates and folders' keys as they were written.
- The *earlier rules* held until references had version 3. They kept rows of totals and a Delta table's replaced files,
  left merged cells blank, took JSON's quoted numbers and times such as 10:00 -0800 for words, rounded decimals as Arrow
  does, and took a Delta table's columns from its files.
"""

import glob
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from .conversions import TODAY, ColumnConversions, Conversions
from .names import nfc, simplified
from .schema import Column

_TEXT_FILE = re.compile(r"\.(csv|tsv|txt|jsonl?|ndjson|xls[xmb]?|ods)(\.\w+)?$", re.IGNORECASE)
_TYPED_FILE = re.compile(r"\.(parquet|pq|arrow|feather|npy|(jsonl?|ndjson)(\.\w+)?)$", re.IGNORECASE)
_MISMATCH = (
    "An earlier otdist read files so, and made the store, reference or summaries that this table is compared with. "
    "Make those again (a monitor's in a new folder) to read both by today's rules."
)


class StoredReading(NamedTuple):
    """The ways in which a table was not read as it would be today. A stored thing records them."""

    literal: bool = False
    earlier_cells: bool = False
    """Whether rows of totals were kept, and merged cells left blank."""
    earlier_decimals: bool = False

    def to_json(self) -> dict[str, bool]:
        return self._asdict()

    @classmethod
    def of_store(cls, manifest: Mapping[str, Any]) -> "StoredReading":
        """Each key is absent from whatever was stored before its rule changed."""
        return cls(
            manifest.get("literal", True),
            manifest.get("earlier_cells", True),
            manifest.get("earlier_decimals", False),
        )

    @classmethod
    def of_reference(cls, header: Mapping[str, Any]) -> "StoredReading":
        """A reference names its files, whose formats show which of the earlier rules can have touched it."""
        files = header["origin"].get("tables") or [""]
        are_typed = all(_TYPED_FILE.search(each) and not glob.has_magic(each) for each in files)
        # A decimal's last digit matters only to a condition that cuts at it.
        may_cut = bool(header["choices"]["where"]) and not any(map(_TEXT_FILE.search, files))
        return cls.of_store({"earlier_cells": not are_typed, "earlier_decimals": may_cut, **header})

    @classmethod
    def of_monitor(cls, head: Mapping[str, Any]) -> "StoredReading":
        """`head` is empty for a monitor that has just begun."""
        return cls.of_store({"literal": False, "earlier_decimals": True, **head}) if head else cls()

    @classmethod
    def of_sample(cls, label: bytes | None) -> "StoredReading":
        """`label` is what otdist wrote in a Parquet file's metadata, if it wrote the file."""
        return (
            cls(b'"literal": false' not in label, b'"earlier_cells": false' not in label) if label else cls()
        )


@dataclass(frozen=True, kw_only=True)
class EarlierRules:
    """The part of a `Purpose` that asks for an earlier reading. The readers see only its `conversions`."""

    literal: bool | tuple[str, ...] = False
    """The columns to read literally; or True for the whole table, which implies the earlier rules."""
    earlier_rules: bool = False
    """Whether to follow all the earlier rules, since a commitment to such a reading holds for ever."""
    earlier_cells: bool = False
    """Whether to follow those for totals and workbooks, with a warning where they matter."""
    earlier_decimals: bool = False

    def __post_init__(self) -> None:
        if self.literal is True:
            object.__setattr__(self, "earlier_rules", True)

    @cached_property
    def conversions(self) -> Conversions:
        usual = ColumnConversions(nearest_decimals=not (self.earlier_decimals or self.earlier_rules))
        literal = replace(usual, composes_accents=False, reads_times=False, infers_folder_keys=False)
        names = self.literal if isinstance(self.literal, tuple) else ()
        found = replace(TODAY, columns=usual, exceptions=dict.fromkeys(map(simplified, names), literal))
        if self.earlier_cells or self.earlier_rules:
            found = replace(found, drops_totals=False, resolves_cells=False, mismatch_note=_MISMATCH)
        if self.earlier_rules:
            found = replace(found, finds_delta_tables=False, types_quoted_values=False, mismatch_note="")
        if self.literal is True:
            found = replace(
                found, columns=literal, composes_names=False, text_has_folder_keys=False, int96_unit="ns"
            )
        return found

    @property
    def reading(self) -> StoredReading:
        """What a table that is read by these rules records."""
        conversions = self.conversions
        return StoredReading(
            self.literal is True, not conversions.drops_totals, not conversions.columns.nearest_decimals
        )

    def matching(self, other: StoredReading, columns: Iterable[Column] | None = None) -> Self:
        """These rules, for a table that is compared with the `other` reading, of these `columns` if they are known."""
        literal = True if columns is None else _read_differently(columns)
        return replace(
            self,
            literal=literal if other.literal else self.literal,
            earlier_cells=self.earlier_cells or other.earlier_cells,
            earlier_decimals=self.earlier_decimals or other.earlier_decimals,
        )

    def for_reference(self, table: StoredReading) -> StoredReading:
        """What a reference records, if its `table` was opened by these rules. It counts as literal if any column is."""
        return table._replace(literal=table.literal or bool(self.literal))


def _read_differently(columns: Iterable[Column]) -> tuple[str, ...]:
    """The columns of a literal reading that another table's might not match, unless it is read literally too."""

    def is_settled(column: Column) -> bool:
        are_words = all(level == nfc(level) and not any(map(str.isdigit, level)) for level in column.levels)
        return column.kind == "time" or (column.kind == "category" and are_words)

    return tuple(column.name for column in columns if not is_settled(column))
