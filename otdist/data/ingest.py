"""From tables as people have them to a store."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from ..errors import InputError
from .csv_input import CsvInput
from .inputs import find_inputs
from .location import Location, PathOrUrl
from .read_options import ReadOptions
from .store import Store
from .store_writer import check_destination, write_batches
from .typed_input import Part, TypedInput, parts_of

_DEFAULTS = ReadOptions()


def ingest(
    tables: PathOrUrl | Sequence[PathOrUrl],
    out: PathOrUrl,
    options: ReadOptions = _DEFAULTS,
    *,
    overwrite: bool = False,
) -> Store:
    """Stream CSV, Parquet, `.npy` or Zarr files with the same columns into one store at `out`.

    With `overwrite`, the whole input is checked before the existing store is touched.
    """
    inputs = find_inputs([tables] if isinstance(tables, str | os.PathLike) else tables)
    destination = Location.of(out)
    replacing = check_destination(destination, overwrite, (item.location for item in inputs))
    text = [item.location for item in inputs if item.table is None and not item.is_parquet]
    if not text:
        return _write_typed(TypedInput(parts_of(inputs), options), destination, replacing)
    if len(text) < len(inputs):
        raise InputError(f"{text[0]} is text and other inputs are not. Ingest it alone, then with the rest.")
    source = CsvInput(text, options)
    fields = source.survey()
    try:
        return write_batches(fields, source.batches(fields), destination)
    except pa.ArrowInvalid as error:
        raise InputError(f"The table changed after it was checked: {error}") from None


def write_store(batches: Iterable[pa.RecordBatch], out: PathOrUrl, *, overwrite: bool = False) -> Store:
    """Write batches of one schema to a store at `out`.

    Batches that hold strings or replace a store are needed twice, so they wait in a temporary file.
    """
    destination = Location.of(out)
    replacing = check_destination(destination, overwrite)
    rest = iter(batches)
    if (first := next(rest, None)) is None:
        raise InputError("The table has no rows.")
    schema = first.schema
    checked = _of_schema(chain([first], rest), schema)
    source = TypedInput([Part("The table", schema, None, lambda: checked)], _DEFAULTS)
    if not (replacing or source.has_words):
        return _write_typed(source, destination, replacing)
    with tempfile.TemporaryDirectory(prefix="otdist-") as folder:
        source = TypedInput([_spooled(checked, schema, os.path.join(folder, "batches.arrow"))], _DEFAULTS)
        return _write_typed(source, destination, replacing)


def _write_typed(source: TypedInput, out: Location, replacing: bool) -> Store:
    fields = source.survey() if replacing or source.has_words else source.declared_fields()
    return write_batches(fields, source.batches(), out)


def _of_schema(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for index, batch in enumerate(batches):
        if not batch.schema.equals(schema):
            raise InputError(f"Batch {index} has other columns or types than the first.")
        yield batch


def _spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: str) -> Part:
    rows = 0
    with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += len(batch)

    def replay() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(path) as file:
            yield from pa.ipc.open_stream(file)

    return Part("The table", schema, rows, replay)
