"""The settings that jobs share. Each field is also a command-line option."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from otdist.arguments import recorded_by
from otdist.files import Location
from otdist.tables import ReadOptions

READING = "Reading files"
COLUMNS = "Columns and rows"
WHERE_IT_RUNS = "Where it runs"

_LEAST_WORKER_MEMORY = 256 * 10**6


@dataclass(frozen=True)
class Spelling:
    """How a setting is typed on the command line."""

    metavar: str | None = None
    panel: str | None = None
    commas: bool = False
    positional: bool = False


def option(
    metavar: str | None,
    description: str,
    panel: str | None = None,
    *,
    commas: bool = False,
    positional: bool = False,
    **limits: Any,
) -> FieldInfo:
    field = Field(description=description, **limits)
    field.metadata.append(Spelling(metavar, panel, commas, positional))
    return field


def _without_credentials(url: str) -> str:
    return str(Location(url))


def _bytes(size: str) -> int:
    from dask.utils import parse_bytes

    return parse_bytes(size)


def is_a_page(url: str) -> bool:
    return _without_credentials(url).lower().endswith((".html", ".htm"))


def _as_names(given: Any) -> Any:
    return () if given is None else (given,) if isinstance(given, str) else given


By = Annotated[tuple[str, ...], BeforeValidator(_as_names), PlainSerializer(recorded_by, when_used="json")]
Url = Annotated[str, Field(min_length=1), PlainSerializer(_without_credentials, when_used="json")]
Tables = Annotated[
    tuple[Url, ...],
    option(
        "TABLE",
        "Files, folders or globs of them; a table in a lake or a database; or one store.",
        positional=True,
        min_length=1,
    ),
]
Seed = Annotated[int, option("N", "The same seed gives the same result on any cluster.", ge=0)]
Ids = Annotated[
    tuple[str, ...], option("COL,...", "Columns that name a row, to show beside it.", COLUMNS, commas=True)
]
Device = Annotated[
    Literal["cpu", "cuda", "auto"],
    option("NAME", "cpu, cuda, or auto for each worker to choose.", WHERE_IT_RUNS),
]


class JobSettings(BaseModel):
    """Where a job runs and where it writes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    renews_its_output: ClassVar[bool] = False
    """Whether each run is meant to build on the last one's folder."""

    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")]
    overwrite: Annotated[bool, option(None, "Replace what an earlier run wrote there.")] = False
    scheduler: Annotated[Url | None, option("ADDRESS", "Join this Dask cluster.", WHERE_IT_RUNS)] = None
    workers: Annotated[
        int | None,
        option("N", "Start a local Dask cluster of one-thread workers.", WHERE_IT_RUNS, ge=1, le=256),
    ] = None
    memory_limit: Annotated[
        str | None, option("SIZE", "Memory for each process, such as 2GB.", WHERE_IT_RUNS)
    ] = None
    performance_report: Annotated[
        bool | Url,
        option(
            "[FILE.html]",
            "Save Dask's report of the run; by default as dask-report.html in the output folder.",
            WHERE_IT_RUNS,
            union_mode="left_to_right",
        ),
    ] = False
    dry_run: Annotated[
        bool, option(None, "Print the rows, passes, memory and disk that it needs, and stop.", WHERE_IT_RUNS)
    ] = False

    @property
    def inputs(self) -> tuple[str, ...]:
        """Everything that the job reads, and so must never replace."""
        return ()

    @property
    def memory_bytes(self) -> int | None:
        return _bytes(self.memory_limit) if self.memory_limit else None

    @property
    def identity(self) -> str | None:
        """The settings that shape the result. A run resumes only from one with the same; with None, never."""
        return f"{type(self).__name__} {self.model_dump_json(exclude=set(JobSettings.model_fields))}"

    def arguments(self, function: Callable) -> dict[str, Any]:
        """The settings that a job's function takes by keyword. Its run is already the host's, with the cluster."""
        parameters = inspect.signature(function).parameters.values()
        names = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            names |= set(ReadSettings.model_fields)
        return {name: value for name, value in self if name in names}

    @field_validator("*")
    @classmethod
    def _is_not_empty(cls, value: Any) -> Any:
        # An unset shell variable gives this, and it would pass for an option that was left out.
        if value == "":
            raise ValueError("give a value, or leave the option out")
        return value

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, size: str | None) -> str | None:
        if size is not None and _bytes(size) < _LEAST_WORKER_MEMORY:
            raise ValueError("a process needs at least 256MB; give the unit, as in 2GB")
        return size

    @field_validator("performance_report")
    @classmethod
    def _is_a_page(cls, report: bool | str) -> bool | str:
        if isinstance(report, str) and not is_a_page(report):
            raise ValueError("give a file whose name ends in .html")
        return report

    @model_validator(mode="after")
    def _names_one_cluster(self) -> Self:
        if self.scheduler and self.workers:
            raise ValueError("--scheduler joins a running cluster, so leave out --workers")
        if self.performance_report and not (self.scheduler or self.workers):
            raise ValueError("--performance-report describes a cluster, so it needs --workers or --scheduler")
        return self


class ReadSettings(BaseModel):
    """How text files are read."""

    delimiter: Annotated[
        str | None, option("CHAR", "The separator; found from the file by default.", READING)
    ] = None
    decimal: Annotated[
        str | None, option("CHAR", "The decimal mark, where 1,234 can be read in two ways.", READING)
    ] = None
    encoding: Annotated[str | None, option("NAME", "The text encoding, if not UTF-8.", READING)] = None
    skip_rows: Annotated[
        int | None, option("N", "Lines above the header; by default, a title.", READING, ge=0)
    ] = None
    names: Annotated[
        tuple[str, ...] | None,
        option("COL,...", "Column names, for a file with no header.", READING, commas=True),
    ] = None
    na: Annotated[
        tuple[str, ...] | None, option("TEXT,...", "More markers of a missing value.", READING, commas=True)
    ] = None
    text: Annotated[
        tuple[str, ...] | None, option("COL,...", "Columns to read as words.", READING, commas=True)
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        option("ORDER", "dmy, mdy or ymd, for dates such as 01/02/2024.", READING),
    ] = None
    sheet: Annotated[str | None, option("NAME", "The sheet of a workbook that has several.", READING)] = None
    totals: Annotated[
        Literal["keep", "drop"] | None,
        option("WHAT", "keep or drop the rows that only look like totals.", READING),
    ] = None

    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadSettings.model_fields), exclude_none=True))


class InputSettings(ReadSettings):
    """How a job's tables are read."""

    keep_store: Annotated[
        bool,
        option(None, "Keep a copy of each table in the output folder, as a store that later runs can read."),
    ] = False
    no_store: Annotated[
        bool, option(None, "Read Parquet in place, even where a temporary copy would be quicker.")
    ] = False

    @model_validator(mode="after")
    def _keeps_or_not(self) -> Self:
        if self.keep_store and self.no_store:
            raise ValueError("--keep-store makes a store, so leave out --no-store")
        return self


class SelectionSettings(BaseModel):
    """Which columns become features, and which rows count."""

    features: Annotated[
        tuple[str, ...] | None, option("COL,...", "Use only these columns as features.", COLUMNS, commas=True)
    ] = None
    exclude: Annotated[
        tuple[str, ...], option("COL,...", "Leave these columns out of the features.", COLUMNS, commas=True)
    ] = ()
    where: Annotated[
        tuple[str, ...],
        option("CONDITION", "Keep the rows that meet it, as in 'age >= 25'. Repeatable.", COLUMNS),
    ] = ()


class SidesSettings(JobSettings, InputSettings, SelectionSettings):
    """Two tables, between which mass moves."""

    reference: Annotated[
        Url,
        option(
            "A", "The reference, which mass leaves: a file, a quoted glob, a URL or a store.", positional=True
        ),
    ]
    current: Annotated[Url, option("B", "The current table, which it reaches.", positional=True)]
    weight: Annotated[str | None, option("COL", "Each row's mass; equal by default.", COLUMNS)] = None
    by: Annotated[
        By, option("COL,...", "Solve one problem for each combination of their values.", COLUMNS, commas=True)
    ] = ()
    own_units: Annotated[bool, option(None, "Do not scale numbers, as for coordinates.", COLUMNS)] = False
    id: Ids = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.reference, self.current
