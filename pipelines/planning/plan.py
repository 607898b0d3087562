"""A job's needs, how they are shown, and whether they can be met."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from otdist.errors import InputError
from otdist.files import Location
from otdist.jobs import Summary

from ..settings import InputSettings, JobSettings

if TYPE_CHECKING:
    from .sizes import TableSize

MB = 10**6
# Python with Dask, NumPy and Arrow, before any kernel is loaded.
_BARE_WORKER = 150 * MB


@dataclass(frozen=True)
class Plan:
    """Sizes are in bytes. Memory is the expected peak of a process."""

    tables: tuple["TableSize", ...]
    passes: tuple[int, int]
    """The fewest and the most that are usual over the largest table, once it is a store."""
    worker_memory: int
    driver_memory: int
    written: int = 0
    """The job's own files, besides any stores that the tables are copied into."""
    many_passes: bool = False
    """Whether the job copies even Parquet into a temporary store, as it tells `read_table`."""
    keeps_stores: bool = True
    """If not, the stores are deleted when the job ends."""

    @property
    def disk(self) -> int:
        """The most that the output folder holds while the job runs."""
        return self.written + sum(table.disk for table in self.tables)

    def for_settings(self, settings: JobSettings) -> "Plan":
        """With the tables read as --keep-store and --no-store say, for a job that has those flags."""
        if not isinstance(settings, InputSettings) or settings.keep_store:
            return self
        if self.many_passes and not settings.no_store:
            return replace(self, keeps_stores=False)
        tables = tuple(each.read_in_place() if each.is_columnar else each for each in self.tables)
        fewest, most = self.passes
        if (largest := max(self.tables, key=lambda each: each.rows)).is_columnar:
            # A store knows its levels and its columns' statistics. Most jobs need a pass to find each in a file.
            listing = largest.ingest_passes - 1
            fewest, most = fewest + listing, most + listing + 1
        return replace(self, tables=tables, passes=(fewest, most), keeps_stores=False)

    def describe(self, job: str) -> Summary:
        fewest, most = self.passes
        temporary = 0 if self.keeps_stores else self.disk - self.written
        passes = [f"{count} to ingest" for count in [max(t.ingest_passes for t in self.tables)] if count]
        if most:
            passes.append(f"{fewest if fewest == most else f'{fewest} to {most}'} over the rows")
        facts = {
            "Rows": "; ".join(table.describe() for table in self.tables),
            "Passes": ", then ".join(passes),
            "Memory a worker": f"about {size(self.worker_memory)}",
            "Memory, driver": f"about {size(self.driver_memory)}",
            "Disk": f"about {size(self.disk)}"
            + f", of which {size(temporary)} is a temporary store" * bool(temporary),
        }
        return Summary(f"Dry run of {job}: nothing was written", facts)

    def check(self, settings: JobSettings) -> None:
        """Refuse what cannot fit on this machine. Only what is sure to be needed counts."""
        if settings.workers:
            from distributed.system import MEMORY_LIMIT

            given = settings.memory_bytes
            self.check_memory(
                [given or MEMORY_LIMIT // settings.workers],
                "Raise --memory-limit" if given else "Start fewer --workers",
            )
        if (out := Location.of(settings.out)).is_local:
            self._check_disk(Path(out.path))

    def check_memory(self, limits: Iterable[int | None], remedy: str) -> None:
        """Refuse workers of which none could hold a chunk. A limit of 0 or None is no limit."""
        most = max((limit or float("inf") for limit in limits), default=float("inf"))
        least = _BARE_WORKER + max(table.chunk_bytes for table in self.tables)
        if most < least:
            raise InputError(
                f"This job needs about {size(self.worker_memory)} of memory a worker, and they have "
                f"{size(most)}. {remedy}"
            )

    def _check_disk(self, out: Path) -> None:
        # A table's first rows may not be like the rest.
        least = self.disk // 2 if any(table.is_guessed for table in self.tables) else self.disk
        free = shutil.disk_usage(next(each for each in (out, *out.parents) if each.exists())).free
        # What is there already may be this job's own unfinished work, or a store that it replaces.
        if least > free and least > free + sum(each.lstat().st_size for each in out.rglob("*")):
            is_optional = not self.keeps_stores and any(
                each.is_columnar and each.disk for each in self.tables
            )
            raise InputError(
                f"This job needs about {size(self.disk)} of disk, and {out} has {size(free)} free. "
                f"Make room, {'read in place with --no-store, ' * is_optional}or choose another --out"
            )


def size(count: float) -> str:
    """In the decimal units that --memory-limit takes."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{max(1, count / MB):.0f} MB"
