"""The otdist command."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from otdist import __version__
from otdist.errors import InputError

from ..jobs import JOBS
from .help_pages import PURPOSES, Command, PlainFlags
from .serve import serve
from .watching import accept, overview

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _LazyJobs(PlainFlags, TyperGroup):
    """Lists every job, but loads only the one that is called."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in JOBS:
            if "--help" not in args:
                from .compiling import compiling_ahead

                ctx.with_resource(compiling_ahead(args[0]))
            from .commands import job_command

            self.commands[args[0]] = job_command(args[0])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Typer prints its own errors, whose class depends on its version.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = _without_typed_secrets(error.message)
            raise


def _without_typed_secrets(message: str) -> str:
    """An error about a misplaced argument repeats that argument, which may be a URL with a password."""
    from otdist.files import Location

    for word in sys.argv[1:]:
        typed = word.partition("=")[2] if word.startswith("--") else word
        if (url := Location(typed)).holds_secret:
            message = message.replace(typed, str(url)).replace(repr(typed), repr(str(url)))
    return message


def _compile() -> None:
    """Compile the usual kernels for this processor now, so that no first run waits for them."""
    from .compiling import compile_all

    compile_all(print)


app = typer.Typer(cls=_LazyJobs, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_OTHER_COMMANDS: dict[str, Any] = {
    "accept": accept,
    "overview": overview,
    "serve": serve,
    "compile": _compile,
}
for _purpose, _names in PURPOSES.items():
    for _name in _names:
        _function = _OTHER_COMMANDS.get(_name, lambda: None)
        app.command(_name, cls=Command, help=JOBS.get(_name), rich_help_panel=_purpose)(_function)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"otdist {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Optimal transport on tables larger than one machine's memory.

    Start with otdist demo, which writes the tables that the examples in otdist COMMAND --help read.
    """


def main() -> None:
    # A scheduler's request to stop must close the cluster and clear up, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # POT would spend seconds loading each of these that is installed, in this process and in its workers.
    for library in "PYTORCH", "JAX", "TENSORFLOW", "CUPY":
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    # Importing and compiling make many objects that last, and Python would search them all again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app(prog_name="otdist")
    except (InputError, OSError) as error:
        _complain(f"Error: {_without_typed_secrets(str(error))}")
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except SystemExit as stop:
        # Typer turns Ctrl-C into this code, and says nothing.
        if stop.code == INTERRUPTED:
            _complain("Interrupted")
        raise


def _complain(message: str) -> None:
    from .console import Display

    Display().say(message, "red")
