"""The `shardfeed` command. A command imports its heavy modules as it runs, so that the others start quickly."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from shardfeed.errors import ShardfeedError
from shardfeed_services.cli import bench, inspect, register, serve, single_service, status
from shardfeed_services.cli.demo.command import demo
from shardfeed_services.runtime.lifecycle import exit_within, one_line
from shardfeed_services.supervisor.keeper import StartError

app = typer.Typer(
    help="Serves the datasets that you already have to your training jobs. Start with `shardfeed demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, and so tokens
    rich_markup_mode="markdown",
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Try it": [demo, inspect.inspect, bench.bench],
    "Run a cluster": [serve.serve, single_service.coordinator, single_service.worker, register.register, status.status],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"shardfeed {version('shardfeed')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version)] = False,
) -> None: ...


def main() -> None:
    try:
        app(prog_name="shardfeed")
    except (ShardfeedError, StartError, ValueError, TypeError, OSError, ImportError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        exit_within(2, 1)
        sys.exit(1)
