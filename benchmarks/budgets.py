"""The limits that Shardfeed holds itself to: start-up, waiting, memory, short epochs, scanning and scaling."""

import argparse
import functools
import operator
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import psutil

import shardfeed
from benchmarks import command, files, page_cache, report, scaling, timing
from benchmarks.contestants import ours
from benchmarks.entry import Entry
from benchmarks.race import own_bytes, race
from benchmarks.report import Figure
from tests.support.lmdbs import field

_STEP_SECONDS = 0.005


def import_time(options: argparse.Namespace) -> Iterator[Figure]:
    code = "from time import perf_counter as now; start = now(); import shardfeed; print(now() - start)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(options.rounds)]
    yield Figure("import shardfeed", statistics.median(times), "s", at_most=0.3)


def local_ready(options: argparse.Namespace) -> Iterator[Figure]:
    ready, first = [], []
    workload = command.workload("small", options).miniature
    workload.lmdb()
    for _ in range(options.rounds):
        start = time.perf_counter()
        with shardfeed.local() as feed:
            ready.append(time.perf_counter() - start)
            with ours.loader(ours.register(feed, workload), workload) as loader:
                next(iter(loader))
                first.append(time.perf_counter() - start)
    yield Figure("local() returns", statistics.median(ready), "s", at_most=2)
    yield Figure("local() to the first batch of a tiny dataset", statistics.median(first), "s")


def first_batch(options: argparse.Namespace) -> Iterator[Figure]:
    """From `connect`, at the start of an epoch and when resuming at its last step."""
    workload = command.workload("tokens", options)
    with shardfeed.local() as cluster:
        data = ours.register(cluster, workload)
        with ours.loader(data, workload, epoch=0) as loader:
            batches = iter(loader)
            for _ in islice(batches, len(loader) - 1):
                pass
            last_step = loader.state_dict()

        def connect_and_read(state: dict | None) -> float:
            start = time.perf_counter()
            with shardfeed.connect(cluster.address, cluster.token) as feed:
                loader = ours.loader(feed.dataset(data.name), workload)
                if state:
                    loader.load_state_dict(state)
                next(iter(loader))
                return time.perf_counter() - start

        times = [(connect_and_read(None), connect_and_read(last_step)) for _ in range(options.rounds)]
    fresh, resumed = map(statistics.median, zip(*times, strict=True))
    yield Figure("connect to the first batch", fresh, "s", at_most=0.2)
    yield Figure("connect to the last step's batch, resuming", resumed, "s", at_most=0.2)
    yield Figure("resuming against starting", resumed / fresh, "x")


def waiting(options: argparse.Namespace) -> Iterator[Figure]:
    """The time inside `next`, and then all that a trainer loses, which includes the GIL that our threads take."""
    # `sum` over a range, and `map` around it, run no bytecode, so the GIL cannot change hands inside this step.
    each = min(timing.elapsed(lambda: sum(range(300_000))) for _ in range(10)) / 300_000
    unbroken = (time.perf_counter, functools.partial(sum, range(int(_STEP_SECONDS / each))), time.perf_counter)

    def python_step() -> float:
        began = time.perf_counter()
        while (now := time.perf_counter()) < began + _STEP_SECONDS:
            pass
        return now - began

    def unbroken_step() -> float:
        began, _, ended = map(operator.call, unbroken)
        return ended - began

    def share_outside(step, batches) -> float:
        start = time.perf_counter()
        worked = sum(step() for _ in islice(batches, max(int(options.seconds / _STEP_SECONDS), 1)))
        return 100 * (1 - worked / (time.perf_counter() - start))

    with shardfeed.local() as feed:
        for name in ("tokens", "small"):
            workload = command.workload(name, options)
            with ours.loader(ours.register(feed, workload), workload) as loader:
                batches = loader.stream()
                waits, losses = (
                    [share_outside(step, batches) for _ in range(options.rounds + 1)][1:]
                    for step in (python_step, unbroken_step)
                )
            yield Figure(f"{name}, 5 ms of Python a step: waiting", statistics.median(waits), "%", at_most=1)
            yield Figure(f"{name}: lost in all, with the GIL that our threads take", statistics.median(losses), "%")


def memory(options: argparse.Namespace) -> Iterator[Figure]:
    """This process's resident memory, shared segments included."""
    workload, process = command.workload("tokens", options), psutil.Process()
    epochs, sizes = max(int(1000 * options.scale), 10), []
    with shardfeed.local() as feed:
        data = ours.register(feed, workload)
        for name, view in (("a tenth of the dataset", data[: len(data) // 10]), ("all of it", data)):
            before = process.memory_info().rss
            with ours.loader(view, workload) as loader:
                # A shared page counts only once it has been touched.
                peak = max(process.memory_info().rss for batch in loader if batch["value"].max())
            yield Figure(f"a loader over {name} takes", (peak - before) / 1e6, "MB")
        with ours.loader(data[:5000], workload) as loader:
            for _ in range(epochs):
                for _ in loader:
                    pass
                sizes.append(process.memory_info().rss / 1e6)
    tenth = epochs // 10
    early, late = statistics.median(sizes[tenth : 2 * tenth]), statistics.median(sizes[-tenth:])
    yield Figure(f"the process, after {epochs:,} epochs", late, "MB")
    yield Figure("growth from the second tenth of them to the last", 100 * (late / early - 1), "%", at_most=5)


def short_epochs(options: argparse.Namespace) -> Iterator[Figure]:
    entries = [Entry("whole", "ours"), Entry("short", "ours", {"epoch_size": 0.05})]
    for name in ("tokens", "small", "large"):
        whole, short = race(command.workload(name, options), entries, options.rounds, options.seconds).values()
        if error := whole.error or short.error:
            raise RuntimeError(error)
        yield Figure(f"{name}, 5% epochs against whole ones", short.median() / whole.median(), "x", at_least=0.9)


def scanning(options: argparse.Namespace) -> Iterator[Figure]:
    """Registering an LMDB of 1M and of 10M small Datums, each on a new cluster."""
    found = [_scan(max(int(count * options.scale), 100), options.data) for count in (1_000_000, 10_000_000)]
    for count, seconds, peak, index in found:
        yield Figure(f"{count:,} records", count / seconds, "records/s", at_least=200_000)
        yield Figure(f"{count:,} records: the worker's peak, without mapped files", peak / 1e6, "MB")
        yield Figure(f"{count:,} records: the index", index / count, "B/record", at_most=100)
    more, slower, larger, _ = (large / small for small, large in zip(*found, strict=True))
    yield Figure(f"time for {more:g} times the records", slower, "x", at_most=more)
    yield Figure(f"memory for {more:g} times the records", larger, "x", at_most=more)


def _records(count: int, root: Path) -> Path:
    start = field(1, 1) + field(2, 4) + field(3, 4) + field(4, bytes(16))
    datums = [start + field(5, label) for label in range(10)]
    values = (datums[number % 10] for number in range(count))
    return files.once(root / f"records-{count}", lambda folder: files.write_lmdb(folder, values))


def _scan(count: int, root: Path) -> tuple[int, float, int, int]:
    """The count, the seconds, the worker's peak memory and the size of the index."""
    path = _records(count, root)
    page_cache.fill(path.iterdir())
    with shardfeed.local() as feed:
        feed.register(_records(50, root))  # loads the scanner
        (worker,), before, peak = scaling.roles()["worker"], _home_bytes(), 0
        done = threading.Event()

        def watch() -> None:
            nonlocal peak
            while not done.wait(0.02) or not peak:
                peak = max(peak, own_bytes(worker))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            seconds = timing.elapsed(lambda: feed.register(path))
        finally:
            done.set()
            watcher.join()
        return count, seconds, peak, max(_home_bytes() - before, 1)


def _home_bytes() -> int:
    found = (path.stat() for path in Path(os.environ["SHARDFEED_HOME"]).rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in found}.values())


ITEMS = {
    "import": import_time,
    "local": local_ready,
    "first-batch": first_batch,
    "wait": waiting,
    "memory": memory,
    "short-epochs": short_epochs,
    "scan": scanning,
    "cpu": scaling.cpu,
    "unit-costs": scaling.unit_costs,
}


def main() -> None:
    flags = command.parser(__doc__, seconds=1, rounds=3, item=list(ITEMS))
    flags.add_argument("--workers", type=int, default=8, help="for `cpu`; default: 8")
    flags.add_argument("--ranks", type=int, default=16, help="for `cpu`; default: 16")
    options = flags.parse_args()
    with command.recorded("budgets", options) as rows:
        for item in options.item:
            rows += report.list_figures(item, functools.partial(ITEMS[item], options))


if __name__ == "__main__":
    main()
