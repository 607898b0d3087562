"""Join a Dask cluster, or start one on this machine."""

import logging
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster, Security
from distributed.utils import silence_logging_cmgr

from otdist.errors import InputError
from otdist.execution import WorkerCheck, check_scheduler, check_workers
from otdist.files import Location

from ..planning.plan import Plan
from .interrupts import starting_processes
from .watching import Watch

_LOOPBACK = "127.0.0.1"

log = logging.getLogger(__name__)


@contextmanager
def join_cluster(
    address: str, checks: Sequence[WorkerCheck], plan: Plan | None, needs_gpu: bool = False
) -> Iterator[Client]:
    """A client whose workers, now and later, have this otdist and pass `checks`."""
    # Dask logs a traceback for each connection that it loses; the run ends with the cause instead.
    with silence_logging_cmgr(logging.CRITICAL), _connect(address) as client:
        watch = Watch(client, lambda workers: check_workers(client, workers, checks), needs_gpu)
        check_scheduler(client)
        if not client.nthreads():
            log.info("Waiting for a first worker")
        watch.wait_for_a_worker()
        if plan:
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
            plan.check_memory((each["memory_limit"] for each in workers), "Start larger workers")
        with watch.watching():
            yield client


@contextmanager
def start_cluster(workers: int, memory_limit: str | None) -> Iterator[Client]:
    if encrypted := Security().require_encryption:
        _require_certificates("scheduler", "worker", "client")
    # Dask's defaults put the dashboard on every interface. Its logs are silenced because workers complain of
    # lost connections while they close; a failure that matters reaches the driver as an exception.
    with ExitStack() as stack:
        with starting_processes():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory_limit or "auto",
                protocol="tls" if encrypted else "tcp",
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        # These workers share this process's installation and files, so there is nothing to check.
        with Watch(client, lambda workers: None).watching():
            yield client


def _connect(address: str) -> Client:
    shown = Location(address)
    if encrypted := address.startswith(("tls://", "wss://")):
        _require_certificates("client")
    elif Security().require_encryption:
        raise InputError(
            f"Dask's settings require encryption, so --scheduler takes tls://HOST:PORT, not {shown}"
        )
    try:
        return Client(address, set_as_default=False)
    except ValueError:
        # Dask's message would repeat a password.
        raise InputError(f"--scheduler takes an address such as tcp://HOST:8786, not {shown}") from None
    except OSError as error:
        if isinstance(error.__cause__ or error.__context__, ssl.SSLCertVerificationError):
            raise InputError(
                f"The certificate of the scheduler at {shown} is not one that distributed.comm.tls.ca-file vouches for"
            ) from None
        need = "it accepts this client's certificate" if encrypted else "its address is not tls://"
        raise ConnectionError(
            f"Cannot reach the scheduler at {shown}. Check that it is running, and that {need}"
        ) from None


def _require_certificates(*roles: str) -> None:
    for role in roles:
        keys = f"distributed.comm.tls.ca-file, .{role}.cert and .{role}.key"
        try:
            context = Security().get_connection_args(role)["ssl_context"]
        except OSError as error:
            raise InputError(f"Cannot load the TLS certificate in Dask's settings {keys}: {error}") from None
        if context is None:
            raise InputError(f"TLS needs a certificate for the {role}: set {keys} in Dask's settings")
