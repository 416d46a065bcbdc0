"""Sets the cluster up, records an undisturbed run, and then does harm round after round."""

import json
import os
import random
import re
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil

from tests.chaos import faults
from tests.chaos.network import Network
from tests.chaos.rank import EPOCHS, KINDS, RANKS, open_loader
from tests.faults.rig import mapped_slots
from tests.support.cluster import Process, ProcessCluster, wait_until
from tests.support.corpus import Corpus, digest

REPOSITORY = Path(__file__).parents[2]
WORKERS = 3
# Some faults end before a lease or a ping runs out, and some after.
HOLD_SECONDS = (0.2, 9.0)
RECOVERY_SECONDS = 120
# What counts as flat: from the second quarter of the run to the last, the median grows by no more than this.
SLACK = {"MiB": 24, "descriptors": 24, "threads": 24}
_ROUNDS_TO_JUDGE = 16


def run(folder: Path, seconds: float, seed: int) -> int:
    """The exit status."""
    (folder / "data").mkdir()
    with ExitStack() as stack:
        network = Network(stack)
        cluster = stack.enter_context(ProcessCluster(folder / "cluster", [folder / "data"], fresh=True))
        hosts = {name: network.add_host(name) for name in _names("worker", WORKERS) + _names("rank", RANKS)}
        cluster.add_redis()
        for _ in range(2):
            cluster.add_coordinator(host=network.hub.ip, wait=False)
        for name in _names("worker", WORKERS):
            where = {
                "host": hosts[name].ip,
                "prefix": hosts[name].prefix,
                "environment": {"PYTHONPATH": str(REPOSITORY)},
            }
            cluster.add_worker("--plugin", "tests.faults.plugins", wait=False, **where)
        cluster.wait_for_workers()
        (expected := folder / "expected.json").write_text(json.dumps(_undisturbed(cluster, folder / "data", seed)))

        def trainer(name, rank, job, prefix=()):
            command = [*prefix, sys.executable, "-m", "tests.chaos.rank", rank, expected, job]
            environment = cluster.client_environment(PYTHONPATH=REPOSITORY)
            process = Process(name, command, environment, folder / "ranks", "")
            stack.callback(process.kill)
            return process

        ranks = [trainer(name, rank, "main", hosts[name].prefix) for rank, name in enumerate(_names("rank", RANKS))]
        bystander = trainer("bystander", 0, "other")
        lasting = [cluster.workers[0], cluster.coordinators[0], *ranks]
        done, samples, choices = Counter(), defaultdict(list), random.Random(seed)
        _await_progress([*ranks, bystander])
        began, slowest = time.monotonic(), 0.0
        while time.monotonic() - began < seconds:
            chosen = faults.choose(choices, cluster, ranks, bystander, hosts, network.hub)
            hold = choices.uniform(*HOLD_SECONDS)
            story = "; ".join(f"{name} ({target})" if target else name for name, target, _ in chosen)
            print(f"{time.monotonic() - began:5.0f} s  for {hold:.1f} s: {story}")
            with ExitStack() as harm:
                for name, _, block in chosen:
                    harm.enter_context(block)
                    done[name] += 1
                time.sleep(hold)
            mended = time.monotonic()
            _await_progress(ranks)
            slowest = max(slowest, time.monotonic() - mended)
            for process in [*cluster.workers, *cluster.coordinators, bystander]:
                process.assert_alive()
            cluster.wait_for_workers()
            for process in lasting:
                for measure, value in _usage(process, own_slots=process in ranks).items():
                    samples[process.name, measure].append(value)
        _await_progress(ranks, 700)  # more than can have been fetched ahead
        print(f"Once a round was mended, every rank had gone on within {slowest:.1f} s.")
        status = _report(done, ranks, samples)
        for process in [*ranks, bystander]:
            process.kill()
        wait_until(lambda: not any(map(mapped_slots, cluster.workers)), "the workers to let go of all slots", 15)
        print("FAILED" if status else "PASSED")
        return status


def _names(kind, count):
    return [f"{kind}-{number}" for number in range(count)]


def _undisturbed(cluster, folder, seed):
    """Digests by kind, rank, epoch and step, once each epoch is seen to hold each sample once."""
    corpus, digests = Corpus(folder, np.random.default_rng(seed)), {}
    with cluster.connect() as feed:
        datasets = {
            "tokens": feed.register(corpus.sequences(12_000, longest=400)[0], "tokens", dtype="int32"),
            "images": feed.register(corpus.datums(12_000, (3, 32, 32))[0], "images"),
            "pictures": feed.register(corpus.pictures(2400)[0], "pictures"),
        }
        for kind, (name, _) in KINDS.items():
            digests[kind], seen = [[] for _ in range(RANKS)], [[] for _ in range(EPOCHS)]
            for rank in range(RANKS):
                with open_loader(datasets[name], kind, rank, "undisturbed") as loader:
                    for epoch in range(EPOCHS):
                        batches = list(loader)
                        digests[kind][rank].append([digest(batch) for batch in batches])
                        seen[epoch] += [batch.ids[batch.valid] for batch in batches]
            for ids in seen:
                np.testing.assert_array_equal(np.sort(np.concatenate(ids)), np.arange(len(datasets[name])))
    return digests


def _progress(rank):
    """The batches that it has checked, and its failovers."""
    rank.assert_alive()
    lines = re.findall(r"progress (\d+) (\d+)\n", rank.output()[-8000:])
    return tuple(map(int, lines[-1])) if lines else (0, 0)


def _await_progress(ranks, steps=100):
    goals = [_progress(rank)[0] + steps * len(KINDS) for rank in ranks]
    wait_until(
        lambda: min(_progress(rank)[0] - goal for rank, goal in zip(ranks, goals, strict=True)) > 0,
        "every rank to go on",
        RECOVERY_SECONDS,
    )


def _usage(process, own_slots):
    """Its own memory, with neither mapped files nor shared slots. A slot counts among the descriptors of its rank.

    How many of them a worker has mapped follows which ranks it serves just then, so those are checked at the end.
    """
    found, descriptors = psutil.Process(process.pid), 0
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            descriptors += own_slots or "memfd:shardfeed" not in os.readlink(link)
    memory = found.memory_info()
    return {"MiB": (memory.rss - memory.shared) >> 20, "descriptors": descriptors, "threads": found.num_threads()}


def _report(done, ranks, samples):
    print(f"\n{done.total()} faults:", ", ".join(f"{name} x{count}" for name, count in sorted(done.items())))
    for rank in ranks:
        print("{}: {:,} batches as in the undisturbed run, {:,} failovers".format(rank.name, *_progress(rank)))
    grown = []
    for (name, measure), values in samples.items():
        if len(values) < _ROUNDS_TO_JUDGE:
            print("Too few rounds to say whether memory and descriptors are flat.")
            break
        quarter = len(values) // 4
        early, late = statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:])
        print(f"{name}: {early:.0f} {measure} early, {late:.0f} late, {max(values)} at most")
        grown += [f"{name}'s {measure}"] * (late - early > SLACK[measure])
    print(f"What grew: {', '.join(grown) or 'nothing'}")
    return int(bool(grown))
