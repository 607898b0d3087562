"""Each job's plan. A job names its function in its `JOB`, and so gains --dry-run and the check that it fits.

A process holds its libraries, a few copies of one chunk, and the job's own state. The constants are fitted to
the peaks in docs/cluster.md.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from otdist.errors import InputError
from otdist.files import Location
from otdist.tables import ReadOptions

from .plan import MB, Plan

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..jobs.audit.settings import AuditSettings
    from ..jobs.cluster.settings import ClusterSettings
    from ..jobs.distance.settings import DistanceSettings
    from ..jobs.fingerprint import FingerprintSettings
    from ..jobs.ingest import IngestSettings
    from ..jobs.neighbours.settings import NeighboursSettings
    from ..jobs.sample.settings import SampleSettings
    from ..jobs.sinkhorn.settings import SinkhornSettings
    from ..jobs.verify import VerifySettings
    from .sizes import TableSize

_PROCESS = 200 * MB
_KERNELS = 160 * MB
_INGESTING = 250 * MB
_CHUNK_COPIES = 6
_REPORT = MB
# The most feature values that a solver brings to the driver.
_HELD_VALUES = 2**24


def ingest(settings: "IngestSettings") -> Plan:
    table = _measure(settings.tables, settings.read_options(), copied=True)
    return Plan((table,), (0, 0), None, _INGESTING + _CHUNK_COPIES * table.chunk_bytes)


def fingerprint(settings: "FingerprintSettings") -> Plan:
    passes = 1 + bool(settings.where)
    return _plan([_measure(settings.tables, settings.read_options())], (passes, passes), kernels=0)


def verify(settings: "VerifySettings") -> Plan:
    table, passes = _measure(settings.tables, settings.read_options()), 2 + bool(settings.where)
    return _plan([table], (passes, passes), driver=_drawn(table, settings.size), kernels=0)


def sample(settings: "SampleSettings") -> Plan:
    table = _measure(settings.tables, settings.read_options())
    drawn = _drawn(table, settings.size or 0)
    if settings.honest:
        passes = 2 + bool(settings.where) + 3 * bool(settings.sensitive)
        return _plan([table], (passes, passes), driver=drawn, written=drawn // 2)
    width = table.dimensions(settings.features, settings.exclude)
    if settings.method == "paper":
        subsample = 16 * table.rows * (width + (settings.slices or 10))
    else:
        subsample = 16 * min(table.rows * width, _HELD_VALUES)
    return _plan([table], (12, 18), driver=subsample + drawn, written=8 * table.rows + drawn // 2)


def distance(settings: "DistanceSettings") -> Plan:
    stored = str(Location(settings.reference)).endswith(".otdist")
    tables = [_measure([url], settings.read_options()) for url in settings.inputs[stored:]]
    width = tables[0].dimensions(settings.features, settings.exclude)
    # Two halves of about 10,000 cells a direction, in float64.
    histogram = min(160_000 * ((settings.slices or 128) + width) * (4 if settings.by else 1), 128 * MB)
    passes = 2 + bool(settings.where)
    return _plan(tables, (passes, passes), worker=histogram, driver=4 * histogram)


def audit(settings: "AuditSettings") -> Plan:
    tables = [_measure_either_way(url, settings.read_options()) for url in settings.inputs]
    drawn, baseline = tables
    subsample = 16 * min(
        baseline.rows * baseline.dimensions(settings.features, settings.exclude), _HELD_VALUES
    )
    passes = (2, 3) if settings.counts else (6, 12)
    return _plan(tables, passes, driver=subsample + _drawn(drawn, drawn.rows))


def sinkhorn(settings: "SinkhornSettings") -> Plan:
    tables = [_measure([url], settings.read_options()) for url in settings.inputs]
    width = tables[0].dimensions(settings.features, settings.exclude)
    fewer, more = sorted(table.rows for table in tables)
    surveys = 1 + bool(settings.where or settings.weight) + bool(settings.by)
    if settings.minibatch:
        batches = 16 * settings.minibatch * (settings.batches or 64) * width
        return _plan(tables, (surveys + 1, surveys + 2), driver=batches)
    # A subsample gives a warm start only to a side that is much the larger.
    fewest, most = (2, 6) if more >= max(2**17, 1024 * fewer) else (5, 200)
    others, problems = surveys + 2 + 2 * bool(settings.matches), 1 + bool(settings.by) + settings.divergence
    smaller_side = 8 * min(fewer * width, _HELD_VALUES) + 64 * fewer
    return _plan(
        tables,
        (others + fewest * problems, others + most * problems),
        worker=smaller_side,
        driver=smaller_side + 8 * min(more * width, _HELD_VALUES),
        written=8 * (fewer + more) + 16 * (settings.matches or 0) * tables[0].rows,
    )


def cluster(settings: "ClusterSettings") -> Plan:
    table = _measure(settings.tables, settings.read_options())
    values = table.rows * table.dimensions(settings.features, settings.exclude)
    # A table that the driver can hold is read once for the whole fit.
    fewest, most = (3, 3) if values <= _HELD_VALUES else (12, 25)
    filtering, scores = bool(settings.where), 16 * min(table.rows * settings.clusters, 2**22)
    return _plan(
        [table],
        (fewest + filtering, most + filtering),
        worker=scores,
        driver=scores + 8 * min(values, _HELD_VALUES),
        written=4 * table.rows,
    )


def neighbours(settings: "NeighboursSettings") -> Plan:
    given = [settings.tables, *([[settings.queries]] if settings.queries else [])]
    tables = [_measure(urls, replace(settings.read_options(), text=())) for urls in given]
    text, found = sum(table.rows * table.row_bytes for table in tables), 32 * settings.k * tables[-1].rows
    # Heaps' law for the vocabulary, at 384 dimensions in float64 and float32, and a row of costs.
    vectors = int(25 * (text / 6) ** 0.5) * 5400
    return _plan(
        tables, (1, 1), worker=2 * text + vectors, driver=12 * text + 2 * vectors + 4 * found, written=found
    )


def _plan(
    tables: "Sequence[TableSize]",
    passes: tuple[int, int],
    worker: int = 0,
    driver: int = 0,
    written: int = 0,
    kernels: int = _KERNELS,
) -> Plan:
    """From what a job holds and writes beyond what every job does."""
    each = _PROCESS + kernels + _CHUNK_COPIES * max(table.chunk_bytes for table in tables)
    return Plan(tuple(tables), passes, each + worker, each + driver, _REPORT + written)


def _drawn(table: "TableSize", rows: int) -> int:
    """Memory for that many rows, as Arrow and as text. Their files take about half as much."""
    return 4 * min(rows, table.rows) * table.row_bytes


def _measure(tables: "Sequence[str]", options: ReadOptions, copied: bool = False) -> "TableSize":
    # Loaded late, so that help and a mistyped option do not wait for Arrow.
    from .sizes import measure

    return measure(tables, options, copied)


def _measure_either_way(url: str, options: ReadOptions) -> "TableSize":
    """For a table that the options for reading may not be meant for."""
    try:
        return _measure([url], options)
    except InputError:
        return _measure([url], ReadOptions())
