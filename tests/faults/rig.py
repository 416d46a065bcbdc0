"""A cluster to do harm to, and trainers that compare each batch with an undisturbed run."""

import itertools
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from shardfeed.loader.prefetch import CHUNK_STEPS, DEPTH
from shardfeed.transforms import Plugin
from shardfeed.v1.transform_pb2 import Operation
from tests.support.cluster import ProcessCluster, wait_until
from tests.support.corpus import Corpus, digest

REPOSITORY = Path(__file__).parents[2]
PYTHONPATH = os.pathsep.join(str(REPOSITORY / folder) for folder in ("", "client", "services"))
TRANSPORTS = ("auto", "grpc")
OPTIONS = {"batch_size": 4, "seed": 11, "epoch": 0}
EPOCHS = 3
STEPS = 1000
# More steps than a loader fetches ahead, so the last of them are asked for after whatever has just happened.
BEYOND_PREFETCH = (DEPTH + 1) * CHUNK_STEPS + 60


class Rig(ProcessCluster):
    """`expected` has the digests of the first epochs of the dataset "tokens"."""

    def __init__(self, folder):
        (folder / "data").mkdir()
        super().__init__(folder / "cluster", [folder / "data"])
        self.corpus = Corpus(folder / "data", np.random.default_rng(0))
        self.expected = []

    def add_worker(self, *flags, **where):
        where["environment"] = {"PYTHONPATH": PYTHONPATH, **where.get("environment", {})}
        return super().add_worker("--plugin", "tests.faults.plugins", *flags, **where)

    def record(self):
        self.path, self.rows = self.corpus.sequences(STEPS * OPTIONS["batch_size"])
        with self.connect() as feed:
            loader = feed.register(self.path, "tokens", dtype="int32").loader(**OPTIONS)
            self.expected = [digest(batch) for _ in range(EPOCHS) for batch in loader]
        assert len(set(self.expected)) == EPOCHS * STEPS

    def mend(self):
        """Brings back what a test left dead or frozen."""
        for process in (self.redis, *self.coordinators, *self.workers):
            process.thaw() if process.alive else process.start(wait=False)
        for process in (self.redis, *self.coordinators, *self.workers):
            process.wait_ready()
        for worker in self.workers:
            wait_heard(worker)
        wait_until(lambda: self.assigned() == {worker.name for worker in self.workers}, "each worker to have shards")

    def assigned(self):
        """The workers that are some shard's first choice."""
        with suppress(OSError):
            shards = self.get("/v1/datasets/tokens/shards?limit=1000")["items"]
            return {shard["worker"] for shard in shards}
        return set()

    def send(self, method, path):
        headers = {"Authorization": f"Bearer {self.token}"}
        url = f"http://{self.coordinators[0].http_address}{path}"
        httpx.request(method, url, headers=headers, trust_env=False, timeout=60).raise_for_status()

    def served(self, worker):
        """The rows that a worker has sent since it started."""
        headers = {"Authorization": f"Bearer {self.token}"}
        text = httpx.get(f"http://{worker.http_address}/metrics", headers=headers, trust_env=False, timeout=60).text
        return float(text.partition("\nshardfeed_worker_samples_total ")[2].split()[0])

    @contextmanager
    def extra_worker(self, **where):
        """One more worker, of which no trace is left afterwards."""
        worker = self.add_worker(**where)
        try:
            yield worker
        finally:
            worker.kill()
            self.workers.remove(worker)
            self.send("DELETE", f"/v1/workers/{worker.name}")

    @contextmanager
    def trainers(self, transports=TRANSPORTS, **options):
        """One in mid-epoch for each transport, each with a connection of its own."""
        with ExitStack() as stack:
            feeds = [stack.enter_context(self.connect()) for _ in transports]
            loaders = [
                feed.dataset("tokens").loader(**OPTIONS, transport=transport, **options)
                for feed, transport in zip(feeds, transports, strict=True)
            ]
            trainers = Trainers(loaders, self.expected)
            trainers.advance(50)
            yield trainers

    @contextmanager
    def script(self, *arguments, prefix=(), **environment):
        """tests/faults/trainer.py, in a process that has taken its first batches and waits for a line."""
        command = [*prefix, sys.executable, "-m", "tests.faults.trainer", *map(str, arguments)]
        environment = self.client_environment(PYTHONPATH=PYTHONPATH, **environment)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, **pipes) as process:
            try:
                assert process.stdout.readline() == "begun\n"
                yield process
            finally:
                process.kill()


class Trainers:
    """They go round the recorded epochs for as long as they are advanced."""

    def __init__(self, loaders, expected):
        self.loaders = loaders
        self._pairs = [zip(map(digest, _round(loader)), itertools.cycle(expected)) for loader in loaders]

    def advance(self, steps=BEYOND_PREFETCH):
        for pairs in self._pairs:
            found, expected = zip(*itertools.islice(pairs, steps), strict=True)
            assert found == expected

    def advance_until(self, condition, what):
        wait_until(lambda: self.advance(100) or condition(), what)

    def failovers(self):
        return [loader.stats().failovers for loader in self.loaders]


class Gate:
    """Holds requests that have `transform` inside the workers."""

    def __init__(self, folder):
        self.folder = folder
        self.operation = Plugin("held", gate=str(folder))
        self.message = Operation(plugin={"name": "held", "arguments": {"gate": {"text": str(folder)}}})
        self.transform = {"value": [self.operation]}

    def close(self, worker=None):
        (self.folder / (str(worker.pid) if worker else "all")).touch()

    def wait_for_request(self):
        wait_until(lambda: any(self.folder.glob("entered-*")), "a request to reach the gate")

    def hold_blank_rows(self):
        """Lets requests go on as far as their first row of zeros."""
        (self.folder / "blank").touch()
        (self.folder / "all").unlink()
        wait_until(lambda: any(self.folder.glob("entered-blank")), "a row of zeros")

    def open(self):
        for file in self.folder.iterdir():
            file.unlink(missing_ok=True)


def _round(loader):
    for epoch in itertools.cycle(range(EPOCHS)):
        loader.set_epoch(epoch)
        yield from loader


def wait_heard(worker):
    """Until its first heartbeat, the coordinator still shows the shards that a worker had before it restarted."""
    url = f"http://{worker.http_address}/readyz"
    wait_until(lambda: httpx.get(url, trust_env=False, timeout=60).is_success, f"{worker.name} to be ready")


def mapped_slots(worker):
    return [region.path for region in psutil.Process(worker.pid).memory_maps() if "memfd:shardfeed" in region.path]


def require(*prefix):
    """A command prefix, if this machine allows it."""
    with suppress(OSError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return pytest.skip(f"this machine does not allow {' '.join(prefix)}")
