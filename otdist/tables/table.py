"""What every table offers, whether it is a store, files read in place or a frame."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from ..files.location import Location
from .earlier_readings import StoredReading
from .schema import Column, Field


class Table(ABC):
    """Named, typed columns cut into chunks of rows. Pickled to workers, like a `Source`."""

    fields: tuple[Field, ...]
    rows: int
    chunk_rows: int
    """Rows in every chunk but the last; a power of two."""
    cautions: Mapping[str, str] = MappingProxyType({})
    """What its reader found doubtful, by column; under "" for the whole table."""
    offsets: Mapping[str, str] = MappingProxyType({})
    """For a column of times that were all written with one offset, such as "-08:00". It holds them in UTC."""
    where: tuple[str, ...] = ()
    """Conditions for which some of its files were skipped."""
    reading: StoredReading = StoredReading()
    locations: Sequence[Location] = ()
    """The files and folders that it reads."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(field.column for field in self.fields)

    @property
    def is_literal(self) -> bool:
        return self.reading.literal

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return {field.name: field.type for field in self.fields}

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that changes whenever a name or a value does."""

    @abstractmethod
    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        """The named columns of one chunk, in the order asked for."""

    def scan(self, chunks: Iterable[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """`read` of each of these chunks, whose numbers rise."""
        return (self.read(chunk, names) for chunk in chunks)

    def cuts(self, length: int) -> np.ndarray:
        """Chunks at which a scan can start without waste, about `length` chunks apart."""
        return np.arange(0, self.chunks, length)
