"""Write a result with one entry a row to Zarr, from the workers."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..errors import InputError
from ..files.location import Location, PathOrUrl, writing
from ..files.zarr_metadata import METADATA, array_metadata, group_metadata
from ..rows.arrays import CHECKSUMS, CupySource, ZarrSource, checksum_of_rows
from ..rows.row_array import RowArray
from ..rows.source import MemorySource, Source, block_rows, joined, locations_of, power_of_two_up_to
from .budget import values_in_memory
from .checkpoints import active_checkpoints
from .executor import Executor, on_threads
from .fold import Fold, Rows, run

_CHUNK_VALUES = 2**18


def check_output(out: PathOrUrl | None) -> None:
    """Refuse a place that is taken, before any long work."""
    # A job's outputs lie in its own unfinished folder, where a resumed run expects to find them.
    if out is not None and not active_checkpoints():
        place = Location(os.fspath(out))
        with writing(place):
            if place.fs.exists(place.path):
                raise InputError(f"{place} exists already; remove it or choose another place")


def within(folder: PathOrUrl | None, name: str) -> str | None:
    return None if folder is None else f"{os.fspath(folder).rstrip('/')}/{name}"


def keeps_rows(inputs: Sequence[Source]) -> bool:
    """Whether a result for each row of `inputs` stays in memory, or is computed again whenever it is read."""
    return len(inputs[0]) <= values_in_memory() // 4 or any(
        isinstance(source, MemorySource | CupySource) for source in inputs
    )


def kept_if_small(stage: str, values: Source, executor: Executor, inputs: Sequence[Source]) -> Source:
    """`values`, which derive from `inputs`, computed once and for all if `keeps_rows`."""
    if not keeps_rows(inputs):
        return values
    # Rows in this process are not worth a journey to the cluster and back.
    rows = Rows(executor.local() if values.on_driver else executor, values)
    return MemorySource(collect(stage, rows), locations=locations_of([values, *inputs]))


def collect(stage: str, rows: Rows) -> Any:
    """All the rows of one source."""
    return run(rows, Fold(stage, _listed, finish=joined))[0]


def _listed(start: int, block: Any) -> list[Any]:
    return [block]


def deliver(
    stage: str,
    values: Source,
    executor: Executor,
    out: PathOrUrl | None,
    origins: Sequence[Source] = (),
    **attributes: Any,
) -> RowArray:
    """`values` as a result: as they are, or written to the Zarr array `out`."""
    if out is None:
        return RowArray(values)
    return run(Rows(executor, values), writing_array(stage, values, out, origins, **attributes))[0]


def writing_array(
    stage: str, values: Source, out: PathOrUrl, origins: Sequence[Source] = (), **attributes: Any
) -> Fold:
    """The fold that fills a new Zarr array, and lastly records its checksums and sets its attribute `complete`.

    The array is no more readable than the files behind `values`, or behind the `origins` that they were computed from.
    """
    check_output(out)
    place = Location.of(out).for_rows_of(locations_of([values, *origins]))
    # A chunk is a block, so that each has one writer. Several of them let a small table use several threads.
    most = min(_CHUNK_VALUES // values.width, max(len(values) // 8, block_rows(values)))
    block = power_of_two_up_to(most)
    array = _Array(place, values.shape, values.dtype.newbyteorder("<"), min(block, len(values)))
    with writing(place):
        place.make_folder()
        array.describe(attributes, None)
    checkpoints = active_checkpoints()

    def finish(checksums: list[str]) -> RowArray:
        if checkpoints and checkpoints.resumed:
            checksums = list(on_threads(partial(array.mend, values, checksums), range(len(checksums))))
        array.describe(attributes, checksums)
        return RowArray(ZarrSource(place.url))

    return Fold(stage, array.write, finish=finish, reads=[values], block=block)


@dataclass(frozen=True)
class _Array:
    place: Location
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int

    @property
    def _fill(self) -> float:
        return np.nan if self.dtype.kind == "f" else -1

    def _key(self, chunk: int) -> str:
        return f"c/{chunk}" + "/0" * (len(self.shape) - 1)

    def describe(self, attributes: dict[str, Any], checksums: list[str] | None) -> None:
        attributes = {**attributes, "complete": checksums is not None, CHECKSUMS: checksums}
        rows, *width = self.shape
        self.place.write(
            {METADATA: array_metadata(self.dtype, self._fill, rows, self.chunk_rows, attributes, *width)}
        )

    def write(self, start: int, block: np.ndarray) -> list[str]:
        chunk = np.ascontiguousarray(block, self.dtype)
        if lacking := self.chunk_rows - len(block):
            chunk = np.concatenate([chunk, np.full((lacking, *self.shape[1:]), self._fill, self.dtype)])
        self.place.write({self._key(start // self.chunk_rows): chunk.ravel().view(np.uint8).data})
        return [checksum_of_rows(chunk[: len(block)])]

    def mend(self, values: Source, checksums: list[str], chunk: int) -> str:
        """Write a chunk again unless it is as the interrupted run left it, and return its checksum."""
        start = chunk * self.chunk_rows
        with suppress(FileNotFoundError, ValueError):
            content = self.place.fs.cat_file(f"{self.place.path}/{self._key(chunk)}")
            rows = np.frombuffer(content, self.dtype).reshape(self.chunk_rows, *self.shape[1:])
            if checksum_of_rows(rows[: self.shape[0] - start]) == checksums[chunk]:
                return checksums[chunk]
        return self.write(start, values.read(start, start + self.chunk_rows))[0]


def write_group(url: str, **attributes: Any) -> None:
    """A Zarr group in a job's folder, to deliver arrays into."""
    place = Location.of(url).for_rows_of([])
    place.make_folder()
    place.write({METADATA: group_metadata(attributes)})


def label_array(url: str, **attributes: Any) -> None:
    """Add attributes to an array that has just been delivered into a job's folder."""
    place = Location.of(url).for_rows_of([])
    metadata = json.loads(place.fs.cat_file(f"{place.path}/{METADATA}"))
    metadata["attributes"] |= attributes
    place.write({METADATA: json.dumps(metadata).encode()})
