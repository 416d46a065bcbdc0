"""The flags that all the benchmarks share, and the file that each leaves."""

import argparse
import json
import os
import platform
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks import page_cache
from benchmarks.workloads import Workload
from shardfeed_services.runtime.resources import cpu_count

CPUS = cpu_count()
_PACKAGES = {"shardfeed", "numpy", "grpcio", "torch", "tensorflow-cpu", "nvidia-dali-cuda120"}


def parser(description: str | None, seconds: float, rounds: int, **choices: Sequence[str]) -> argparse.ArgumentParser:
    """Each of `choices` is a flag that takes some of its values, and defaults to all."""
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, values in choices.items():
        flags.add_argument(f"--{name}", nargs="+", choices=values, default=values, help="default: all")
    data = Path(tempfile.gettempdir()) / f"shardfeed-benchmarks-{os.getuid()}"
    for name, kind, default, meaning in [
        ("--scale", float, 1.0, "multiplies the number of samples"),
        ("--rounds", int, rounds, "the median of this many is reported"),
        ("--seconds", float, seconds, "the length of a round"),
        ("--data", Path, data, "where the data is written once, and kept"),
        ("--out", Path, Path("build/benchmarks"), "where the results go"),
    ]:
        flags.add_argument(name, type=kind, default=default, help=f"{meaning}; default: %(default)s")
    return flags


def workload(name: str, options: argparse.Namespace) -> Workload:
    """Whatever files it has by now are read into the page cache."""
    named = Workload.named(name, options.scale, options.data)
    page_cache.fill(named.files())
    return named


@contextmanager
def recorded(name: str, options: argparse.Namespace) -> Iterator[list[dict]]:
    """Saves the rows that are added to the list, and then exits with 1 if any has an error. Clusters get a new home."""
    rows: list[dict] = []
    options.data = options.data.absolute()
    for folder in (options.data, options.out):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="home-", dir=options.data) as home:
        os.environ["SHARDFEED_HOME"] = home
        yield rows
    path = options.out / f"{name}.json"
    path.write_text(json.dumps({"machine": _machine(), "options": vars(options), "rows": rows}, indent=1, default=str))
    print(f"wrote {path}")
    if not rows or any(row.get("error") for row in rows):
        raise SystemExit("error: some of it failed, or nothing ran; see above")


def _machine() -> dict:
    return {
        "platform": platform.platform(),
        "cpus": CPUS,
        "memory_bytes": psutil.virtual_memory().total,
        "python": platform.python_version(),
        "packages": {each.name: each.version for each in metadata.distributions() if each.name in _PACKAGES},
    }
