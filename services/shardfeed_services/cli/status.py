"""`shardfeed status`: the dashboard, in a terminal."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from shardfeed.cluster.connection import Connection
from shardfeed.errors import ShardfeedError, UnavailableError
from shardfeed_services.cli import flags
from shardfeed_services.cli.datasets import printable
from shardfeed_services.cli.flags import flag
from shardfeed_services.runtime import rest_client
from shardfeed_services.runtime.settings import DEFAULT_HTTP_PORT, LOOPBACK

_COLOURS = {"idle": "default", "good": "green", "waiting": "yellow", "broken": "red"}


def status(
    http_address: Annotated[
        str, flag("--http-address", "A coordinator's HTTP port. It may start with https://.", metavar="HOST:PORT")
    ] = f"{LOOPBACK}:{DEFAULT_HTTP_PORT}",
    token_file: flags.TokenFile = None,
    tls_ca: flags.TlsCa = None,
    as_json: flags.Json = False,
) -> None:
    """Show whether trainers wait for data and why, with the cluster's jobs, workers and datasets."""
    scheme, _, address = http_address.rstrip("/").rpartition("://")
    address = flags.addresses([address])[0]
    token = Connection([], flags.secret("SHARDFEED_TOKEN", token_file)).token(address)
    try:
        code, body = rest_client.get(
            address, "/v1/status", token, tls=bool(tls_ca) or scheme == "https", ca_file=tls_ca
        )
    except OSError as error:
        raise UnavailableError(
            f"no coordinator answers at {address} ({error}); start one with `shardfeed serve`, or give --http-address"
        ) from None
    if code != 200:
        cause = "the token is wrong; set SHARDFEED_TOKEN to the cluster's" if code == 401 else body.get("detail")
        raise ShardfeedError(f"{address}: {cause}")
    if as_json:
        print(json.dumps(body))
    else:
        _show(body)


def _show(cluster: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.filesize import decimal
    from rich.table import Column, Table

    console = Console(markup=False, emoji=False, highlight=False)

    def table(headers: Sequence[str], rows: Iterable[Sequence[object]], total: int = 0) -> None:
        columns = [
            Column(it.lstrip(">"), justify="right" if it[0] == ">" else "left", overflow="fold") for it in headers
        ]
        shown = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            shown.add_row(*(f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row))
        if shown.row_count:
            console.print("", shown)
        if total > shown.row_count:
            console.print(f"and {total - shown.row_count:,} more")

    headline = cluster["headline"]
    console.print(printable(headline["text"]), style=f"bold {_COLOURS[headline['level']]}")
    console.print(printable(headline["advice"]))
    table(
        ["Job", "Ranks", ">Epoch", ">Step", ">Samples/s", "Longest wait", ">Failovers", ">Bad"],
        (_job_row(job, cluster["datasets"]) for job in cluster["jobs"]),
    )
    table(
        ["Worker", "Address", "State", ">Heartbeat", ">Shards", ">Samples"],
        map(_worker_row, cluster["workers"]),
        cluster["worker_count"],
    )
    table(
        ["Dataset", ">Version", "Format", ">Samples", ">Size", "Fields"],
        (
            (it["name"], it["version"], ", ".join(it["formats"]), it["count"], decimal(it["bytes"]), _field_names(it))
            for it in cluster["datasets"]
        ),
        cluster["dataset_count"],
    )


def _job_row(job: dict[str, Any], datasets: list[dict[str, Any]]) -> Sequence[object]:
    # A job that its user did not name is told apart by what it reads.
    reads = ", ".join(dataset["name"] for dataset in datasets if dataset["id"] in job["datasets"])
    name = f"{job['name']} on {reads}" if reads else job["name"]
    running = [rank for rank in job["ranks"] if rank["state"] == "running"]
    wait = ""
    if worst := max(running, key=lambda rank: rank["wait_share"], default=None):
        wait = f"{worst['wait_share']:.0%} on rank {worst['rank']}"
        wait += f" ({worst['bottleneck']})" if worst["bottleneck"] not in ("", "trainer") else ""
    step = f"{job['step']:,}" + (f"/{job['steps']:,}" if job["steps"] else "")
    ranks = job["world_size"] if job["running"] else "ended"
    return name, ranks, job["epoch"], step, round(job["samples_per_second"]), wait, job["failovers"], job["bad"]


def _worker_row(worker: dict[str, Any]) -> Sequence[object]:
    age, shards = f"{worker['heartbeat_age_seconds']:.1f} s ago", sum(worker["shards"].values())
    return worker["id"], worker["address"], worker["state"], age, shards, round(worker["stats"].get("samples", 0))


def _field_names(dataset: dict[str, Any]) -> str:
    return ", ".join(field["name"] for field in dataset["fields"])
