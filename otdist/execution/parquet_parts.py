"""Write one Parquet file from many tasks: each encodes its rows as a part, and the driver only copies their bytes.

Arrow cannot join files without decoding them, since a footer says where each page lies. So the places in the parts'
footers are moved here.
"""

import io
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import StoreError
from ..files.checksums import checksum
from ..files.location import Location, writing
from .executor import on_threads

_MAGIC = b"PAR1"
# By the field numbers in Parquet's specification: a row group's place, and those of a column and its pages.
_PLACES = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 10), (4, 1, 3, 11)}
_BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(3, 10)
_STRUCT = 12


class Part(NamedTuple):
    name: str
    checksum: int


@dataclass(frozen=True)
class ParquetParts:
    folder: Location
    """It must exist, and be within the workers' reach."""

    @classmethod
    def under(cls, scratch: str) -> "ParquetParts":
        folder = Location.of(f"{scratch}-{uuid.uuid4().hex}").for_rows_of([])
        with writing(folder):
            folder.make_folder()
        return cls(folder)

    def write(self, name: str, table: pa.Table, **options: Any) -> list[Part]:
        """A fold's step may return this."""
        pq.write_table(table, sink := pa.BufferOutputStream(), **options)
        content = memoryview(sink.getvalue()).cast("B")
        self.folder.write({name: content})
        return [Part(name, checksum(content))]

    def join(self, parts: Sequence[Part], file: IO[bytes]) -> None:
        """The parts, which have one schema, are removed on the way, so that their rows are never on disk twice."""
        written = file.write(_MAGIC)
        whole = None
        for content in on_threads(self._taken, parts):
            end = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
            footer = _moved(content[end:-8], written - len(_MAGIC))
            own = pq.read_metadata(
                pa.BufferReader(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)
            )
            written += file.write(memoryview(content)[len(_MAGIC) : end])
            if whole is None:
                whole = own
            else:
                whole.append_row_groups(own)
        assert whole is not None
        whole.write_metadata_file(sink := pa.BufferOutputStream())
        file.write(sink.getvalue().to_pybytes()[len(_MAGIC) :])

    def _taken(self, part: Part) -> bytes:
        path = f"{self.folder.path}/{part.name}"
        with suppress(FileNotFoundError):
            if checksum(content := self.folder.fs.cat_file(path)) == part.checksum:
                self.folder.fs.rm_file(path)
                return content
        raise StoreError(f"The scratch file {self.folder.at(path)} is lost or damaged. Run the job again.")


def _moved(footer: bytes, distance: int) -> bytes:
    """The footer, which is in Thrift's compact form, for pages that lie so many bytes further on."""
    source, copy = io.BytesIO(footer), bytearray()

    def take(count: int) -> bytes:
        copy.extend(found := source.read(count))
        return found

    def number(added: int = 0) -> int:
        value = shift = 0
        while (byte := source.read(1)[0]) >= 128:
            value, shift = value | (byte - 128) << shift, shift + 7
        value |= byte << shift
        # A place of 0 means that there is none.
        rest = value and value + added
        while rest >= 128:
            copy.append(rest % 128 + 128)
            rest //= 128
        copy.append(rest)
        return value

    def value(kind: int, path: tuple[int, ...]) -> None:
        if kind in (_I16, _I32, _I64):
            # Signed numbers are stored doubled.
            number(2 * distance if path in _PLACES else 0)
        elif kind in (_BYTE, _DOUBLE, _BINARY):
            take(number() if kind == _BINARY else 8 if kind == _DOUBLE else 1)
        elif kind == _LIST:
            count, item = divmod(take(1)[0], 16)
            for _ in range(number() if count == 15 else count):
                value(max(item, _BYTE), path)
        elif kind == _STRUCT:
            field = 0
            while header := take(1)[0]:
                field = field + header // 16 if header >= 16 else number() // 2
                value(header % 16, (*path, field))

    value(_STRUCT, ())
    return bytes(copy)
