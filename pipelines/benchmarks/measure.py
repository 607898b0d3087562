"""What a suite is given, what it reports, and how it is timed."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from otdist.execution import thread_count

Result = TypeVar("Result")
Choice = TypeVar("Choice")

WIDTHS = [3, 16, 128, 768]
# After a call, BLAS's threads spin for about this long, and would take a core from the next one.
_SECONDS_TO_SETTLE = 0.15


@dataclass(frozen=True)
class Bench:
    size: str
    data: Path | None
    """The folder with the public data sets, if there is one."""
    scratch: Path

    def sized(self, smoke: Choice, standard: Choice, large: Choice | None = None) -> Choice:
        return {"smoke": smoke, "standard": standard, "large": standard if large is None else large}[
            self.size
        ]


class Kind(Enum):
    """A figure's family, and which way is better. Only the ratios can regress."""

    LEAD = "ratio", "higher"
    """Against a peer or ourselves in the same run: times faster, or times closer."""
    OVERHEAD = "ratio", "lower"
    """The same, the other way up: time over a peer's, or growth."""
    TIME = "time", "lower"
    MEMORY = "memory", "lower"
    COUNT = "count", "lower"
    ERROR = "accuracy", "lower"
    SCORE = "accuracy", "higher"
    AGREEMENT = "accuracy", None
    """Best at one value, such as a distance over its closed form."""
    CONTEXT = "context", None
    MODEL = "model", None
    """Computed from measured costs, and not itself measured."""

    def __init__(self, family: str, better: str | None) -> None:
        self.family = family
        self.better = better


@dataclass(frozen=True)
class Figure:
    case: str
    measure: str
    value: float
    kind: Kind
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def target(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        return ", ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return not too_low and (self.at_most is None or self.value <= self.at_most)


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The median seconds of `repeats` calls, and the last result. Warming up is the caller's business."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return sorted(seconds)[repeats // 2], result


def warm(work: Callable[[], Result], repeats: int) -> tuple[float, Result]:
    """`timed`, after one call that is not."""
    work()
    return timed(work, repeats)


def product_seconds(x: np.ndarray, y: np.ndarray) -> float:
    """NumPy's time for the float32 product of all pairs on every core, in the quickest of some shapes of block.

    It is measured on about four billion pairs, and scaled.
    """
    pairs = len(x) * len(y)
    x, y = (np.ascontiguousarray(each[: 2**16], np.float32) for each in (x, y))
    threads = thread_count()

    def multiply(rows: int, columns: int, part: np.ndarray) -> None:
        out = np.empty((rows, columns), np.float32)
        for start in range(0, len(y), columns):
            block = np.ascontiguousarray(y[start : start + columns].T)
            for first in range(0, len(part), rows):
                some = part[first : first + rows]
                np.matmul(some, block, out=out[: len(some), : block.shape[1]])

    def in_blocks(rows: int, columns: int) -> None:
        list(pool.map(partial(multiply, rows, columns), np.array_split(x, threads)))

    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        seconds = min(
            timed(partial(in_blocks, *shape))[0] for shape in ((256, 512), (1024, 1024), (256, 4096))
        )
    return seconds * pairs / (len(x) * len(y))


def in_turn(*works: Callable[[], Any], repeats: int = 7) -> list[tuple[float, Any]]:
    """`warm` for each, but taking turns, so that a slow spell of the machine falls on all alike."""
    runs: list[list[tuple[float, Any]]] = [[] for _ in works]
    for _ in range(1 + repeats):
        for work, own in zip(works, runs, strict=True):
            own.append(timed(work))
            time.sleep(min(own[-1][0], _SECONDS_TO_SETTLE))
    return [(sorted(seconds for seconds, _ in own[1:])[repeats // 2], own[-1][1]) for own in runs]
