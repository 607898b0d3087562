"""Write a result with one entry a row to Zarr, from the workers."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..errors import InputError, StoreError
from ..files.location import Location, PathOrUrl, writing
from ..rows.arrays import CupySource, ZarrSource
from ..rows.row_array import RowArray
from ..rows.source import MemorySource, Source, block_rows, joined, power_of_two_up_to
from .budget import values_in_memory
from .checkpoints import active_checkpoints, digest
from .executor import Executor
from .fold import Fold, Rows, run

_CHUNK_VALUES = 2**18


class _WrittenSource(ZarrSource):
    """Our own output never holds its fill value, NaN or -1: Zarr would pass a lost chunk off as that."""

    def __init__(self, url: str, attempt: str) -> None:
        super().__init__(url)
        # Part of its digest, so that no pass over an earlier array at this URL answers for this one.
        self.attempt = attempt

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for piece in super().pieces(start, stop):
            if (np.isnan(piece) if self.dtype.kind == "f" else piece < 0).any():
                raise StoreError(f"{self.location} has lost a chunk since it was written")
            yield piece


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
    return MemorySource(collect(stage, rows))


def collect(stage: str, rows: Rows) -> Any:
    """All the rows of one source."""
    return run(rows, Fold(stage, _listed, finish=joined))[0]


def _listed(start: int, block: Any) -> list[Any]:
    return [block]


def deliver(
    stage: str, values: Source, executor: Executor, out: PathOrUrl | None, **attributes: Any
) -> RowArray:
    """`values` as a result: as they are, or written to the Zarr array `out`."""
    if out is None:
        return RowArray(values)
    return run(Rows(executor, values), writing_array(stage, values, out, **attributes))[0]


def writing_array(stage: str, values: Source, out: PathOrUrl, **attributes: Any) -> Fold:
    """The fold that fills a new Zarr array, and lastly sets its attribute `complete`."""
    import zarr

    url = os.fspath(out) if "://" in os.fspath(out) else os.path.abspath(out)
    # A chunk is a block, so that each has one writer. Several of them let a small table use several threads.
    most = min(_CHUNK_VALUES // values.width, max(len(values) // 8, block_rows(values)))
    chunk_rows = power_of_two_up_to(most)
    attempt, is_new = _attempt(url, values)
    if is_new:
        zarr.create_array(
            Location(url).zarr_store,
            shape=values.shape,
            chunks=(chunk_rows, *values.shape[1:]),
            dtype=values.dtype,
            fill_value=np.nan if values.dtype.kind == "f" else -1,
            compressors=None,
            zarr_format=3,
            attributes={**attributes, "complete": False},
        )

    def finish(_: None) -> RowArray:
        _reopen(Location(url), attempt).update_attributes({"complete": True})
        return RowArray(_WrittenSource(url, attempt))

    return Fold(
        stage,
        _write,
        finish=finish,
        reads=[values],
        zeros=partial(_reopen, Location(url), attempt),
        pack=_nothing,
        block=chunk_rows,
    )


def _attempt(url: str, values: Source) -> tuple[str, bool]:
    """A name for this array's life, and whether that starts now. Checkpoints of another life do not apply to it."""
    if not (checkpoints := active_checkpoints()):
        return "", True
    key = digest(url)
    content = digest(values)
    place = Location(url)
    noted = checkpoints.recall(key)
    if noted and noted[0] == content and place.fs.exists(f"{place.path}/zarr.json"):
        return noted[1], False
    # Gone before the note is made, so that the note never vouches for what an earlier life wrote.
    with suppress(FileNotFoundError):
        place.fs.rm(place.path, recursive=True)
    checkpoints.note(key, (content, attempt := uuid.uuid4().hex))
    checkpoints.save()
    return attempt, True


def _reopen(place: Location, attempt: str) -> Any:
    """`attempt` is there for the digest of the fold."""
    import zarr

    return zarr.open_array(place.zarr_store, mode="r+", zarr_format=3)


def _write(array: Any, start: int, block: np.ndarray) -> None:
    array[start : start + len(block)] = block


def _nothing(array: Any) -> None:
    return None
