"""`feed.from_dataset` beside the DataLoader at its best worker count, on the same object.

heavy: JPEG files through timm's training recipe. light: a row of an array and a label, a few microseconds an item.
light-random: the same with noise from torch's generator. The DataLoader has forked, persistent workers, and only its
worker processes are the peer: `torch-inline`, which loads in the trainer's own process, is listed for scale.
"""

import functools
import itertools
import os
import statistics
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import shardfeed
from benchmarks import command, files, photos, race, report, timing
from benchmarks.report import Figure, Target

# By workload: the batch size, the samples, and the ratio to reach.
WORKLOADS = {"heavy": (32, 1024, 1.0), "light": (256, 400_000, 2.0), "light-random": (256, 400_000, 1.0)}
_STEP_SECONDS = 0.05


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        from timm.data import create_transform

        self.paths = sorted(folder.iterdir())
        self.transform = create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), index


class Rows(torch.utils.data.Dataset):
    def __init__(self, count: int, noise: bool) -> None:
        self.rows = torch.arange(count, dtype=torch.float32)[:, None].repeat(1, 32)
        self.noise = noise

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return (self.rows[index] + torch.rand(32) / 2 if self.noise else self.rows[index]), index


def make(name: str, count: int, data: Path) -> torch.utils.data.Dataset:
    def write(folder: Path) -> None:
        for number in range(count):
            (folder / f"{number:06}.jpg").write_bytes(photos.jpeg(number))

    return Photos(files.once(data / f"photos-{count}", write)) if name == "heavy" else Rows(count, name != "light")


def peer(dataset: torch.utils.data.Dataset, batch_size: int, workers: int) -> DataLoader:
    processes = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=workers, **processes)


def endless(loader: Iterable) -> Iterator[tuple[int, torch.Tensor, torch.Tensor]]:
    while True:
        for values, labels in loader:
            yield len(labels), values, labels


def check(name: str, batches: Iterator) -> None:
    for count, values, labels in itertools.islice(batches, 2):
        right = len(set(labels.tolist())) == count and values.dtype == torch.float32
        if name == "heavy":
            right &= values.shape[1:] == (3, 224, 224) and 0.1 < float(values.std()) < 3
        else:
            right &= bool((values.floor() == labels[:, None]).all())
        if not right:
            raise AssertionError(f"{name}: a batch has the wrong contents")


def settle() -> None:
    """Waits until nobody reads ahead, so that one contestant's work does not fall in another's round."""
    processes, deadline = race.family(), time.monotonic() + 20
    while time.monotonic() < deadline:
        before = race.cpu_seconds(processes)
        time.sleep(0.1)
        if race.cpu_seconds(processes) - before < 0.025:
            return


def sustained(batches: Iterator, seconds: float) -> dict[str, float]:
    """Counts from idle to idle, so that all that was read ahead is paid for, however deep a contestant reads."""
    start = time.perf_counter()
    count = 0
    while time.perf_counter() - start < seconds:
        count += next(batches)[0]
    processes = race.family()
    end, used = time.perf_counter(), race.cpu_seconds(processes)
    while True:
        time.sleep(0.05)
        used, before = race.cpu_seconds(processes), used
        if used - before < 0.025:
            return {"rate": count / (end - start)}
        end = time.perf_counter()


def compare(name: str, feed: shardfeed.Feed, options) -> list[dict]:
    batch_size, count, ratio = WORKLOADS[name]
    dataset = make(name, max(4, int(count * options.scale)), options.data)
    seconds = options.seconds * (3 if name == "heavy" else 1)
    with ExitStack() as stack:
        ours = stack.enter_context(feed.from_dataset(dataset, name).loader(batch_size, framework="torch"))
        loaders = {("shardfeed", ""): ours.map(lambda batch: (batch["0"], batch["1"]))}
        counts = {command.CPUS, command.CPUS + 1} if name == "heavy" else {0, max(1, command.CPUS // 2), command.CPUS}
        for workers in sorted(counts):
            loaders["torch" if workers else "torch-inline", f"workers={workers}"] = peer(dataset, batch_size, workers)
        streams = {key: endless(loader) for key, loader in loaders.items()}
        results = {key: race.Result(key[1]) for key in streams}
        for batches in streams.values():
            check(name, batches)
            timing.rate(batches, seconds / 4)
            settle()
        for _ in range(options.rounds):
            for key, batches in streams.items():
                results[key].rounds.append(sustained(batches, seconds))
    best = {key[0]: result for key, result in sorted(results.items(), key=lambda pair: pair[1].median())}
    return report.compare(name, best, {"shardfeed": Target(["torch"], ratio)})


def pauses(feed: shardfeed.Feed, options) -> Iterator[Figure]:
    """How long a trainer that is slower than its loader waits for an epoch's first batch."""
    dataset = make("heavy", max(4, int(WORKLOADS["heavy"][1] * options.scale)), options.data)
    dataset = torch.utils.data.Subset(dataset, range(min(len(dataset), 16)))
    with feed.from_dataset(dataset).loader(2, framework="torch") as ours:
        theirs = peer(dataset, 2, command.CPUS)
        for name, loader, at_most in (("shardfeed", ours, 5.0), ("torch", theirs, np.inf)):
            waits = []
            for _ in range(2 + options.rounds):
                start = time.perf_counter()
                for step, _batch in enumerate(loader):
                    waits += [time.perf_counter() - start] * (step == 0)
                    time.sleep(_STEP_SECONDS)
            yield Figure(f"{name}: wait for an epoch's first batch", 1000 * statistics.median(waits[2:]), "ms", at_most)


def main() -> None:
    options = command.parser(__doc__, seconds=0.8, rounds=3, workload=[*WORKLOADS, "pause"]).parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)
    with command.recorded("own_dataset", options) as rows, shardfeed.local() as feed:
        for name in (each for each in WORKLOADS if each in options.workload):
            rows += compare(name, feed, options)
        report.print_table(rows)
        if "pause" in options.workload:
            rows += report.list_figures("pause", functools.partial(pauses, feed, options))


if __name__ == "__main__":
    main()
