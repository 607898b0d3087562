"""What every table offers, whether it is a store or an array read in place."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pyarrow as pa

Kind = Literal["number", "category", "text", "time", "empty"]


@dataclass(frozen=True)
class Column:
    """One column of a table.

    A number reads as an Arrow integer, float or boolean; a category as an Arrow dictionary whose values are
    `levels` in every chunk; text as strings; a time as a date or timestamp; an empty column as nulls.
    Missing values are nulls (or NaN, in a float column).
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    """A category's distinct values, sorted."""


class Table(ABC):
    """Named, typed columns cut into chunks of rows. Pickled to workers, like a `Source`."""

    columns: tuple[Column, ...]
    rows: int
    chunk_rows: int
    """Rows in every chunk but the last; a power of two."""

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that changes whenever a name or a value does."""

    @abstractmethod
    def read(self, chunk: int, names: Sequence[str]) -> "pa.RecordBatch":
        """The named columns of one chunk, in the order asked for."""
