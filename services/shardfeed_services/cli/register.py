"""`shardfeed register`: adds data to a running cluster."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from shardfeed.cluster.connection import DEFAULT_PORT
from shardfeed_services.cli import datasets, flags
from shardfeed_services.cli.flags import flag
from shardfeed_services.runtime.settings import LOOPBACK


def register(
    paths: Annotated[list[str], typer.Argument(help="Paths, globs or brace patterns, as the workers see them.")],
    name: Annotated[str | None, flag("--name", "The dataset's name.", show_default="after its path")] = None,
    format: flags.Format = None,
    format_options: flags.FormatOptions = None,
    address: Annotated[
        str, flag("--address", "The coordinators, with commas between.", metavar="HOST:PORT")
    ] = f"{LOOPBACK}:{DEFAULT_PORT}",
    token_file: flags.TokenFile = None,
    tls_ca: flags.TlsCa = None,
    as_json: flags.Json = False,
) -> None:
    """Add data to a running cluster, as one dataset. It is safe to repeat."""
    with datasets.remote(address, token_file, tls_ca) as feed:
        description = datasets.describe(datasets.register(feed, paths, format, format_options, name))
    if as_json:
        print(json.dumps(description))
    else:
        datasets.print_description(description)
