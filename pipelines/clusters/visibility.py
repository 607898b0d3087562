"""What the workers of a joined cluster must see as the driver does: a job's tables and its output folder."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from otdist.errors import InputError
from otdist.execution import WorkerCheck
from otdist.files import Location

from ..output.folder import OutputFolder
from ..output.staging import UNFINISHED

_SHARE_IT = "Workers need it at the same path or URL, as on a shared disk or in object storage"


def of_table(location: Location) -> WorkerCheck:
    return partial(_table_fault, location, _signature(location))


@contextmanager
def of_folder(output: OutputFolder) -> Iterator[WorkerCheck]:
    """A fresh marker tells the folder from another of the same name."""
    folder = output.subfolder(UNFINISHED)
    folder.write({(name := f"marker-{uuid.uuid4().hex}"): b"otdist"})
    marker = folder.at(f"{folder.path}/{name}")
    try:
        yield partial(_folder_fault, marker, output.show())
    finally:
        with suppress(FileNotFoundError):
            marker.fs.rm_file(marker.path)


def _signature(location: Location) -> str:
    import xxhash

    from otdist.tables import Store, open_stored

    # A worker may have listed the place before the table was written.
    location.fs.invalidate_cache()
    if (table := open_stored(location.url)) is None:
        raise InputError("there is no store or array there")
    if isinstance(table, Store):
        return f"fingerprint {table.fingerprint}"
    # An array's fingerprint would cost each worker a whole pass.
    first = table.read(0, table.names)
    return f"{table.rows:,} rows, the first with digest {xxhash.xxh3_64_hexdigest(first.serialize())}"


def _table_fault(location: Location, expected: str) -> str | None:
    try:
        found = _signature(location)
    except (InputError, OSError) as error:
        reason = str(error).replace(location.url, str(location))
        return f"cannot see {location} ({reason}). {_SHARE_IT}"
    return None if found == expected else f"sees another table at {location}: it has {found}, not {expected}"


def _folder_fault(marker: Location, folder: str) -> str | None:
    try:
        marker.fs.cat_file(marker.path)
    except (InputError, OSError) as error:
        if isinstance(error, PermissionError) and marker.is_local:
            return f"may not enter the output folder {folder}, which is open only to those who may read every input"
        return f"cannot see the output folder {folder} ({type(error).__name__}). {_SHARE_IT}"
    return None
