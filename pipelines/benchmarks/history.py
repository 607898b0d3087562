"""Every run's figures in one Parquet file, which has a copy beside it.

The two are replaced in turn, each by a whole file, so that at any moment at least one holds every earlier run.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from uuid import uuid4

import locket
import pyarrow as pa
import pyarrow.parquet as pq

from otdist.errors import InputError
from otdist.files import Location

from .regressions import Row

FORMAT = 1
_FORMAT_KEY = b"otdist.benchmark_history"
_COPY = ".copy"
SCHEMA = pa.schema(
    {
        "time": pa.timestamp("us", "UTC"),
        "version": pa.string(),
        "size": pa.string(),
        "public_data": pa.bool_(),
        "machine": pa.string(),
        "suite": pa.string(),
        "case": pa.string(),
        "measure": pa.string(),
        "value": pa.float64(),
        "kind": pa.string(),
        "better": pa.string(),
        "verdict": pa.string(),
    },
    metadata={_FORMAT_KEY: str(FORMAT)},
)


class History:
    def __init__(self, url: str) -> None:
        self._location = Location.of(url)
        self._files = self._location.fs
        self._path = self._location.path

    def check(self) -> None:
        """Refuse a history that could not be appended to, before the suites have taken their hours."""
        try:
            self._read()
            self._files.makedirs(posixpath.dirname(self._path), exist_ok=True)
            with self._staged(b""):
                pass
        except (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(f"--history cannot be the file {self._location}: {error.strerror}") from None

    def rows(self) -> list[Row]:
        return self._read()[0].to_pylist()

    def append(self, rows: list[Row]) -> list[str]:
        """Add the rows, and say what had to be repaired."""
        with locket.lock_file(f"{self._path}.lock") if self._location.is_local else nullcontext():
            earlier, is_copy = self._read()
            repairs = [self._set_aside()] if is_copy else []
            sink = pa.BufferOutputStream()
            table = pa.concat_tables([earlier, pa.Table.from_pylist(rows, SCHEMA)])
            pq.write_table(table, sink, write_page_checksum=True)
            data = sink.getvalue().to_pybytes()
            for path in (self._path, self._path + _COPY):
                with self._staged(data) as staged:
                    self._files.mv(staged, path)
        return repairs

    def _read(self) -> tuple[pa.Table, bool]:
        """The history, and whether it had to come from the copy."""
        self._files.invalidate_cache()
        present = [path for path in (self._path, self._path + _COPY) if self._files.exists(path)]
        for path in present:
            if (table := self._parse(self._files.cat_file(path))) is not None:
                return table, path != self._path
        if present:
            raise InputError(
                f"{self._location} is damaged or is no benchmark history, and has no sound copy. "
                "It was left as it is: restore it, or choose another --history"
            )
        return SCHEMA.empty_table(), False

    def _parse(self, data: bytes) -> pa.Table | None:
        try:
            table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
            table.validate(full=True)
            version = int((table.schema.metadata or {})[_FORMAT_KEY])
        except (pa.ArrowException, OSError, ValueError, KeyError):
            return None
        if version > FORMAT:
            raise InputError(f"{self._location} is a history in format {version}: upgrade otdist to use it")
        return table if table.schema.equals(SCHEMA) else None

    def _set_aside(self) -> str:
        if not self._files.exists(self._path):
            return f"{self._location} was missing, and was restored from its copy"
        suffix = f".damaged-{uuid4().hex[:8]}"
        self._files.cp_file(self._path, self._path + suffix)
        return f"{self._location} was damaged, and was restored from its copy; it is kept with the ending {suffix}"

    @contextmanager
    def _staged(self, data: bytes) -> Iterator[str]:
        path = f"{self._path}.unfinished-{uuid4().hex[:8]}"
        try:
            with self._files.open(path, "wb") as file:
                file.write(data)
                if self._location.is_local:
                    file.flush()
                    os.fsync(file.fileno())
            yield path
        finally:
            if self._files.exists(path):
                self._files.rm_file(path)
