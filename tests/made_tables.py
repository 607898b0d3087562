"""Stores from values in memory."""

from otdist.tables.ingesting import write_store
from otdist.tables.opening import open_table
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.schema import rows_per_chunk
from otdist.tables.selection.rows import load_rows


class Watched(ArrowTable):
    """In a store's chunks. It calls `on_read(chunk)` before each is read."""

    def __init__(self, columns, on_read=None):
        super().__init__(columns)
        self.chunk_rows = rows_per_chunk(sum(field.row_bytes for field in self.fields))
        self.on_read = on_read

    def read(self, chunk, names):
        if self.on_read:
            self.on_read(chunk)
        return super().read(chunk, names)


def store_of(columns, out, on_read=None, **options):
    return write_store(Watched(columns, on_read), out, **options)


def rows_in(table):
    """The columns of whatever a job takes as a table, as lists."""
    return load_rows(open_table(table)).to_pydict()
