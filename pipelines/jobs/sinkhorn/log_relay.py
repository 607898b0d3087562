"""Show the solver's estimates of time in the job's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import otdist

from ...runtime.run import log


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The loggers of inner packages are shown already.
        if record.name == otdist.__name__:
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
