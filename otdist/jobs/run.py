"""One call of a job's function: where it computes, where its copies go, and what it has warned of.

The command and the flows call the same functions. They first install a `Run` of their own with `hosting`, which is
how stages become Prefect tasks, and how scratch files come to lie in the output folder.
"""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from .. import progress
from ..errors import ConvergenceWarning, InputWarning, LocalWorkWarning
from ..execution.executor import Executor, unchanged
from ..execution.preflight import unseen_by_workers
from ..files.listings import listing_once
from ..files.location import Location

if TYPE_CHECKING:
    from distributed import Client

    from ..tables.readers.inputs import Input

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A store is not compressed, so it may be many times the size of its Parquet files.
_ROOM_FOR_A_COPY = 50
_WORKING_ALONE = (
    "The workers cannot see the temporary folder {}, so this process did the work alone. "
    "To use the cluster, set TMPDIR to a disk that they share."
)


class Run:
    """As a call from Python has it. A result that reads from scratch files keeps its run, and so those files."""

    def __init__(self, client: "Client | None" = None, device: str = "cpu") -> None:
        self._client = client
        self._device = device
        self._warnings: dict[str, type[Warning]] = {}

    @cached_property
    def client(self) -> "Client | None":
        return self._client

    @cached_property
    def executor(self) -> Executor:
        return Executor(self.client, self._device)

    def stage(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Call the function as a stage, which takes its name in the progress, the timings and the flow."""
        name = function.__name__
        with progress.stage(name.replace("_", " ").capitalize()), self._recording_warnings():
            return self._perform(name, lambda: function(*args, **kwargs))

    def _perform(self, name: str, work: Callable[[], Result]) -> Result:
        return work()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._warnings)

    def warn(self, *messages: str, category: type[Warning] = InputWarning) -> None:
        """Each message is kept once."""
        self._warnings |= dict.fromkeys(messages, category)

    def leave_cluster_unless_seen(self, files: Sequence[Location]) -> None:
        """For files that are read where they lie."""
        if self.client and files and (unseen := unseen_by_workers(self.client, files)):
            self.warn(
                f"The workers cannot see {unseen}, so this process did the work alone.",
                category=LocalWorkWarning,
            )
            self.client, self.executor = None, self.executor.local()

    def scratch(self, name: str) -> str:
        """A URL for files that end with the run. If the workers could not reach it, the run leaves the cluster."""
        if not self._workers_see_scratch:
            self.warn(_WORKING_ALONE.format(tempfile.gettempdir()), category=LocalWorkWarning)
            self.client, self.executor = None, self.executor.local()
        return f"{self._temporary_folder}/{name}"

    def place_for_copy(self, name: str, inputs: Sequence["Input"], copy_pays: bool) -> str | None:
        """Where to make a store of these files, or None to read them in place."""
        if copy_pays and all(each.is_columnar for each in inputs):
            # Such a copy only saves some time, which is no reason to risk filling the disk.
            size = sum(each.size for each in inputs)
            copy_pays = _ROOM_FOR_A_COPY * size < shutil.disk_usage(tempfile.gettempdir()).free
        is_unseen = self.client and unseen_by_workers(self.client, [each.location for each in inputs])
        return self.scratch(name) if (copy_pays or is_unseen) and self._workers_see_scratch else None

    def keeping_files(self, reader: Result) -> Result:
        """Keep the scratch files for as long as `reader` lives, since a caller may keep only a part of a result."""
        weakref.finalize(reader, unchanged, self)
        return reader

    def lasting_folder(self, name: str) -> Location | None:
        """A folder that outlives the run, in an output folder that the host has locked. None without a host."""
        return None

    def depend_on(self, source: Location) -> None:
        """The run reads `source` again and again. One that publishes files must see that it has not changed."""

    @cached_property
    def _temporary_folder(self) -> str:
        folder = tempfile.mkdtemp(prefix="otdist-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @cached_property
    def _workers_see_scratch(self) -> bool:
        if self.client is None:
            return True
        folder = Location.of(self._temporary_folder)
        folder.write({"marker": b"otdist"})
        return not unseen_by_workers(self.client, [folder.at(f"{folder.path}/marker")])

    @contextmanager
    def _recording_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings():
            for category in ConvergenceWarning, InputWarning:
                warnings.simplefilter("always", category)
            show = warnings.showwarning

            def keep(message: Warning | str, category: type[Warning], *details: object) -> None:
                if category.__module__ == InputWarning.__module__:
                    self.warn(str(message), category=category)
                else:
                    show(message, category, *details)  # type: ignore[arg-type]

            warnings.showwarning = keep  # type: ignore[assignment]
            yield


_host: ContextVar[Run | None] = ContextVar("otdist_run", default=None)


@contextmanager
def hosting(run: Run) -> Iterator[None]:
    """Let the jobs' functions that are called in this context use `run`, with its cluster and device."""
    token = _host.set(run)
    try:
        yield
    finally:
        _host.reset(token)


@contextmanager
def running(client: "Client | None", device: str = "cpu") -> Iterator[Run]:
    """The body of a job's function. Unless a host shows the run's warnings, they are raised at its end."""
    if host := _host.get():
        yield host
        return
    run = Run(client, device)
    with listing_once():
        yield run
    for message, category in run._warnings.items():
        warnings.warn(message, category, stacklevel=4)
