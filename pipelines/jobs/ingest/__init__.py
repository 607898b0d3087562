"""Tables into a store that any job can read in place."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import model_validator

import otdist
from otdist.files import Location
from otdist.jobs import Summary

from ...planning.estimates import CHUNK_COPIES, INGESTING, measure
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from ...settings import JobSettings, ReadSettings, Tables, Url, option


class IngestSettings(JobSettings, ReadSettings):
    tables: Tables
    out: Annotated[Url, option("STORE", "The store to write: a path or an fsspec URL.")]

    @model_validator(mode="after")
    def _names_its_report(self) -> Self:
        if self.performance_report is True:
            raise ValueError("ingest has no output folder, so give --performance-report a FILE.html")
        return self


if TYPE_CHECKING:
    from otdist.tables import Table


def write_store(settings: IngestSettings, run: HostedRun) -> "Table":
    return otdist.ingest(
        settings.tables, settings.out, client=run.client, **settings.arguments(otdist.ingest)
    )


def _stages(settings: IngestSettings, run: HostedRun) -> Summary:
    store = run.stage(write_store, settings, run)
    run.save_dask_report()
    kinds = Counter(column.kind for column in store.columns).most_common()
    facts = {
        "Rows": f"{store.rows:,}",
        "Columns": f"{len(store.columns):,} ({', '.join(f'{kind} {count:,}' for kind, count in kinds)})",
        "Fingerprint": store.fingerprint,
    }
    return Summary(f"Wrote the store {Location(settings.out)}", facts, run.warnings)


def _estimate(settings: IngestSettings) -> Plan:
    table = measure(settings.tables, settings.read_options(), copied=True)
    memory = INGESTING + CHUNK_COPIES * table.chunk_bytes
    return Plan((table,), (0, 0), memory, memory)


JOB = Job("ingest", IngestSettings, _stages, estimate=_estimate)
