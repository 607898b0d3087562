"""Check that a cluster runs this very otdist, and that its workers see the files that the driver sees."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ..build import VERSION, build_digest
from ..errors import InputError, UnavailableError
from ..files.location import Location

if TYPE_CHECKING:
    from distributed import Client

WorkerCheck = Callable[[], str | None]
"""Runs on a worker, and says what is wrong there, if anything."""

# Taken on import, so that a process which outlives an upgrade answers for the code that it loaded.
BUILD = f"{VERSION} (source {build_digest()})"

# The standard library looks this up, so asking for it needs no otdist at the other end.
_BUILD_NAME = f"{__name__}:BUILD"
_SAME_EVERYWHERE = "Install the same otdist everywhere, and restart the cluster"
_checked: "WeakSet[Client]" = WeakSet()


def check_once(client: "Client") -> None:
    """Refuse a cluster with another otdist, the first time that a client is used."""
    if not hasattr(client, "submit"):
        raise InputError(
            "`client` must be a Dask client, as from distributed.Client(address), "
            f"not a {type(client).__name__}"
        )
    if client not in _checked:
        check_workers(client)
        check_scheduler(client)
        _checked.add(client)


def require_build(build: str) -> None:
    """For the start of a task, since a worker may have joined after the cluster was checked."""
    if build != BUILD:
        from distributed import get_worker

        raise UnavailableError(f"Worker {get_worker().address} {_other_build(BUILD, build)}")


def check_scheduler(client: "Client") -> None:
    """The scheduler unpacks every task, so it needs otdist too."""
    try:
        answer = client.run_on_scheduler(pkgutil.resolve_name, _BUILD_NAME)
    except (ImportError, AttributeError) as error:
        answer = error
    if fault := _build_fault(answer):
        raise UnavailableError(f"The scheduler {fault}")


def check_workers(
    client: "Client", workers: list[str] | None = None, checks: Sequence[WorkerCheck] = ()
) -> None:
    """Refuse any of these workers, or by default of all, that has another otdist or fails one of `checks`."""
    builds = _ask(client, workers, pkgutil.resolve_name, _BUILD_NAME)
    _refuse({worker: _build_fault(answer) for worker, answer in builds.items()})
    for check in checks:
        _refuse(_ask(client, list(builds), check))


def _ask(client: "Client", workers: list[str] | None, function: Callable, *arguments: Any) -> dict[str, Any]:
    answers = client.run(function, *arguments, workers=workers, on_error="return")
    # A worker that cannot be reached is leaving, which it may.
    return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}


def _refuse(faults: Mapping[str, object]) -> None:
    if failed := sorted(worker for worker, fault in faults.items() if fault):
        others = f" (one of {len(failed):,} that fail)" if len(failed) > 1 else ""
        raise UnavailableError(f"Worker {failed[0]}{others} {faults[failed[0]]}")


def _build_fault(answer: object) -> str | None:
    if isinstance(answer, str):
        return None if answer == BUILD else _other_build(answer, BUILD)
    if isinstance(answer, ModuleNotFoundError) and answer.name == __name__:
        return _other_build("from an earlier release", BUILD)
    return f"cannot import otdist ({answer}). {_SAME_EVERYWHERE}"


def _other_build(theirs: str, ours: str) -> str:
    return f"has otdist {theirs}, but the driver has version {ours}. {_SAME_EVERYWHERE}"


def unseen_by_workers(client: "Client", files: Sequence[Location]) -> Location | None:
    """The first of these files or folders that some worker lacks, or has another of.

    Workers are told no URL that holds a secret, so they cannot see those either.
    """
    if secret := next((each for each in files if each.holds_secret), None):
        return secret
    # Asking about thousands of files would take long, and they seldom lie apart.
    for location in dict.fromkeys([*files[:2], files[-1]]):
        if set(_ask(client, None, _size, location).values()) - {_size(location)}:
            return location
    return None


def secret_in(work: Any) -> Location | None:
    """A URL with a password or a signature that would travel with `work`."""
    from cloudpickle import Pickler

    found: list[Location] = []

    class Searcher(Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Location) and value.holds_secret:
                found.append(value)
            return super().reducer_override(value)

    Searcher(SimpleNamespace(write=id), buffer_callback=lambda buffer: None).dump(work)
    return found[0] if found else None


def kept_from_workers(secret: Location) -> str:
    return (
        f"The URL of {secret} holds a password or a signature, which workers are never sent, so this process did the "
        "work alone. To use the cluster, put the secret in fsspec's settings on each machine."
    )


def _size(location: Location) -> int | None:
    try:
        location.fs.invalidate_cache()
        found = location.fs.info(location.path)
    except (InputError, OSError):
        return None
    return found["size"] if found["type"] == "file" else 0
