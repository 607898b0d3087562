"""The stages that solve, with the library's estimates of time shown."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import otdist
from otdist.errors import InputError
from otdist.table_transport import Segment, Segments, Sides, TableTransport, solve_tables
from otdist.transport import MAX_COLUMNS, MinibatchResult

from ...runtime.run import log
from .settings import SinkhornSettings

_BATCHES = 64


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.handle(record)


@contextmanager
def showing_estimates() -> Iterator[None]:
    """Pass the library's estimates of time to the job's log, which the terminal and Prefect show."""
    library = logging.getLogger(otdist.__name__)
    relay = _Relay()
    level = library.level
    library.setLevel(logging.INFO)
    library.addHandler(relay)
    try:
        yield
    finally:
        library.removeHandler(relay)
        library.setLevel(level)


def check_sizes(sides: Sides, settings: SinkhornSettings) -> None:
    fewer, more = sorted(side.selection.rows for side in sides)
    if fewer > MAX_COLUMNS and not settings.minibatch:
        raise InputError(
            f"Both tables have over {MAX_COLUMNS:,} rows: use otdist match, --minibatch SIZE or --where"
        )
    if more > MAX_COLUMNS and settings.divergence:
        raise InputError(
            f"--divergence solves each table against itself, so its limit is {MAX_COLUMNS:,} rows"
        )
    if (settings.matches or 0) > (rows := sides[1].selection.rows):
        raise InputError(f"--matches {settings.matches} is more than the {rows:,} rows of B")


def solve(sides: Sides, divergence: bool, options: dict[str, Any]) -> TableTransport:
    with showing_estimates():
        return solve_tables(*sides, divergence, **options)


def solve_segments(segments: Segments, divergence: bool, options: dict[str, Any]) -> list[Segment]:
    with showing_estimates():
        return segments.solve(divergence, **options)


def solve_minibatches(sides: Sides, settings: SinkhornSettings, options: dict[str, Any]) -> MinibatchResult:
    assert settings.minibatch is not None
    a, b = sides
    batches = settings.batches or _BATCHES
    with showing_estimates():
        return otdist.sinkhorn_minibatch(
            a.points,
            b.points,
            a.weights,
            b.weights,
            batch_size=settings.minibatch,
            batches=batches,
            seed=settings.seed,
            **options,
        )
