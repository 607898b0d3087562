"""Merge the results of a pass's tasks in order, showing progress and resuming from a checkpoint."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

from .. import progress
from .checkpoints import active_checkpoints, digest

Results = Callable[[int], Generator[Any, None, None]]
"""Yields the results of the tasks from the one with that number on."""


def run_pass(
    stage: str,
    results: Results,
    rows: Sequence[int],
    merge: Callable[[Any, Any], Any],
    given: Callable[[], Any],
    total: Any = None,
) -> Any:
    """`rows` has a count for each task, and `given()` is all that their results depend on.

    The merging starts from `total`, which `merge` may change in place, or else from the first result.
    """
    # One task is never long enough to be worth saving.
    checkpoints = active_checkpoints() if len(rows) > 1 else None
    key, done = digest((stage, rows, merge, given())) if checkpoints else "", 0
    if checkpoints and (recalled := checkpoints.recall(key)):
        done, total = recalled
    if done == len(rows):
        return total
    started = time.monotonic() - (float("inf") if done else 0)
    with progress.stage(stage.capitalize(), sum(rows)) as advance, closing(results(done)) as partials:
        advance(sum(rows[:done]))
        for count, partial in zip(rows[done:], partials, strict=True):
            total, done = partial if total is None else merge(total, partial), done + 1
            if checkpoints and (done == len(rows) or checkpoints.pace.is_due):
                checkpoints.note(key, (done, total), time.monotonic() - started)
            advance(count)
    return total
