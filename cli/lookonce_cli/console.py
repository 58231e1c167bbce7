"""Tables and JSON on stdout, progress on stderr. Users' text is never read as markup."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lookonce.progress import Progress

_LOG_PROGRESS_EVERY_S = 15


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """The first column is aligned left and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time left on a terminal; elsewhere, a line now and then."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", visible=False)

        def update(stage: str, done: float, total: float) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage, visible=True)
            bar.update(task, completed=done, total=total)

        yield update


def _progress_lines() -> Progress:
    due = time.monotonic() + _LOG_PROGRESS_EVERY_S

    def update(stage: str, done: float, total: float) -> None:
        nonlocal due
        if time.monotonic() >= due and total:
            due = time.monotonic() + _LOG_PROGRESS_EVERY_S
            print(f"{stage}: {done / total:.0%}", file=sys.stderr)

    return update
