"""`shardfeed bench`: how fast the user's own data streams."""

from __future__ import annotations

import dataclasses
import json
import time
from enum import StrEnum
from typing import Annotated, Any

import typer

from shardfeed.batch import Batch
from shardfeed.loader.loader import Loader
from shardfeed.local import local
from shardfeed_services.cli import datasets, flags
from shardfeed_services.cli.flags import flag


class Transport(StrEnum):
    AUTO = "auto"
    GRPC = "grpc"


def bench(
    paths: Annotated[list[str], typer.Argument(help="Paths, globs or brace patterns, read as one dataset.")],
    batch_size: Annotated[int, flag("--batch-size", "Samples in a batch.", min=1)] = 64,
    seconds: Annotated[float, flag("--seconds", "How long to read for, after the first batch.", min=0.01)] = 10,
    image_size: Annotated[
        int, flag("--image-size", "Resize and crop encoded images to this; 0 leaves them as they are.", min=0)
    ] = 224,
    transport: Annotated[Transport, flag("--transport", "grpc rules out shared memory.")] = Transport.AUTO,
    device: Annotated[str, flag("--device", "Where batches go: cpu, cuda or cuda:N.")] = "cpu",
    workers: Annotated[int, flag("--workers", "The private cluster's workers.", min=1)] = 1,
    address: Annotated[
        str | None, flag("--address", "A running cluster.", metavar="HOST:PORT", show_default="a private one")
    ] = None,
    format: flags.Format = None,
    format_options: flags.FormatOptions = None,
    plugins: flags.Plugins = None,
    token_file: flags.TokenFile = None,
    tls_ca: flags.TlsCa = None,
    as_json: flags.Json = False,
) -> None:
    """Measure how fast your data streams under a global shuffle, and say what limits it."""
    feed = datasets.remote(address, token_file, tls_ca) if address else local(workers, flags.importable(plugins))
    with feed:
        data = datasets.register(feed, paths, format, format_options)
        transform = datasets.square_images(data, image_size) if image_size else {}
        choices = {"transform": transform, "transport": transport.value, "device": device}
        with data.loader(batch_size, rank=0, world_size=1, **choices) as loader:
            result = _measure(loader, seconds)
    if as_json:
        print(json.dumps({"dataset": data.name, "count": len(data), "batch_size": batch_size} | result))
        return
    print(datasets.printable(f"{data.name}: {len(data):,} samples, in batches of {batch_size:,}"))
    print(f"  {result['samples_per_second']:,.0f} samples/s, {result['bytes_per_second'] / 1e6:,.1f} MB/s")
    print(
        f"  first batch after {result['first_batch_seconds']:.3f} s; then {result['samples'] / len(data):,.1f} epochs"
    )
    for name, value in result["stats"].items():
        if name in result:  # shown above, without the wait for the first batch
            continue
        print(f"  {name.replace('_', ' ')}: {f'{value:,.3f}' if isinstance(value, float) else value}")


def _measure(loader: Loader, seconds: float) -> dict[str, Any]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2) as bar:
        task = bar.add_task("reading", total=seconds)
        asked = time.perf_counter()
        batches = loader.stream()
        next(batches)
        began = time.perf_counter()
        samples = size = 0
        elapsed = shown = 0.0
        while elapsed < seconds:
            batch = next(batches)
            samples += len(batch.valid)
            size += _bytes(batch)
            elapsed = time.perf_counter() - began
            if elapsed > shown + 0.25:
                bar.update(task, completed=(shown := elapsed))
    return {
        "first_batch_seconds": began - asked,
        "seconds": elapsed,
        "samples": samples,
        "samples_per_second": samples / elapsed,
        "bytes_per_second": size / elapsed,
        "stats": dataclasses.asdict(loader.stats()),
    }


def _bytes(batch: Batch) -> int:
    return sum(sum(map(len, value)) if isinstance(value, list) else value.nbytes for value in batch.values())
