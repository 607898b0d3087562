"""Preloaded by workers: while a file names a stage, each stands still at its second task of that stage."""

import os
import time
from contextlib import suppress
from pathlib import Path

from distributed import WorkerPlugin

FILE = Path(os.environ["HOLD_FILE"])


def order():
    """The stage to stop in, and a word that tells this order from the last."""
    with suppress(FileNotFoundError):
        return FILE.read_text()
    return ""


class Hold(WorkerPlugin):
    seen = ()

    def transition(self, key, start, finish, **details):
        if finish == "executing" and (given := order()):
            self.seen += (given,) * str(key).startswith(f"{given.split()[0]}-")
            if self.seen.count(given) == 2 and str(key).startswith(given.split()[0]):
                FILE.with_name(f"held-{os.getpid()}").touch()
                while order() == given:
                    time.sleep(0.02)


async def dask_setup(worker):
    await worker.plugin_add(Hold(), name="hold")
