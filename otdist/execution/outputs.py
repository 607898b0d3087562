"""Write a result with one entry a row to Zarr, from the workers."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.points import ZarrSource
from ..data.rows import RowArray
from ..data.source import Source
from ..errors import InputError, StoreError
from .fold import Blocks, Rows
from .tasks import Executor

Location = str | os.PathLike[str]
_CHUNK_VALUES = 2**20


class _WrittenSource(ZarrSource):
    """Our own output holds no NaN, which is its fill value: Zarr would pass a lost chunk off as that."""

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for piece in super().pieces(start, stop):
            if np.isnan(piece).any():
                raise StoreError(f"{self.url} has lost a chunk since it was written")
            yield piece


def check_output(out: Location | None) -> None:
    """Refuse a place that is taken, before any long work."""
    if out is not None:
        import fsspec

        filesystem, path = fsspec.url_to_fs(os.fspath(out))
        if filesystem.exists(path):
            raise InputError(f"{out} exists already; remove it or choose another place")


def deliver(
    stage: str, values: Source, executor: Executor, out: Location | None, **attributes: Any
) -> RowArray:
    """`values` as a result: as they are, or written to the Zarr array `out`, whose `complete` attribute is set last."""
    if out is None:
        return RowArray(values)
    import zarr

    url = os.fspath(out) if "://" in os.fspath(out) else os.path.abspath(out)
    # A chunk is a run, so that each has one writer.
    rows = Rows(executor, values, largest_run=_CHUNK_VALUES // values.width)
    array = zarr.create_array(
        url,
        shape=values.shape,
        chunks=(rows.run, *values.shape[1:]),
        dtype=values.dtype,
        fill_value=np.nan,
        compressors=None,
        attributes={**attributes, "complete": False},
    )
    rows.fold(stage, _write, url)
    array.update_attributes({"complete": True})
    return RowArray(_WrittenSource(url))


def _write(url: str, blocks: Blocks) -> int:
    import zarr

    starts, pieces = zip(*blocks, strict=True)
    values = np.concatenate(pieces)
    zarr.open_array(url, mode="r+")[starts[0] : starts[0] + len(values)] = values
    return len(values)
