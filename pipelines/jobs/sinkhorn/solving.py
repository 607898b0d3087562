"""Solve the problem between the whole tables."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import otdist
from otdist.errors import InputError
from otdist.transport import MAX_COLUMNS, MinibatchResult, TransportResult

from ...running import log
from .settings import SinkhornSettings
from .sides import Sides, arguments

_BATCHES = 64


@dataclass(frozen=True, eq=False)
class Solution:
    result: TransportResult
    converged: bool
    """With a divergence, this covers each table's problem with itself too."""
    divergence: float | None = None


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.handle(record)


@contextmanager
def showing_estimates() -> Iterator[None]:
    """Pass the library's estimates of time to the job's log, which the terminal and Prefect show."""
    library, relay = logging.getLogger(otdist.__name__), _Relay()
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
        raise InputError(f"Both tables have over {MAX_COLUMNS:,} rows: use --minibatch SIZE, or --where")
    if more > MAX_COLUMNS and settings.divergence:
        raise InputError(
            f"--divergence solves each table against itself, so its limit is {MAX_COLUMNS:,} rows"
        )
    if (settings.matches or 0) > (rows := sides[1].selection.rows):
        raise InputError(f"--matches {settings.matches} is more than the {rows:,} rows of B")


def solve(sides: Sides, divergence: bool, options: dict[str, Any]) -> Solution:
    with showing_estimates():
        if divergence:
            found = otdist.sinkhorn_divergence(*arguments(*sides), **options)
            return Solution(found.between, found.converged, found.value)
        result = otdist.sinkhorn(*arguments(*sides), **options)
    return Solution(result, result.converged)


def solve_minibatches(sides: Sides, settings: SinkhornSettings, options: dict[str, Any]) -> MinibatchResult:
    assert settings.minibatch is not None
    batches = settings.batches or _BATCHES
    with showing_estimates():
        return otdist.sinkhorn_minibatch(
            *arguments(*sides), batch_size=settings.minibatch, batches=batches, seed=settings.seed, **options
        )
