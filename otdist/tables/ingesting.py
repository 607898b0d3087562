"""From tables as people have them to a store."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from ..errors import InputError
from ..files.location import Location, PathOrUrl
from ..files.versions import change_check, identity_of
from .readers.csv_input import CsvInput
from .readers.inputs import find_inputs
from .readers.read_options import ReadOptions
from .readers.typed_input import Part, TypedInput, parts_of
from .schema import Field
from .store.destination import destination
from .store.reader import Store, open_store
from .store.writer import write_batches

_DEFAULTS = ReadOptions()


def ingest(
    tables: PathOrUrl | Sequence[PathOrUrl],
    out: PathOrUrl,
    options: ReadOptions = _DEFAULTS,
    *,
    overwrite: bool = False,
) -> Store:
    """Stream CSV, Parquet, `.npy` or Zarr files with the same columns into one store at `out`.

    With `overwrite`, the existing store stays whole until the new one is. An interrupted call with the same
    files and options goes on from the chunks that it finished.
    """
    inputs = find_inputs([tables] if isinstance(tables, str | os.PathLike) else tables)
    place, locations = Location.of(out), [item.location for item in inputs]
    text = [item.location for item in inputs if item.table is None and not item.is_parquet]
    if 0 < len(text) < len(inputs):
        raise InputError(f"{text[0]} is text and other inputs are not. Ingest it alone, then with the rest.")
    check_unchanged = change_check(locations)
    identity = identity_of((options, [item.partition for item in inputs]), locations)
    with destination(place, overwrite, locations, identity) as to:
        source = CsvInput(text, options) if text else TypedInput(parts_of(inputs), options)

        def batches(fields: Sequence[Field], skipped: int) -> Iterator[list[pa.Array]]:
            yield from source.batches(fields, skipped)
            check_unchanged()

        try:
            write_batches(source.survey, batches, to, identity)
        except pa.ArrowInvalid as error:
            raise InputError(f"The table changed after it was checked: {error}") from None
    return open_store(place.url)


def write_store(batches: Iterable[pa.RecordBatch], out: PathOrUrl, *, overwrite: bool = False) -> Store:
    """Write batches of one schema to a store at `out`.

    Batches that hold strings are needed twice, so they wait in a temporary file.
    """
    place, rest = Location.of(out), iter(batches)
    with destination(place, overwrite) as to, tempfile.TemporaryDirectory(prefix="otdist-") as folder:
        if (first := next(rest, None)) is None:
            raise InputError("The table has no rows.")
        schema = first.schema
        checked = _of_schema(chain([first], rest), schema)
        source = TypedInput([Part("The table", schema, None, lambda: checked)], _DEFAULTS)
        if source.has_words:
            source = TypedInput([_spooled(checked, schema, os.path.join(folder, "batches.arrow"))], _DEFAULTS)
        write_batches(source.survey, source.batches, to)
    return open_store(place.url)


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
