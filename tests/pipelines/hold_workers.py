"""Preloaded by workers: while a file names a stage, each stands still at a given task of that stage."""

import os
import time
from contextlib import suppress
from pathlib import Path

from distributed import WorkerPlugin

FILE = Path(os.environ["HOLD_FILE"])


def order():
    """The stage and the task to stop at, and a word that tells this order from the last."""
    with suppress(FileNotFoundError):
        return FILE.read_text()
    return ""


class Hold(WorkerPlugin):
    seen = ()

    def transition(self, key, start, finish, **details):
        if finish == "executing" and (given := order()):
            stage, number, _ = given.split()
            self.seen += (given,) * (is_of_stage := key[0].startswith(f"{stage}-"))
            if is_of_stage and self.seen.count(given) == int(number):
                FILE.with_name(f"held-{os.getpid()}").touch()
                while order() == given:
                    time.sleep(0.02)


async def dask_setup(worker):
    await worker.plugin_add(Hold(), name="hold")
