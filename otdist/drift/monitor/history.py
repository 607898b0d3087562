"""The folder in which a watched table's history is kept from run to run. Nothing in it is unpickled.

`watch.json` says which files of sketches count. A file is written before it is named there, and removed only after it
has been struck out, so a run may be killed at any moment.
"""

import io
import json
import posixpath
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...errors import InputError, StoreError
from ...files.checksums import BLANK_SEAL, is_intact, sealed
from ...files.location import DRAFT, Location, writing
from ...files.locking import locked
from ...tables.sketch import storage
from ...tables.sketch.table import FOR_EVERY_PERIOD, TableSketch
from .periods import Calendar
from .pieces import Piece

FORMAT_VERSION = 2
SUMMARIES = "summaries"
"""The name of the folder, within the output folder."""
HEAD = "watch.json"
_OWN_NAME = re.compile(
    r"watch(-1)?\.json|verdicts\.npz|(statistics|examples|sketches-[0-9a-f]+)\.parquet|[0-9a-f-]{32,}\.(npz|arrow)"
)
_MOST_FILES = 4
_SKETCHES_A_GROUP = 64
_FORGET = "or use `forget` to start afresh"


class PartRecord(NamedTuple):
    """What is remembered of a part for as long as the table has it."""

    name: str
    version: str
    choice: str
    rules: Sequence[str]
    """Those that were in force when it was read."""
    span: Sequence[int] = ()
    """Its first and its last period."""
    timeless: int = 0
    cautions: Sequence[str] = ()
    codes: Sequence[str] = ()
    """The columns of a file without types that held words with digits, such as 02134."""
    words: Sequence[str] = ()
    """Those that it was made to read as words, since they hold such codes in most earlier parts."""


@dataclass
class Head:
    """The contents of `watch.json`."""

    settings: dict[str, Any] = field(default_factory=dict)
    """Those that decide which rows a period has; and the table's name."""
    reading: dict[str, bool] = field(default_factory=dict)
    zone: str | None = None
    """That of the table's own times."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How each column was first spelt."""
    parts: dict[str, PartRecord] = field(default_factory=dict)
    pieces: list[Piece] = field(default_factory=list)
    numbered: int = 0
    """How many pieces there have ever been."""
    struck_out: list[str] = field(default_factory=list)
    """Files that may be removed."""
    accepted: list[list[Any]] = field(default_factory=list)
    reported: list[str] | None = None
    """The findings that are no news any more. None until a command has run."""
    reported_through: int | None = None
    """The last period whose alarms an earlier release reported."""
    arrivals: dict[str, Any] = field(default_factory=dict)

    @property
    def calendar(self) -> Calendar:
        return Calendar.of(self.settings["every"], self.settings["timezone"])


class History:
    def __init__(self, folder: Location | None) -> None:
        """Without a folder, it lasts as long as this object."""
        self._folder = folder
        self._contents: dict[str, bytes] = {}
        self._groups: dict[str, dict[int, list[int]]] = {}
        self._replaceable: set[str] = set()
        self.head = Head()
        self.earlier_head: dict[str, Any] | None = None
        """That of format 1, which has yet to be migrated."""

    @classmethod
    def within(cls, out: Location) -> "History":
        return cls(out.at(f"{out.path}/{SUMMARIES}"))

    @property
    def exists(self) -> bool:
        return bool(self.names())

    def location(self, name: str = HEAD) -> Location:
        assert self._folder
        return self._folder.at(f"{self._folder.path}/{name}")

    def names(self, pattern: re.Pattern = _OWN_NAME) -> list[str]:
        if self._folder:
            self._folder.fs.invalidate_cache()
            with suppress(FileNotFoundError, NotADirectoryError):
                listing = self._folder.fs.ls(self._folder.path, detail=False)
                return sorted(filter(pattern.fullmatch, map(posixpath.basename, listing)))
        return []

    def open(self) -> "History":
        """Read the head, and see that every file of sketches is accounted for."""
        names = self.names()
        if self._folder and self._folder.is_local and names:
            # The history may hold rows of files that were less readable than the table's are now, or the reverse.
            self._folder = self._folder.for_rows_of([self.location(names[-1])])
            for name in names:
                self._folder.access.narrow(self.location(name).path)
        if HEAD in names:
            self._read_head()
        known = {*self.head.struck_out, *(each.file for each in self.head.pieces)}
        stray = [name for name in names if name.startswith("sketches") and name not in known]
        if stray or (names and HEAD not in names):
            state = f"does not list {stray[0]}, and so is out of date" if HEAD in names else "is missing"
            raise StoreError(f"{self.location()} {state}. Restore the folder as it was, {_FORGET}")
        return self

    def _read_head(self) -> None:
        content = self.read(HEAD)
        try:
            fields = json.loads(content)
            version = fields.pop("format_version")
        except (LookupError, TypeError, ValueError, AttributeError):
            raise self.damage(HEAD) from None
        if version == 1:
            self.earlier_head = fields
        elif version != FORMAT_VERSION and (b"otdist xxh3" not in content or is_intact(content, HEAD)):
            raise StoreError(
                f"{self._folder} has format version {version}, and this release reads up to {FORMAT_VERSION}"
            )
        elif not is_intact(content, HEAD):
            raise self.damage(HEAD)
        else:
            del fields["seal"]
            fields["parts"] = {key: PartRecord(*each) for key, each in fields["parts"].items()}
            self.head = Head(**fields | {"pieces": [Piece(*each) for each in fields["pieces"]]})

    def damage(self, name: str, can_be_rebuilt: bool = False) -> StoreError:
        advice = "or delete it, and it will be made again" if can_be_rebuilt else _FORGET
        return StoreError(f"{self.location(name)} is damaged or missing. Restore it, {advice}")

    def read(self, name: str) -> bytes:
        """Empty if there is no such file."""
        if name not in self._contents and self._folder:
            with suppress(FileNotFoundError):
                self._contents[name] = self._folder.fs.cat_file(self.location(name).path)
        return self._contents.get(name, b"")

    def write(self, name: str, content: bytes) -> None:
        if self._folder and content != self._contents.get(name):
            self._folder.write_whole(name, content)
        self._contents[name] = content

    def save(self) -> None:
        """Write the head, and then remove the files that it has struck out."""
        self._write_head()
        for name in self.head.struck_out:
            self._remove(name)
        self.head.struck_out = []

    def _write_head(self) -> None:
        fields = {"format_version": FORMAT_VERSION, **vars(self.head), "seal": BLANK_SEAL.decode()}
        if self._folder:
            self.write(HEAD, sealed(json.dumps(fields, separators=(",", ":")).encode(), HEAD))

    def _remove(self, name: str) -> None:
        self._contents.pop(name, None)
        if self._folder:
            with suppress(FileNotFoundError):
                self._folder.fs.rm_file(self.location(name).path)

    def forget(self) -> None:
        """The head goes last, so that what a kill leaves is seen to be damaged."""
        for name in sorted(self.names(), key=lambda name: name == HEAD):
            self._remove(name)

    def remove_drafts(self) -> None:
        for name in self.names(re.compile(f"{DRAFT}[0-9a-f]+")):
            self._remove(name)

    def read_table(self, name: str, **options: Any) -> pa.Table | None:
        """A table that can be made again from the sketches or from the watched table."""
        if not (content := self.read(name)) and name not in self._contents:
            return None
        if not is_intact(content, name):
            raise self.damage(name, can_be_rebuilt=True)
        return pq.ParquetFile(pa.BufferReader(content), **options).read()

    def write_table(
        self, name: str, groups: Iterable[pa.Table], about: Mapping[str, str] = {}, **options: Any
    ) -> None:
        first = next(rest := iter(groups))
        with pq.ParquetWriter(
            file := io.BytesIO(), first.schema.remove_metadata(), compression="zstd", **options
        ) as writer:
            for each in chain([first], rest):
                writer.write_table(each.replace_schema_metadata())
            writer.add_key_value_metadata({**about, "seal": BLANK_SEAL.decode()})
        self.write(name, sealed(file.getvalue(), name))

    def check_sketches(self, live: set[str]) -> set[str]:
        """Refuses damage. Returns those of the `live` parts whose sketches lay in a file that has been deleted."""
        files = defaultdict(set)
        for each in self.head.pieces:
            files[each.file].add(each.part)
        names = self.names()
        staged = {each.part for each in self.head.pieces if each.state == "staged"}
        self._replaceable = {name for name, parts in files.items() if parts <= live | staged}
        deleted = self._replaceable.difference(names)
        for name in files.keys() - deleted:
            # Reading every file of a bucket each night would take too long, so those are checked when they are used.
            if name not in names or (self._folder and self._folder.is_local):
                self._sketch_file(name)
        return {part for name in deleted for part in files[name]}

    def _sketch_file(self, name: str) -> pq.ParquetFile:
        if name not in self._groups and not is_intact(self.read(name), name):
            raise self.damage(name, name in self._replaceable)
        self._groups.setdefault(name, {})
        return pq.ParquetFile(pa.BufferReader(self.read(name)))

    def _rows_of(self, pieces: Sequence[Piece]) -> Iterator[pa.Table]:
        for name in dict.fromkeys(each.file for each in pieces):
            file, groups = self._sketch_file(name), self._groups[name]
            for group in range(file.num_row_groups * (not groups)):
                for number in pc.unique(file.read_row_group(group, ["sketch"])["sketch"]).to_pylist():
                    groups.setdefault(number, []).append(group)
            numbers = [each.number for each in pieces if each.file == name]
            rows = file.read_row_groups(sorted({group for number in numbers for group in groups[number]}))
            yield rows.filter(pc.is_in(rows["sketch"], pa.array(numbers)))

    def sketches(self, pieces: Sequence[Piece]) -> list[TableSketch]:
        found = {
            number: sketch
            for rows in self._rows_of(pieces)
            for number, sketch in storage.from_arrow(rows, FOR_EVERY_PERIOD).items()
        }
        return [found[each.number] for each in pieces]

    def add(self, new: Sequence[tuple[Piece, TableSketch]]) -> None:
        """They get their numbers and their file here. They count once the head is saved."""
        ordered = sorted(new, key=lambda each: each[0].period)
        pieces = [piece._replace(number=at) for at, (piece, _) in enumerate(ordered, self.head.numbered)]
        periods = np.array([each.period for each in pieces])
        starts = self.head.calendar.starts(periods).astype("M8[us]")

        def group(first: int) -> pa.Table:
            own = range(first, min(first + _SKETCHES_A_GROUP, len(pieces)))
            rows = storage.as_arrow({pieces[at].number: ordered[at][1] for at in own})
            return rows.add_column(
                0, "period", pa.array(starts[rows["sketch"].to_numpy() - self.head.numbered])
            )

        if pieces:
            self.head.pieces += self._write_sketches(
                pieces, map(group, range(0, len(pieces), _SKETCHES_A_GROUP))
            )
            self.head.numbered += len(pieces)

    def _write_sketches(self, pieces: Sequence[Piece], groups: Iterable[pa.Table]) -> list[Piece]:
        name = f"sketches-{uuid.uuid4().hex[:16]}.parquet"
        # Until a head lists the file, it is known as one that a killed run may have left.
        self.head.struck_out.append(name)
        self._write_head()
        self.write_table(name, groups, **storage.PARQUET_OPTIONS)
        self.head.struck_out.remove(name)
        return [each._replace(file=name) for each in pieces]

    def keep(self, pieces: Sequence[Piece]) -> None:
        """Let only these count. Files with any others are written again, and small files are joined."""
        before, after = (Counter(each.file for each in some) for some in (self.head.pieces, pieces))
        joined = {name for name in after if after[name] < before[name]}
        if len(after) > _MOST_FILES:
            # A large file waits until the smaller ones have grown, so that each night writes little.
            for name in sorted(after, key=after.__getitem__):
                if len(joined) < 2 or after[name] <= 2 * sum(map(after.__getitem__, joined)):
                    joined.add(name)
        moved = sorted((each for each in pieces if each.file in joined), key=lambda each: each.period)
        runs = (moved[at : at + _SKETCHES_A_GROUP] for at in range(0, len(moved), _SKETCHES_A_GROUP))
        moved = moved and self._write_sketches(moved, (pa.concat_tables(self._rows_of(run)) for run in runs))
        self.head.pieces = [*(each for each in pieces if each.file not in joined), *moved]
        self.head.struck_out += sorted(before.keys() - {each.file for each in self.head.pieces})


@contextmanager
def holding(out: Location) -> Iterator[History]:
    """The history in an output folder, which no other run can write meanwhile."""
    if out.fs.isfile(out.path):
        raise InputError(f"`out` must be a folder, but {out} is a file")
    out.make_folder()
    with writing(out), locked(out) as check_lock:
        yield History.within(out)
        check_lock()
