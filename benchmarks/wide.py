"""One line for each feature through each interface, to find the worst gap. Nothing here is compared with a peer."""

import argparse
import functools
import json
import logging
import os
import statistics
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator

import numpy as np

import shardfeed
from benchmarks import command, files, formats, report, timing
from benchmarks.contestants import ours
from benchmarks.report import Figure
from shardfeed import transforms as T
from shardfeed.dataset import Dataset
from shardfeed.feed import Feed

TRANSPORTS = ("auto", "grpc")


class Survey:
    """Each public method is an item."""

    def __init__(self, feed: Feed, options: argparse.Namespace) -> None:
        self._feed, self._options = feed, options

    def format(self, name: str) -> Iterator[Figure]:
        self._path(name)
        seconds = timing.elapsed(lambda: self._data(name))
        data = self._data(name)
        yield Figure(f"{name}: register {len(data):,}", len(data) / seconds, "samples/s")
        yield self._latency(f"{name}: register again", lambda: self._data(name))
        for transport in TRANSPORTS:
            yield self._reading(f"{name}: read, {transport}", data, decode=False, transport=transport)

    def views(self) -> Iterator[Figure]:
        data, rng = self._data("lmdb-raw"), np.random.default_rng(0)
        count = len(data)
        for name, make in {
            "slice": lambda: data[1::3],
            "select": lambda: data.select(rng.integers(0, count, count)),
            "split": lambda: data.split([0.9, 0.1])[0],
            "split, stratified": lambda: data.split([0.9, 0.1], stratify="label")[0],
            "split, by groups": lambda: data.split([0.9, 0.1], group=np.arange(count) // 5)[0],
            "split, by key": lambda: data.split([0.9, 0.1], by="key")[0],
            "folds": lambda: data.folds(5)[0][0],
            "a view of a view of a view": lambda: data.split([0.9, 0.1])[0][::2].split([0.5, 0.5])[1],
            "mix": lambda: shardfeed.mix(data.split([0.5, 0.3, 0.2]), [1, 2, 3]),
            "zip": lambda: shardfeed.zip(a=data, b=data),
        }.items():
            yield self._latency(f"{name}: make", make)
            yield self._reading(f"{name}: read", make())

    def orders(self) -> Iterator[Figure]:
        data = self._data("lmdb-raw")
        for settings in [
            {"shuffle": False},
            {"shuffle": "blocks"},
            {"partition": "rotate"},
            {"epoch_size": 0.5, "sampling": "fresh"},
            {"last_batch": "fill"},
            {"on_error": "mask"},
        ]:
            yield self._reading(str(settings), data, **settings)
        yield self._reading("weights", data, weights=1.0 + data.column("label"))

    def access(self) -> Iterator[Figure]:
        data, text, rng = self._data("lmdb-raw"), self._data("lmdb-ocr"), np.random.default_rng(0)
        yield self._latency("ds[i]", lambda: data[int(rng.integers(len(data)))])
        for count in (64, 8192):
            yield self._latency(f"get, {count:,} rows", lambda n=count: data.get(rng.integers(0, len(data), n)))
        yield self._latency(f"column, {len(data):,} numbers", lambda: data.column("label"))
        yield self._latency(f"column, {len(text):,} texts", lambda: text.column("label"))
        yield self._latency(f"lengths, {len(text):,}", lambda: text.lengths("label"))
        yield self._latency(f"sample_keys, {len(data):,}", data.sample_keys)

    def transforms(self) -> Iterator[Figure]:
        """The photos are few, so all but the first line find them decoded already."""
        workload = command.workload("jpeg", self._options)
        photos = ours.register(self._feed, workload)[:512]
        photos.get([0], transform={"image": [T.Resize(8)]})
        yield Figure("decode", len(photos) / timing.elapsed(lambda: photos.get(range(len(photos)))), "samples/s")
        for name, steps in {
            "cached, as they are": [],
            "Resize, CenterCrop": [T.Resize(256), T.CenterCrop(224)],
            "Resize, bicubic": [T.Resize((299, 299), interpolation="bicubic")],
            "Resize(height=)": [T.Resize(height=32)],
            "RandomCrop, padded": [T.RandomCrop(192, padding=4)],
            "RandomHorizontalFlip": [T.RandomHorizontalFlip()],
            "Grayscale": [T.Grayscale()],
            "RandomResizedCrop": [T.RandomResizedCrop(160)],
            "RandomResizedCrop, Normalize": [T.RandomResizedCrop(160), T.Normalize(0.5, 0.25)],
        }.items():
            yield self._reading(name, photos, 32, transform={"image": steps} if steps else None)
        steps = [T.RandomCrop(28, padding=4), T.RandomHorizontalFlip()]
        yield self._reading("tiny raw images: crop and flip", self._data("lmdb-raw"), transform={"image": steps})
        yield self._reading("tiny JPEGs: decode", self._data("lmdb-encoded"))
        yield self._reading("Truncate", self._data("megatron"), transform={"tokens": [T.Truncate(128)]})

    def batches(self) -> Iterator[Figure]:
        data = self._data("lmdb-raw")
        for size in (1, 8, 64, 512, 8192):
            for transport in TRANSPORTS:
                yield self._reading(f"{size:,} rows of 784 B, {transport}", data, size, transport=transport)

    def rows(self) -> Iterator[Figure]:
        for size in (16, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20):
            count = max(int(min(200_000, (256 << 20) // size) * self._options.scale), 2)
            values = (bytes([number % 251]) * size for number in range(count))
            write = functools.partial(files.write_lmdb, values=values)
            data = self._feed.register(files.once(self._options.data / f"rows-{size}-{count}", write), dtype="uint8")
            batch_size = min(256, (32 << 20) // size)
            for transport in TRANSPORTS:
                read = self._reading(f"{batch_size} of {size:,} B, {transport}", data, batch_size, transport=transport)
                yield Figure(f"{read.name} ({read.value:,.0f} samples/s)", read.value * size / 1e6, "MB/s")

    def rest(self) -> Iterator[Figure]:
        data = self._data("lmdb-raw")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def call(route: str, body: bytes | None = None) -> None:
            headers = {"Authorization": f"Bearer {self._feed.token}", "Content-Type": "application/json"}
            request = urllib.request.Request(f"http://{self._feed.http_address}{route}", body, headers)
            with opener.open(request, timeout=60) as reply:
                reply.read()

        with data.loader(50, job="rest", epoch=0) as loader:
            next(iter(loader))
            dataset = f"/v1/datasets/{data.name}"
            for route in [
                *("/", "/healthz", "/metrics", "/v1/status", "/v1/workers", "/v1/datasets"),
                *(dataset, f"{dataset}/shards", f"{dataset}/preview"),
                *("/v1/jobs", "/v1/jobs/rest", "/v1/jobs/rest/epochs/0", "/v1/jobs/rest/epochs/0/steps/1"),
            ]:
                yield self._latency(f"GET {route}", functools.partial(call, route))
        body = json.dumps({"path": str(self._path("lmdb-raw"))}).encode()
        yield self._latency("POST /v1/datasets, known already", lambda: call("/v1/datasets", body))

    def cli(self) -> Iterator[Figure]:
        path, feed = str(self._path("lmdb-raw")), self._feed
        for arguments in [
            ["--help"],
            ["status", "--http-address", feed.http_address],
            ["register", path, "--address", feed.address],
            ["inspect", path],
            ["bench", path, "--seconds", "0.1"],
        ]:
            run = functools.partial(
                subprocess.run,
                [sys.executable, "-m", "shardfeed_services", *arguments],
                env=os.environ | {"SHARDFEED_TOKEN": feed.token},
                stdout=subprocess.DEVNULL,
                check=True,
                timeout=120,
            )
            yield Figure(f"shardfeed {arguments[0]}", self._median(functools.partial(timing.elapsed, run)), "s")

    def _path(self, name: str):
        return formats.path_of(name, self._options.scale, self._options.data)

    def _data(self, name: str) -> Dataset:
        return self._feed.register(self._path(name), **formats.FORMATS[name].options or {})

    def _reading(self, name: str, data: Dataset, batch_size: int = 100, **settings) -> Figure:
        with data.loader(batch_size, **settings) as loader:
            batches = ((len(batch.valid),) for batch in loader.stream())
            next(batches)
            rate = self._median(lambda: timing.steady(batches, self._options.seconds)["rate"])
        return Figure(name, rate, "samples/s")

    def _latency(self, name: str, call: Callable[[], object]) -> Figure:
        return Figure(name, 1000 / self._median(lambda: timing.calls_per_second(call, self._options.seconds / 2)), "ms")

    def _median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self._options.rounds))


def main() -> None:
    items = [name for name in vars(Survey) if not name.startswith("_")]
    options = command.parser(__doc__, seconds=0.5, rounds=1, item=items, format=list(formats.FORMATS)).parse_args()
    logging.getLogger("shardfeed").setLevel(logging.ERROR)  # each `register` would repeat its notes
    with command.recorded("wide", options) as rows, shardfeed.local() as feed:
        survey = Survey(feed, options)
        # The first line should not pay for the worker's loading of its compiled code.
        ours.register(feed, command.workload("small", options).miniature).get([0, 1])
        # In the order of `items`: the formats must be new to the cluster when they are timed.
        for item in sorted(options.item, key=items.index):
            for arguments in [[name] for name in options.format] if item == "format" else [[]]:
                rows += report.list_figures(item, functools.partial(getattr(survey, item), *arguments))


if __name__ == "__main__":
    main()
