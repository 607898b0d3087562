"""What a job is, and what its stages can ask of the run that they are part of."""

import logging
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeVar

import otdist
from otdist.errors import InputError, InputWarning
from otdist.execution import kept_from_workers, memory_limit, recording_gpus, takes_gpu, unseen_by_workers
from otdist.files import Location, listing_once
from otdist.jobs import RESULT_FORMAT, JobResult, Run, Summary, hosting

from ..clusters.dask_report import DASK_REPORT, Recording, check_path
from ..output.folder import REPORT, OutputFolder
from ..planning.plan import Plan
from ..settings import JobSettings
from .flags import with_flags

if TYPE_CHECKING:
    from distributed import Client

    from otdist.tables import Input

Result = TypeVar("Result")
StageRunner = Callable[[str, Callable[[], Any]], Any]

_RECORDED_PACKAGES = ("numpy", "numba", "pyarrow", "zarr", "dask", "distributed")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    name: str
    settings: type[JobSettings]
    stages: Callable[[Any, "HostedRun"], Summary]
    """Takes the settings and the run, and does all its work through `Run.stage`."""
    flow_by_default: bool = False
    estimate: Callable[[Any], Plan] | None = None
    """Takes the settings. With it, the job has --dry-run, and is refused at once if it cannot fit."""


class HostedRun(Run):
    """A run of a command or a flow, with its cluster, output folder and timings."""

    def __init__(
        self,
        job: Job,
        settings: JobSettings,
        run_stage: StageRunner,
        closing: ExitStack,
        plan: Plan | None = None,
    ) -> None:
        super().__init__(device=getattr(settings, "device", "cpu"))
        self._job = job
        self.settings = settings
        self._run_stage = run_stage
        self._closing = closing
        self._plan = plan
        self._output: OutputFolder | None = None
        self._recording: Recording | None = None
        self._started = datetime.now(UTC)
        self._seconds: dict[str, float] = {}
        self._gpus = closing.enter_context(recording_gpus())

    @cached_property
    def client(self) -> "Client | None":
        """The cluster, started on first use so that cheap checks come first; None when on threads."""
        settings = self.settings
        in_place = [table.in_place for table in self._plan.tables if table.in_place] if self._plan else []
        secret = next((each for each in (*in_place, Location(settings.out)) if each.holds_secret), None)
        if secret and (settings.scheduler or settings.workers):
            self.warn(kept_from_workers(secret))
            return None
        if settings.scheduler:
            client = self._join(settings.scheduler, in_place)
        elif settings.workers:
            from ..clusters.connecting import start_cluster

            client = self._closing.enter_context(start_cluster(settings.workers, settings.memory_limit))
        else:
            return None
        log.info("Dask dashboard: %s", client.dashboard_link)
        if settings.performance_report:
            self._recording = Recording(client)
        return client

    def _join(self, address: str, in_place: Sequence[Location]) -> "Client":
        from ..clusters import visibility
        from ..clusters.connecting import join_cluster

        needed = list(map(visibility.of_table, in_place))
        if self._output:
            needed.append(self._closing.enter_context(visibility.of_folder(self._output)))
        needs_gpu = getattr(self.settings, "device", "cpu") == "cuda"
        return self._closing.enter_context(join_cluster(address, needed, self._plan, needs_gpu))

    def output(self, names: Sequence[str], is_own: bool = False) -> OutputFolder:
        """Take the output folder for the rest of the run, in order to write `names`, the report and result.json.

        If it `is_own`, what is there came from an earlier run that this one renews.
        """
        folder = OutputFolder(self.settings.out, self.settings.inputs, self.settings.overwrite or is_own)
        names = [REPORT, *names, *[DASK_REPORT] * (self.settings.performance_report is True)]
        self._output = folder
        self._closing.enter_context(folder.writing(names, self.settings.identity))
        return folder

    @property
    def folder(self) -> OutputFolder:
        assert self._output is not None
        return self._output

    def scratch(self, name: str) -> str:
        return self.folder.scratch(name)

    def place_for_copy(self, name: str, inputs: Sequence["Input"], copy_pays: bool) -> str | None:
        if getattr(self.settings, "keep_store", False):
            return self.folder.url(name)
        if getattr(self.settings, "no_store", False):
            copy_pays = any(not each.is_columnar and each.format != "empty" for each in inputs)
        elif self.client and unseen_by_workers(self.client, [each.location for each in inputs]):
            copy_pays = True
        return self.scratch(name) if copy_pays else None

    def lasting_folder(self, name: str) -> Location:
        return self.folder.subfolder(name)

    def depend_on(self, source: Location) -> None:
        self.folder.depend_on(source)

    def _perform(self, name: str, work: Callable[[], Result]) -> Result:
        if name == OutputFolder.publish.__name__:
            self.save_dask_report()

        def within_span() -> Result:
            with _span(name, self.settings), _naming_flags(self._job):
                return work()

        started = time.perf_counter()
        result = self._run_stage(name, within_span)
        self._seconds[name] = round(self._seconds.get(name, 0) + time.perf_counter() - started, 3)
        return result

    def finish(
        self,
        result: JobResult,
        report: Callable[[dict[str, Any]], bytes],
        files: Mapping[str, str] | None = None,
    ) -> Summary:
        """Write the `report` from the contents of result.json, and publish. The summary names `files` by their keys."""
        figures = result.to_dict()

        def write_report() -> None:
            with self.folder.open(REPORT) as file:
                file.write(report(self.record(figures)))

        self.stage(write_report)
        self.stage(self.folder.publish, self.record(figures))
        own = result.summary()
        facts = {label: self._with_flags(text) for label, text in own.facts.items()}
        facts |= {
            label: self.folder.show(name) for label, name in {**(files or {}), "Report": REPORT}.items()
        }
        return Summary(own.title, facts, self.warnings, own.finding and self._with_flags(own.finding))

    def save_dask_report(self) -> None:
        if self._recording:
            log.info("Dask's report: %s", self._recording.save(self.settings, self._output))

    def warn(self, *messages: str, category: type[Warning] = InputWarning) -> None:
        super().warn(*map(self._with_flags, messages), category=category)

    def _with_flags(self, message: str) -> str:
        return with_flags(message, self._job.settings.model_fields)

    def _with_flags_in_reasons(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._with_flags_in_reasons(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._with_flags_in_reasons, value))
        return self._with_flags(value) if key in ("reason", "left_out") and isinstance(value, str) else value

    def record(self, figures: dict[str, Any]) -> dict[str, Any]:
        """The contents of result.json: a job's own figures, amid what every job records."""
        packages = {name: version(name) for name in _RECORDED_PACKAGES}
        return {
            "format_version": RESULT_FORMAT,
            "job": self._job.name,
            **self._with_flags_in_reasons(figures),
            "warnings": list(self.warnings),
            "device": "cuda" if self._gpus else "cpu",
            "gpus": sorted(self._gpus),
            "settings": self.settings.model_dump(mode="json"),
            "versions": {"otdist": otdist.__version__, "python": platform.python_version(), **packages},
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": dict(self._seconds),
        }


def _directly(name: str, work: Callable[[], Result]) -> Result:
    return work()


@contextmanager
def _naming_flags(job: Job) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (with_flags(str(error), job.settings.model_fields),)
        raise


def execute(job: Job, settings: JobSettings, run_stage: StageRunner = _directly) -> Summary:
    with _naming_flags(job), memory_limit(settings.memory_bytes), listing_once():
        return _execute(job, settings, run_stage)


def _execute(job: Job, settings: JobSettings, run_stage: StageRunner) -> Summary:
    if settings.dry_run:
        return _dry_run(job, settings)
    if not settings.scheduler:
        # Refused before any table is read.
        takes_gpu(getattr(settings, "device", "cpu"))
    plan = None
    # The job itself says best what is wrong with a table that cannot be measured.
    with suppress(InputError, OSError):
        plan = _plan(job, settings)
    if plan:
        plan.check(settings)
    if isinstance(settings.performance_report, str):
        check_path(settings.performance_report, settings)
    with _span(f"otdist {job.name}", settings), ExitStack() as closing:
        run = HostedRun(job, settings, run_stage, closing, plan)
        with hosting(run):
            return job.stages(settings, run)


def _plan(job: Job, settings: JobSettings) -> Plan | None:
    return job.estimate(settings).for_settings(settings) if job.estimate else None


def _dry_run(job: Job, settings: JobSettings) -> Summary:
    if (plan := _plan(job, settings)) is None:
        raise InputError(f"{job.name} has no dry run")
    plan.check(settings)
    return plan.describe(job.name)


def _span(name: str, settings: JobSettings) -> AbstractContextManager:
    """Files the tasks that are submitted inside it under this name, on the dashboard."""
    if not (settings.scheduler or settings.workers):
        return nullcontext()
    from distributed import span

    return span(name)
