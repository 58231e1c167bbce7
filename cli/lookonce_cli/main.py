"""The entry point: finds the commands, and turns a user's mistake into one message and exit 2."""

import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
from typing import cast

import typer

from lookonce.errors import LookonceError

COMMANDS = (
    "demo", "train", "pretrain", "export", "calibrate", "build", "run", "eval", "bench", "inspect", "doctor",
)  # fmt: skip


def make_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    # Plain help: rich's takes longer to import than the rest of `--help` takes to run.
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def lookonce() -> None:
        """Take a YOLO detector to real time on NVIDIA Jetson and desktop GPUs."""

    for name in names:
        module = import_module(f"lookonce_cli.commands.{name}")
        app.command(name, cls=getattr(module, "Command", None))(module.command)
    return app


class _Notes(logging.Handler):
    """Prints our packages' notes, and others' warnings, to whatever stderr is now (a progress bar swaps it)."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("lookonce") or record.levelno >= logging.WARNING:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            with suppress(OSError):  # a terminal that has gone must not end a camera's run
                print(prefix + record.getMessage(), file=sys.stderr)


def main() -> None:
    logging.basicConfig(level=logging.INFO, handlers=[_Notes()])
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    named = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        make_app(named or COMMANDS)()
    except (LookonceError, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.strerror}: {os.fsdecode(error.filename)}" if error.filename else error.strerror
        else:
            message = str(error)
        print(f"error: {message}", file=sys.stderr)
        sys.exit(2)
