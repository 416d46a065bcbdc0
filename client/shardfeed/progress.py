"""Shows how far a long call has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfeed.v1 import dataset_pb2


@contextmanager
def progress_bar() -> Iterator[Callable[[dataset_pb2.Progress], None]]:
    """Draws on standard error if that is a terminal or a notebook."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(file=sys.stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter)
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda news: bar.update(task, description=news.activity, completed=news.done, total=news.total or None)
