"""Dask's own report of a run: its task stream, profiles and traffic."""

import posixpath
import time
from typing import TYPE_CHECKING, Any

from otdist.errors import InputError
from otdist.files import Location

from ..output.folder import REPORT, OutputFolder
from ..settings import JobSettings

if TYPE_CHECKING:
    from distributed import Client

DASK_REPORT = "dask-report.html"


def check_path(url: str, settings: JobSettings) -> None:
    file = Location.of(url)
    folder = Location.of(settings.out)
    if folder.at(f"{folder.path}/{REPORT}").holds(file):
        raise InputError(f"--performance-report: {REPORT} is the job's own report, so choose another name")
    if file.fs.exists(file.path) and not settings.overwrite:
        raise InputError(f"{file} exists: choose another --performance-report, or pass --overwrite")


class Recording:
    """Unlike Dask's `performance_report`, it needs no default client, and asks nothing of a failed cluster."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._since = client.run_on_scheduler(_now)
        # The scheduler keeps a task stream only once it has been asked for one.
        client.get_task_stream(start=0, stop=0)

    def save(self, settings: JobSettings, output: OutputFolder | None) -> str:
        """Write the report, and say where it will be."""
        client = self._client
        url = settings.performance_report
        code = settings.model_dump_json(indent=2)
        page = client.sync(
            client.scheduler.performance_report, **self._since, code=code, mode="inline"
        ).encode()
        if isinstance(url, str):
            place = Location.of(url)
            place.fs.makedirs(posixpath.dirname(place.path), exist_ok=True)
            place.fs.pipe_file(place.path, page)
            return str(Location(url))
        assert output is not None
        with output.open(DASK_REPORT) as file:
            file.write(page)
        return output.show(DASK_REPORT)


def _now(dask_scheduler: Any) -> dict[str, float]:
    return {"start": time.time(), "last_count": dask_scheduler.monitor.count}
