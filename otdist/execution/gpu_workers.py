"""Find a cluster's GPU workers, so that tasks which need one go to them alone."""

from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from distributed import WorkerPlugin

from ..errors import UnavailableError
from .devices import GPU_RESOURCE, gpu_fault

if TYPE_CHECKING:
    from distributed import Client

_marked: "WeakSet[Client]" = WeakSet()


class _Marker(WorkerPlugin):
    """Marks the workers that have a GPU. As a plugin, it also reaches a worker that joins later."""

    name = "otdist-gpu"

    async def setup(self, worker: Any) -> None:
        if not gpu_fault():
            await worker.set_resources(**{GPU_RESOURCE: worker.state.nthreads})


def require_gpu_workers(client: "Client") -> None:
    faults = client.run(gpu_fault, on_error="return")
    if faults and all(faults.values()):
        worker = min(faults)
        raise UnavailableError(
            f"Worker {worker} cannot use the device 'cuda', nor can any other: {faults[worker]}"
        )
    if client not in _marked:
        client.register_plugin(_Marker())
        _marked.add(client)
