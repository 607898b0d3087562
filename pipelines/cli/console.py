"""What the command shows: progress and messages on standard error, the summary on standard output."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from otdist.jobs import Summary
from otdist.progress import Advance, listening

_SECONDS_BETWEEN_PLAIN_LINES = 5.0


def _literal(text: str, style: str = "") -> Text:
    """Text that neither Rich nor the terminal takes for an instruction."""
    return Text("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text), style)


class Display(logging.Handler):
    """Shows a job's own stages as lines that stay, and the stages inside them as bars that go."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, soft_wrap=True)
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )
        self._depth = 0
        self._last_line = time.monotonic()

    def say(self, message: str, style: str = "") -> None:
        self._console.print(_literal(message, style))
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        with ExitStack() as stack:
            for log in map(logging.getLogger, ("otdist_pipelines", "otdist.kernels")):
                log.setLevel(logging.INFO)
                log.addHandler(self)
                stack.callback(log.removeHandler, self)
            if self._console.is_interactive:
                stack.enter_context(self._bars)
            stack.enter_context(listening(self._bar if self._console.is_interactive else self._plain_lines))
            yield

    def summarise(self, summary: Summary) -> None:
        for warning in summary.warnings:
            self.say(f"Warning: {warning}", "yellow")
        console = Console(soft_wrap=True)
        console.print(_literal(summary.title, "bold"))
        width = max(map(len, summary.facts))
        for label, value in summary.facts.items():
            console.print(_literal(f"  {label:<{width}}  ", "dim"), _literal(value), sep="")

    @contextmanager
    def _nested(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        if not self._depth:
            self.say(f"{name}: done in {time.monotonic() - started:.1f} s", "dim")

    @contextmanager
    def _bar(self, name: str, total: int | None) -> Iterator[Advance]:
        bar = self._bars.add_task("  " * self._depth + _literal(name).plain, total=total)
        try:
            with self._nested(name):
                yield lambda amount: self._bars.advance(bar, amount)
        finally:
            self._bars.remove_task(bar)

    @contextmanager
    def _plain_lines(self, name: str, total: int | None) -> Iterator[Advance]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            if time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
                self.say(f"  {name}: {done / total:.0%}" if total else f"  {name}: {done:,}")

        with self._nested(name):
            yield advance
