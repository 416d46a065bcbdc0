"""`shardfeed demo`: the whole system at work, with nothing to set up."""

from __future__ import annotations

import json
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardfeed.cluster.home import home
from shardfeed.local import local
from shardfeed_services.cli import datasets, flags
from shardfeed_services.cli.flags import flag

if TYPE_CHECKING:
    from shardfeed_services.cli.demo.ranks import Exercise

_LONGEST_EPOCH = 25_000
_IMAGE_SIZE = 224


def demo(
    path: Annotated[str | None, typer.Argument(help="Your own data, to stream in place of training.")] = None,
    epochs: Annotated[int, flag("--epochs", "How many epochs to run.", min=1)] = 5,
    format: flags.Format = None,
    format_options: flags.FormatOptions = None,
    as_json: flags.Json = False,
) -> None:
    """Serve a small dataset from two workers, and train a NumPy model on it from two ranks."""
    from shardfeed_services.cli.demo.data import patterns_lmdb
    from shardfeed_services.cli.demo.ranks import Exercise

    if not as_json:
        print("Starting Redis, a coordinator, two workers and two ranks.", flush=True)
    with local(workers=2) as feed:
        data = datasets.register(feed, [path or str(patterns_lmdb(home() / "demo"))], format, format_options)
        loader_options: dict[str, Any] = {"transform": datasets.square_images(data, _IMAGE_SIZE), "on_error": "mask"}
        if len(data) > _LONGEST_EPOCH:
            loader_options["epoch_size"] = _LONGEST_EPOCH
        description = datasets.describe(data)
        if not as_json:
            datasets.print_description(description)
        exercise = Exercise(feed.address, feed.token, str(data.name), epochs, not path, loader_options)
        results = _follow(exercise, quiet=as_json)
    if as_json:
        print(json.dumps({"dataset": description, "epochs": results}))
    elif not path:
        print("Next, stream your own data with `make demo DATA=path` or `shardfeed demo PATH`.")


def _follow(exercise: Exercise, quiet: bool) -> list[dict[str, Any]]:
    """Runs the ranks with a bar for each, and sums up each epoch once both have finished it."""
    from rich.console import Console
    from rich.progress import Progress as Bars

    from shardfeed_services.cli.demo.ranks import RANKS, Progress, run_ranks

    console = Console(quiet=quiet, highlight=False)
    finished: dict[int, list[Progress]] = {}
    results = []
    with (
        Bars(console=console, transient=True, disable=not console.is_terminal) as bars,
        closing(run_ranks(exercise)) as reports,
    ):
        tasks = [bars.add_task(f"rank {rank}", total=None) for rank in range(RANKS)]
        for report in reports:
            description = f"rank {report.rank}, epoch {report.epoch}"
            bars.update(tasks[report.rank], description=description, completed=report.step, total=report.steps)
            ranks = finished.setdefault(report.epoch, [])
            ranks += [report] if report.finished else []
            if len(ranks) < RANKS:
                continue
            samples = sum(rank.samples for rank in ranks)
            rate = samples / max(rank.seconds for rank in ranks)
            result = {"epoch": report.epoch, "samples": samples, "samples_per_second": rate}
            line = f"epoch {report.epoch}: {samples:,} samples"
            if exercise.train:
                result |= {"loss": report.loss / samples, "accuracy": report.correct / samples}
                result["ranks_agree"] = len({rank.weights_digest for rank in ranks}) == 1
                line += f", loss {result['loss']:.3f}, accuracy {result['accuracy']:.1%}"
            console.print(f"{line}, {rate:,.0f} samples/s")
            results.append(result)
    return results
