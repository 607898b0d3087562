"""Join a Dask cluster, or start one on this machine."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from otdist.errors import InputError

from .interrupts import starting_processes
from .settings import JobSettings

if TYPE_CHECKING:
    from distributed import Client

_LOOPBACK = "127.0.0.1"
_WAIT_FOR_WORKERS_SECONDS = 120


@contextmanager
def connect(settings: JobSettings) -> Iterator["Client | None"]:
    """A client for the cluster that the settings ask for, or None to work on this process's threads."""
    if settings.scheduler:
        with _join(settings.scheduler) as client:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_SECONDS)
            yield client
    elif settings.workers:
        with start_cluster(settings.workers, settings.memory_limit) as client:
            yield client
    else:
        yield None


def _join(address: str) -> "Client":
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"--scheduler takes an address such as tcp://HOST:8786 ({error})") from None


@contextmanager
def start_cluster(workers: int, memory_limit: str | None) -> Iterator["Client"]:
    from distributed import Client, LocalCluster

    # Dask's defaults put the dashboard on every interface. Its logs are silenced because workers complain of
    # lost connections while they close; a failure that matters reaches the driver as an exception.
    with ExitStack() as stack:
        with starting_processes():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory_limit or "auto",
                protocol="tcp",
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))
